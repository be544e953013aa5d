"""A program as a model: it reads the prompt on standard input and prints the answer."""

import asyncio
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from datetime import datetime
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from roles.calls import LostReplyError, Reply
from roles.llm.backend import CUT, Question
from roles.llm.route import BYTES_PER_TOKEN, Route
from sim_adapters.errors import RetryError, StopError

_ORDINARY = (
    "PATH PATHEXT HOME USER LOGNAME USERNAME USERPROFILE APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES SYSTEMROOT "
    "SYSTEMDRIVE COMSPEC TEMP TMP TMPDIR LANG LC_ALL LC_CTYPE TZ XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME "
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR"
)
"""A command gets these and the variables that the user lists, so no other credential reaches it, whatever its name."""
_LOG_TAIL = 4000
"""The bytes of standard error that are kept, for the message if the program fails."""
_LAST_WORDS = 0.5
"""Seconds that a program's children get to finish its output once it has ended."""


class _Output(asyncio.SubprocessProtocol):
    """Collects a program's output within bounds. The program's end is told apart from that of its output."""

    def __init__(self, limit: int) -> None:
        self.printed, self.log = b"", b""
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self.done = asyncio.Event()
        """It has exited, or has printed more than the limit."""
        self._limit = limit

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            self.log = (self.log + data)[-_LOG_TAIL:]
            return
        self.printed = (self.printed + data)[: self._limit + 1]
        if len(self.printed) > self._limit:
            self.done.set()
            self.closed.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()
        self.done.set()


class CommandBackend:
    """Runs the route's program once for each question, without a shell and in an empty folder."""

    def __init__(self, route: Route) -> None:
        self._route = route

    async def send(self, question: Question, when: datetime) -> Reply:
        route = self._route
        limit = route.output_limit * BYTES_PER_TOKEN
        output = _Output(limit)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, TemporaryFile() as prompt:
            prompt.write(question.text.encode("utf-8"))
            prompt.seek(0)
            status = await self._run(folder, prompt, output)
        cut = len(output.printed) > limit
        if status and not cut:
            said = route.redacted((output.log.strip() or output.printed).decode("utf-8", "replace")).strip()[-400:]
            raise RetryError(f"{route.name} ended with status {status}: {said or 'it gave no reason'}")
        text = route.redacted(output.printed[:limit].decode("utf-8-sig", "replace"))
        return Reply(
            answered_by=route.name, text=text, finish=CUT if cut else "stop", usage=route.estimate(question.text, text)
        )

    async def _run(self, folder: str, prompt: IO[bytes], output: _Output) -> int | None:
        """Run the program to its end, or until it has printed too much, and end all that it started."""
        route, ordinary, secrets = self._route, _ORDINARY.split(), self._route.secrets()
        env = {name: value for name, value in os.environ.items() if name.upper() in ordinary}
        program, *arguments = route.command
        try:
            process, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: output,
                os.path.abspath(shutil.which(program) or program),  # noqa: PTH100  (links are not to be followed)
                *(re.sub(r"\$\{(\w+)\}", lambda it: secrets.get(it[1], it[0]), word) for word in arguments),
                stdin=prompt,
                cwd=folder,
                env=env | {"PYTHONUTF8": "1"} | secrets,
                start_new_session=True,
            )
        except OSError as error:
            raise StopError(f"Cannot run {program}: {error.strerror}. Name a script's interpreter first.") from None
        try:
            async with asyncio.timeout(route.timeout):
                await output.done.wait()
                while not await _comes(output.closed, _LAST_WORDS):
                    if output.printed or process.get_returncode():  # else a child may yet give the answer
                        break
            return process.get_returncode()
        except TimeoutError:
            raise LostReplyError(f"{route.name} gave no answer in {route.timeout:g} s. Raise its timeout.") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.get_pid(), signal.SIGKILL)
            await _comes(output.exited, 2)
            process.close()


async def _comes(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
