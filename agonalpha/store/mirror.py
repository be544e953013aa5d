"""The files that are written from the database after its commit: `events.jsonl`, reports and reviews."""

from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import Connection, select

from agonalpha.store.folder import EVENTS, node_file
from agonalpha.store.schema import artifacts, events

PARTS = ("report", "review")


def append_events(folder: Path, lines: Iterable[str]) -> None:
    """Add lines to `events.jsonl`."""
    with (folder / EVENTS).open("a", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_once(path: Path, text: str | None) -> None:
    """Write a file unless it exists. It appears whole or not at all."""
    if text is not None and not is_written(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(text.encode("utf-8"))
        partial.replace(path)


def restore(folder: Path, connection: Connection) -> None:
    """Write the events, reports and reviews that are in the database but, after a crash, not in their files."""
    whole = 0
    with (folder / EVENTS).open("a+b") as file:
        file.seek(0)
        size = 0
        for line in file:
            if line.endswith(b"\n"):
                whole, size = whole + 1, size + len(line)
        file.truncate(size)
    append_events(folder, connection.scalars(select(events.c.line).where(events.c.number > whole)))
    for node in connection.scalars(select(artifacts.c.node)).all():
        for part in PARTS:
            if not is_written(path := node_file(folder, node, part)):
                write_once(path, connection.scalar(select(artifacts.c[part]).where(artifacts.c.node == node)))


def is_written(path: Path) -> bool:
    """Whether the file is there and not empty, as a power cut can leave one that was just renamed."""
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False
