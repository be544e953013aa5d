"""Logging. Each line names the run, the node and the step that it comes from, as far as they are known.

A search keeps `run.log` in its folder, for a bug report. `--verbose` shows the same lines on standard error, and adds
one for every step. Packages below this one log with the standard library, and their lines are treated alike.
"""

import logging
import os
import re
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import structlog
from structlog.contextvars import bound_contextvars, get_contextvars

from agonalpha.store.folder import LOG

LARGEST_LOG = 5_000_000
"""In bytes. A full log is kept as `run.log.1`, in place of the one before."""

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|LOGIN", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 4

_OWN = logging.getLogger("agonalpha")
_OWN.setLevel(logging.INFO)
_OWN.propagate = False  # a program that logs its own warnings has not asked for a line about every node
_OWN.addHandler(logging.NullHandler())
_LOGGERS = (_OWN, logging.getLogger("roles"), logging.getLogger("sim_adapters"))

log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    _OWN,
    [structlog.stdlib.filter_by_level, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
    structlog.stdlib.BoundLogger,
).bind()


def _formatter(secret_variables: Collection[str] = ()) -> logging.Formatter:
    """Writes `key=value` lines, with the values of secret environment variables and logins in URLs hidden."""
    named = (value for name, value in os.environ.items() if name in secret_variables or _SECRET_NAME.search(name))
    secrets = sorted((value.strip() for value in named if len(value.strip()) >= _SHORTEST_SECRET), key=len)[::-1]
    hidden = re.compile("|".join([*map(re.escape, secrets), _URL_LOGIN.pattern]))
    return structlog.stdlib.ProcessorFormatter(
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.contextvars.merge_contextvars,
            structlog.processors.format_exc_info,
            lambda _, __, line: {key: hidden.sub("[hidden]", str(x)) for key, x in line.items() if x is not None},
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", key="time"),
            structlog.processors.KeyValueRenderer(
                key_order=["time", "level", "event", "run", "node", "step"], drop_missing=True
            ),
        ]
    )


class _StandardError(logging.Handler):
    """Looks standard error up for each line, since a live progress panel replaces it to keep its place."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


_terminal = _StandardError()


def show_logs() -> None:
    """Write every line to standard error from now on, those of single steps too."""
    _terminal.setFormatter(_formatter())
    for logger in _LOGGERS:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(_terminal)


@contextmanager
def run_log(folder: Path, secret_variables: Collection[str]) -> Iterator[None]:
    """Keep what is logged in the block, and in the tasks that it starts, in the run's folder."""
    file = RotatingFileHandler(folder / LOG, maxBytes=LARGEST_LOG, backupCount=1, encoding="utf-8")
    file.addFilter(lambda _: get_contextvars().get("run") == str(folder))
    for handler in (file, _terminal):
        handler.setFormatter(_formatter(secret_variables))
    for logger in _LOGGERS:
        logger.addHandler(file)
    try:
        with bound_contextvars(run=str(folder)):
            yield
    finally:
        for logger in _LOGGERS:
            logger.removeHandler(file)
        file.close()


@contextmanager
def log_step(name: str) -> Iterator[None]:
    """Name the step in what is logged in the block, and log how long it took or how it failed."""
    began = time.monotonic()
    with bound_contextvars(step=name):
        try:
            yield
        except Exception as error:
            log.info("step failed", error=type(error).__name__)
            raise
        if _OWN.isEnabledFor(logging.DEBUG):
            log.debug("step", seconds=round(time.monotonic() - began, 3))
