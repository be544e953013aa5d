import time
from contextlib import AsyncExitStack
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.support.stage import staged, use_dummy_login


@pytest.fixture(autouse=True)
def account(tmp_path, monkeypatch):
    """A state folder of its own and a dummy login."""
    use_dummy_login(monkeypatch, tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """The time of day stands still at a noon in New York, far from the quota's reset, until a test sets `now`."""
    clock = SimpleNamespace(now=datetime.fromisoformat("2026-07-01T12:00-04:00").timestamp())
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:
        yield lambda *market, **limits: stack.enter_async_context(staged(*market, **limits))


@pytest.fixture
async def stage(serve):
    return await serve()
