"""Where a command may write: never over an input, a market or a run's own files."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agonalpha.store.folder import DATABASE, EVENTS, FORWARD, LOG, NODES
from agonalpha.store.records import RunMeta
from sim_adapters.errors import StopError, UsageError
from sim_adapters.market.store import MANIFEST, is_store

_RUNS_OWN = re.compile(
    rf"({re.escape(DATABASE)}|{re.escape(LOG)}).*|run\.(lock|pid)|{re.escape(EVENTS)}|{NODES}|{FORWARD}", re.IGNORECASE
)
_CONFIGURATION = re.compile(r".*\.ya?ml|\.env", re.IGNORECASE)


def check_output(path: Path, inputs: Iterable[Path | str | None] = ()) -> None:
    """Raise `UsageError` if writing to `path` would harm any run or market, or one of the command's `inputs`.

    An input is a file, a folder of files, or a market, which stands for the files that it was imported from too.
    Links are followed.
    """
    given = list(_with_sources(Path(each).expanduser() for each in inputs if each))
    for target in (path.resolve(), path.parent.resolve() / path.name):
        for part in (target, *target.parents):
            if _RUNS_OWN.fullmatch(part.name) and (part.parent / DATABASE).is_file():
                raise UsageError(f"{path} is among the files of the run {part.parent}. Write to another place.")
        for folder in (target, target.parent):
            if is_store(folder):
                raise UsageError(f"{path} is among the files of the market {folder}. Write to another place.")
        # A new file right inside a folder of data files would be read as one of them at the next start.
        near = (target, *target.parents) if target.exists() else (target.parent,)
        for source in given:
            if source.exists() and any(part.exists() and part.samefile(source) for part in near):
                raise UsageError(f"{path} would change {source}, which is an input. Write to another place.")
        if _CONFIGURATION.fullmatch(target.name) and target.exists():
            raise UsageError(f"{path} is a configuration. Write to another place.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path`. An earlier file stays whole unless the new one is."""
    draft = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise StopError(f"Cannot write {path}: {error.strerror or error}. Write to another place.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def inputs_of(meta: RunMeta) -> list[str | None]:
    """The market, the prompts and the readings that a run was configured with."""
    config = meta.get("config", {})
    keys = (("simulator", "market"), ("proposer", "prompt"), ("proposer", "readings"), ("reviewer", "prompt"))
    return [config.get(section, {}).get(key) for section, key in keys]


def _with_sources(inputs: Iterable[Path]) -> Iterator[Path]:
    for path in inputs:
        if not is_store(path):
            yield path
            continue
        with suppress(OSError, ValueError, KeyError):
            yield from map(Path, json.loads((path / MANIFEST).read_bytes())["record"]["sources"])
