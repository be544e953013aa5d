"""How an export is written: whole or not at all, and into no folder that holds anything else."""

import re
from collections.abc import Iterable
from pathlib import Path

from agonalpha.outputs import replacing
from sim_adapters.errors import UsageError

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
    with replacing(path.resolve()) as draft, draft.open("wb") as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
