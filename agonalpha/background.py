"""Running tasks beside a block of code, in an anyio task group."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

T = TypeVar("T")
Work = Callable[[], Awaitable[None]]


@asynccontextmanager
async def in_background(*works: Work) -> AsyncIterator[Callable[[Work], object]]:
    """Run `works` until the block ends, then cancel them and wait for them. It gives a function that starts one more.

    Unlike in a bare task group, a task that fails cancels neither the others nor the block, which may be waiting for
    something that was paid for. Its error is raised after the block, and none is wrapped in an exception group. A
    cancelled task is cancelled again at each `await`, so work or cleanup that must finish shields itself.
    """
    failures: list[BaseException] = []

    async def guarded(work: Work) -> None:
        try:
            await work()
        except Exception as error:
            failures.append(error)
        except asyncio.CancelledError:
            pass  # The task is over either way. Passed on, a stray cancellation would spread to the whole group.

    async with anyio.create_task_group() as group:
        for work in works:
            group.start_soon(guarded, work)
        try:
            yield lambda work: group.start_soon(guarded, work)
        except BaseException as error:
            failures.insert(0, error)
        group.cancel_scope.cancel()
    if failures:
        raise failures[0]


async def allow_cleanup(work: Awaitable[T]) -> T:
    """Await code that was written for plain asyncio, such as a user's. Cancelled, it may still await its cleanup."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])
