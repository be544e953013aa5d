from contextlib import AsyncExitStack

import pytest

from tests.support.stage import LOGIN, staged


@pytest.fixture(autouse=True)
def account(tmp_path, monkeypatch):
    """A state folder of its own and a dummy login."""
    for name, value in (LOGIN | {"AGONALPHA_STATE_DIR": str(tmp_path / "state")}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:
        yield lambda *market, **limits: stack.enter_async_context(staged(*market, **limits))


@pytest.fixture
async def stage(serve):
    return await serve()
