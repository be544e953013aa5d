"""A program as a model: it reads the prompt on standard input and prints the answer."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from datetime import datetime
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

from roles.calls import LostReplyError, Reply, Usage
from roles.llm.backend import CUT, Question
from roles.llm.route import BYTES_PER_TOKEN, Route, estimated_tokens
from sim_adapters.errors import RetryError, StopError

_ORDINARY = (
    "PATH PATHEXT HOME USER LOGNAME USERNAME USERPROFILE APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES SYSTEMROOT "
    "SYSTEMDRIVE COMSPEC TEMP TMP TMPDIR LANG LC_ALL LC_CTYPE TZ XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME "
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR"
)
"""A command gets these and the variables that the user lists, so no other credential reaches it, whatever its name."""


class CommandBackend:
    """Runs the route's program once for each question, without a shell and in an empty folder."""

    def __init__(self, route: Route) -> None:
        self._route = route

    async def send(self, question: Question, when: datetime) -> Reply:
        route = self._route
        limit = route.output_limit * BYTES_PER_TOKEN
        with (
            TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            TemporaryFile() as prompt,
            TemporaryFile() as log,
        ):
            prompt.write(question.text.encode("utf-8"))
            prompt.seek(0)
            output, status = await self._run(folder, prompt, log, limit)
            if status:
                log.seek(max(log.seek(0, os.SEEK_END) - 4000, 0))
                said = route.redacted((log.read().strip() or output).decode("utf-8", "replace")).strip()[-400:]
                raise RetryError(f"{route.name} ended with status {status}: {said or 'it gave no reason'}")
        text = route.redacted(output[:limit].decode("utf-8-sig", "replace"))
        sent, got = estimated_tokens(question.text), min(estimated_tokens(text), route.output_limit)
        usage = Usage(input_tokens=sent, output_tokens=got, usd=route.cost(sent, got))
        return Reply(answered_by=route.name, text=text, finish=CUT if len(output) > limit else "stop", usage=usage)

    async def _run(self, folder: str, prompt: IO[bytes], log: IO[bytes], limit: int) -> tuple[bytes, int]:
        """What the program printed, up to one byte past the limit, and its exit status."""
        route, ordinary = self._route, _ORDINARY.split()
        env = {name: value for name, value in os.environ.items() if name.upper() in ordinary}
        env |= {"PYTHONUTF8": "1"} | route.secrets()
        program, *arguments = route.command
        try:
            process = await asyncio.create_subprocess_exec(
                os.path.abspath(shutil.which(program) or program),  # noqa: PTH100  (links are not to be followed)
                *arguments,
                stdin=prompt,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise StopError(f"Cannot run {program}: {error.strerror}. Name a script's interpreter first.") from None
        assert process.stdout
        try:
            async with asyncio.timeout(route.timeout):
                try:
                    return await process.stdout.readexactly(limit + 1), 0
                except asyncio.IncompleteReadError as end:
                    return end.partial, await process.wait()
        except TimeoutError:
            raise LostReplyError(f"{route.name} gave no answer in {route.timeout:g} s. Raise its timeout.") from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), 2)
