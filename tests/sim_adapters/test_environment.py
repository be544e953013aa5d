"""Machines that are set up oddly give a result or a message."""

import asyncio

import pytest

from sim_adapters.brain import transport
from sim_adapters.brain.session import Credentials, Session
from sim_adapters.errors import StopError

ORIGIN = "https://127.0.0.1:9"


@pytest.mark.parametrize(("name", "value"), [("ALL_PROXY", "socks://me:MARKER@127.0.0.1:9"), ("SSL_CERT_FILE", "none")])
def test_a_proxy_or_certificate_that_cannot_be_used_is_named(name, value, monkeypatch):
    monkeypatch.setattr(transport, "is_loopback", lambda _: False)
    monkeypatch.setenv(name, value)
    with pytest.raises(StopError, match=name) as refusal:
        transport.Transport(ORIGIN)
    assert "MARKER" not in str(refusal.value) and refusal.value.__suppress_context__


def test_a_state_folder_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AGONALPHA_STATE_DIR", str(tmp_path / "file"))
    with pytest.raises(StopError, match="AGONALPHA_STATE_DIR"):
        asyncio.run(Session(ORIGIN, Credentials("me@example.com", "dummy")).signed_in())
