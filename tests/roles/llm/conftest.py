import pytest

from tests.roles.llm.provider import KEY, Provider


@pytest.fixture
def provider(monkeypatch):
    """A provider with a key in the environment. The waits between tries are cut short."""
    monkeypatch.setenv("TEST_MODEL_KEY", KEY)
    monkeypatch.setattr("roles.llm.backends.http.WAITS", (0.001, 0.001))
    monkeypatch.setattr("roles.llm.asking.AFTER_EMPTY", 0.001)
    monkeypatch.setattr("agonalpha.daemon.daemon.RETRY_WAITS", (0.001,))
    server = Provider()
    yield server
    server.close()
