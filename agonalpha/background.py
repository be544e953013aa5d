"""Running a task beside a block of code, in an anyio task group."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio


@asynccontextmanager
async def in_background(work: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `work` until the block ends, then cancel it and wait for it. Work that must finish shields itself.

    Unlike a bare task group, a failure of `work` never cancels the block, which may be waiting for something that
    was paid for. It is raised after the block instead. No error is wrapped in an exception group.
    """
    failures: list[BaseException] = []

    async def guarded() -> None:
        try:
            await work()
        except Exception as error:
            failures.append(error)

    async with anyio.create_task_group() as group:
        group.start_soon(guarded)
        try:
            yield
        except BaseException as error:
            failures.insert(0, error)
        group.cancel_scope.cancel()
    if failures:
        raise failures[0]
