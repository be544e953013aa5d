"""How an export is written: whole or not at all, and into no folder that holds anything else."""

import re
from collections.abc import Iterable
from pathlib import Path

from sim_adapters.errors import StopError, UsageError

INDEX = "index.md"
SIGNATURE = "Exported by agonalpha."
"""Ends the index, and marks a folder of Markdown as one that a later export may replace."""

_EXPORTED = re.compile(rf"{re.escape(INDEX)}|\d{{4,}}\.md")


def clear(folder: Path) -> None:
    """Remove an earlier export, so that none of it is left beside a new one that is meant to say less."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"Markdown is written to a folder, and {folder} is a file. Choose another --out.")
    files = [file for file in folder.glob("*") if not file.name.startswith(".")]
    ours = (folder / INDEX).is_file() and SIGNATURE.encode() in (folder / INDEX).read_bytes()
    if files and not (ours and all(_EXPORTED.fullmatch(file.name) for file in files)):
        raise UsageError(f"{folder} holds other files than an earlier export. Give --out a new or empty folder.")
    for file in files:
        file.unlink()


def write(path: Path, pieces: Iterable[str]) -> None:
    """Write a text file atomically: an earlier one stays whole unless the new one is."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a file. Choose another --out.")
    target = path.resolve()
    draft = target.with_name(f".{target.name}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(pieces)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StopError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
