"""An account's private folder on this machine, which holds its login and caches."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from sim_adapters.base_model import digest
from sim_adapters.errors import StopError
from sim_adapters.state import state_root

M = TypeVar("M", bound=BaseModel)
_ACCOUNTS = "brain"


def account_folders() -> list[Path]:
    """The folder of every account that has been used on this machine."""
    return sorted((state_root() / _ACCOUNTS).glob("*/"))


class AccountFolder:
    """JSON files and locks for one account at one URL, readable by the user alone."""

    def __init__(self, origin: str, email: str) -> None:
        self.path = state_root() / _ACCOUNTS / digest(f"{origin} {email.lower()}")[:16]

    def read(self, name: str, shape: type[M]) -> M | None:
        """None if the file is absent, unreadable or damaged: all that is kept here can be had again."""
        try:
            return shape.model_validate_json(self._file(name).read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, name: str, value: BaseModel) -> None:
        """Replace a file whole. It has mode 0600 from its first byte."""
        with self._writing():
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self.path, delete=False) as file:
                file.write(value.model_dump_json())
            Path(file.name).replace(self._file(name))

    def remove(self, name: str) -> None:
        """Delete a file, if it exists."""
        self._file(name).unlink(missing_ok=True)

    @asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[None]:
        """One holder at a time, among tasks and processes alike."""
        lock = FileLock(self.path / f"{name}.lock", mode=0o600)
        while not lock.is_locked:
            with self._writing():
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    await asyncio.sleep(0.02)
        try:
            yield
        finally:
            lock.release()

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.json"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            yield
        except OSError as error:
            advice = "Set AGONALPHA_STATE_DIR to another folder."
            raise StopError(f"Cannot write to {self.path}: {error.strerror}. {advice}") from None
