"""Validates the URL that the BRAIN credentials are sent to."""

import shlex
from ipaddress import ip_address
from urllib.parse import urlsplit

BRAIN = "https://api.worldquantbrain.com"


def is_loopback(host: str) -> bool:
    """Whether a host name or address means this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def login_command(origin: str) -> str:
    """The command that signs in there, as it is typed."""
    return "agonalpha brain login" + f" --url {shlex.quote(origin)}" * (origin != BRAIN)


def checked_origin(url: str) -> str:
    """The URL as an origin, or a `ValueError` that does not quote it."""
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or port == 0 or parts.scheme not in ("http", "https") or parts.path.strip("/") or parts.query:
        raise ValueError("give a scheme and a host with no path, such as http://127.0.0.1:8600")
    if "@" in parts.netloc:
        raise ValueError("a login does not belong in the URL. Put it in BRAIN_EMAIL and BRAIN_PASSWORD")
    if parts.scheme == "http" and not is_loopback(host):
        raise ValueError("plain http would show the password to the network. Use https, or a tunnel to this machine")
    return f"{parts.scheme}://{parts.netloc.lower()}"
