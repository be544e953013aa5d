"""The run's files against its database.

Files are written after their commit. So they are listed before the database is read, and then none can be ahead of it.
"""

from dataclasses import dataclass
from pathlib import Path

from agonalpha.store.folder import EVENTS, NODES, WAL, node_file
from agonalpha.store.mirror import PARTS
from agonalpha.store.reader import Reader
from agonalpha.verify.outcome import Outcome


@dataclass(frozen=True)
class Listing:
    """A run's files at one moment: the content of `events.jsonl`, and the paths of its reports and reviews."""

    events: bytes
    files: set[Path]
    unclosed: bool
    """SQLite's log holds commits. A command that ends in good order leaves none there."""

    @classmethod
    def of(cls, folder: Path) -> "Listing":
        """List a run's files now."""
        events, log = folder / EVENTS, folder / WAL
        content = events.read_bytes() if events.is_file() else b""
        files = {file for part in PARTS for file in (folder / NODES).glob(f"*/{part}.json")}
        return cls(content, files, log.is_file() and log.stat().st_size > 0)


def check_files(reader: Reader, outcome: Outcome, listing: Listing) -> None:
    """Name every file that differs from the database, is not in it, or is missing with no crash to explain that."""
    serving, unmatched = reader.meta().get("serving", True), set(listing.files)
    stored = reader.raw.event_lines()
    missing = _compare_events(listing.events, stored, outcome)
    interrupted = serving or (bool(missing) and listing.unclosed)
    for node, *texts in reader.raw.artifacts():
        for part, text in zip(PARTS, texts, strict=True):
            if text is None:
                continue
            file = node_file(reader.folder, node.decode(errors="replace"), part)
            content = file.read_bytes() if file in unmatched else b""
            unmatched.discard(file)
            if not content:
                missing.append(_name(file, reader))
            elif content != text:
                outcome.problems.append(f"{_name(file, reader)} differs from run.db {_place(content, text)}.")
    outcome.problems += [f"{_name(file, reader)} is not in run.db." for file in sorted(unmatched)]
    if not interrupted:
        outcome.problems += [f"{what} is missing. Serving the run again restores it." for what in missing]
    elif missing:
        outcome.notes.append(f"Not written yet, which a resume makes good: {', '.join(missing[:3])}.")
    outcome.checked = f"{len(listing.files):,} reports and reviews, and {len(stored):,} lines of {EVENTS}"


def _compare_events(content: bytes, stored: list[bytes], outcome: Outcome) -> list[str]:
    """Report what differs, and give what is only missing."""
    whole = b"".join(stored)
    if content == whole:
        return []
    if whole.startswith(content):
        first = content.count(b"\n") + 1
        return [f"{EVENTS} from line {first:,} on"]
    outcome.problems.append(f"{EVENTS} differs from run.db {_place(content, whole)}.")
    return []


def _place(ours: bytes, theirs: bytes) -> str:
    """Where two texts first differ."""
    same = next((place for place, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), len(theirs))
    lines = ours[:same].split(b"\n")
    return f"on line {len(lines):,}, at byte {len(lines[-1]) + 1}"


def _name(file: Path, reader: Reader) -> str:
    return file.relative_to(reader.folder).as_posix()
