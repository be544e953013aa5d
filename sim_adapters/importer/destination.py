"""The folder that a market is written to: what it may hold beforehand, and the lock that keeps writers apart."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.market import store
from sim_adapters.market.contents import Contents

LOCK = ".import.lock"
_MEND = "Give --out a new or empty folder."
_CLUTTER = frozenset({LOCK, ".DS_Store", "Thumbs.db", "desktop.ini"})
"""Files that a folder can hold and still be empty to its user."""


def store_market(contents: Contents, arrays: Sequence[str], out: Path, tag: str) -> None:
    """Write a finished market and those of its arrays into a new or empty folder. `tag` names their file."""
    if store.is_store(out):
        raise UsageError(f"{out} is a market already, so it was left alone. {_MEND}")
    with claimed(out, ImportOptions()):
        for left in filter(store.is_part, list(out.iterdir())):  # by a writer that was killed
            left.unlink()
        with store.writing(out, tag) as writer:
            for name in arrays:
                writer.add(name, contents.load(name))
            writer.commit(contents)


@contextmanager
def claimed(out: Path, options: ImportOptions) -> Iterator[None]:
    """Lock a folder that may be written to. It is checked beforehand too, so that no other folder gets a lock file."""
    _check(out, options)
    with locked(out):
        _check(out, options)
        yield


def _check(out: Path, options: ImportOptions) -> None:
    """Raise `UsageError` unless the folder is new or empty, or is a market that the options append to or replace."""
    if options.append and options.replace:
        raise UsageError("Give --append or --replace, not both.")
    if store.is_store(out):
        store.refuse_newer(out)
        if not (options.append or options.replace):
            raise UsageError(f"{out} is a market already. Add days with --append, or start again with --replace.")
        if options.replace and not any(map(store.is_part, out.iterdir())):
            raise UsageError(f"{out} holds a {store.MANIFEST} but no market's arrays. {_MEND}")
    elif options.append:
        raise UsageError(f"There is no market {out} to append to. Check --out, or leave out --append.")
    elif out.exists() and not (out.is_dir() and all(store.is_part(p) or p.name in _CLUTTER for p in out.iterdir())):
        raise UsageError(f"{out} exists and is not a market, so it was left alone. {_MEND}")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keep other imports out of the folder. If it had to be made and no market comes of it, it is removed again."""
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / LOCK, timeout=0):
            try:
                yield
            finally:
                if not store.is_store(out):
                    with suppress(OSError):
                        (out / LOCK).unlink()
    except Timeout as error:
        raise StopError(f"Another import is writing to {out}. Wait for it to end.") from error
    except OSError as error:
        raise StopError(f"Cannot write the market {out}: {error.strerror or error}. Nothing was changed.") from error
    finally:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
