"""Copying a run, for a search that goes on from it and leaves it as it is."""

import sqlite3
from contextlib import closing
from pathlib import Path

from agonalpha.store.folder import DATABASE
from sim_adapters.errors import StopError


def copy_run(source: Path, folder: Path) -> None:
    """Copy a run's database into a folder, whole or not at all, unless one is there. Its files follow at a start."""
    if (folder / DATABASE).exists():
        return
    draft, uri = folder / f"{DATABASE}.copy", f"{(source / DATABASE).resolve().as_uri()}?mode=ro"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for left in folder.glob(f"{draft.name}*"):
            left.unlink()
        with closing(sqlite3.connect(uri, uri=True)) as original, closing(sqlite3.connect(draft)) as copy:
            original.backup(copy)
        draft.replace(folder / DATABASE)
    except (OSError, sqlite3.Error) as error:
        raise StopError(f"Cannot copy {source} to {folder}: {error}. Check that the disk has room.") from error
