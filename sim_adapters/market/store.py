"""A market on disk: a manifest, and one file of arrays that is mapped into memory."""

import json
import math
import mmap
import os
import re
import secrets
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import IO, Any

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.errors import StopError
from sim_adapters.market.contents import FIRST_DAY, FLAGS, RANK, RECENT_TRADING, WORLDLINE, Array, Contents, counts_of

FORMAT = 2
"""Format 1 has no checksums and no trading flags, and is read as it is."""
MANIFEST = "market.json"
ALIGNMENT = 64
COUNTS_TOGETHER = 256


def is_store(path: Path) -> bool:
    """Whether the path is an imported market's folder."""
    return (path / MANIFEST).is_file()


def is_part(path: Path) -> bool:
    """Whether an import wrote the file, which a killed one may have left behind."""
    return bool(re.fullmatch(r"arrays-[0-9a-f]{12}\.(bin|json)", path.name))


def refuse_newer(folder: Path) -> None:
    """Raise StopError if the market has a newer format. Damage is left for whoever opens it to report."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        _manifest(folder)


def _manifest(folder: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    if manifest["format"] > FORMAT:
        raise StopError(
            f"The market {folder} has format {manifest['format']}, and this agonalpha reads format {FORMAT}. "
            "Upgrade agonalpha. The market was not changed."
        )
    return manifest


def read_store(folder: Path) -> Contents:
    """Open a market's folder. Its arrays are mapped at once, so it outlives the replacement of its files.

    Each array is compared with its checksum when it is first read.
    """
    with _explained(folder):
        manifest = _manifest(folder)
        with (folder / manifest["file"]).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        places, size = manifest["arrays"], manifest["size"]
        unchecked = dict(manifest["checksums"]) if manifest["format"] > 1 else {}

        def load(name: str) -> Array:
            with _explained(folder):
                if mapped.size() != size:
                    raise ValueError(f"{manifest['file']} has {mapped.size()} bytes instead of {size}")
                dtype, shape, offset = places[name]
                array = np.frombuffer(mapped, dtype, math.prod(shape), offset)
                if (checksum := unchecked.get(name)) is not None and zlib.crc32(array.data) != checksum:
                    raise ValueError(f"the array {name} does not match its checksum")
                unchecked.pop(name, None)
                return array.reshape(shape)

        load(counts_of("close"))
        synthetic = WORLDLINE in manifest["record"]
        return Contents(
            name=folder.resolve().name + " (synthetic)" * synthetic,
            synthetic=synthetic,
            dates=np.array(manifest["dates"], "datetime64[D]"),
            symbols=tuple(manifest["symbols"]),
            holdout_start=date.fromisoformat(manifest["holdout_start"]),
            fields={field["name"]: Field(**field) for field in manifest["fields"]},
            load=load,
            back_adjusted=manifest["back_adjusted"],
            notes=tuple(manifest["notes"]),
            record=manifest["record"],
            has_flags=FLAGS in places,
        )


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StopError(
            f"The market {folder} is damaged or gone ({type(error).__name__}: {error}). Restore it, or import it again."
        ) from error


class StoreWriter:
    """Writes arrays to a file of a new name, then swaps the manifest: a reader sees the old market or the new."""

    def __init__(self, folder: Path, file: IO[bytes]) -> None:
        self._folder, self._file = folder, file
        self._places: dict[str, tuple[str, tuple[int, ...], int]] = {}
        self._checksums: dict[str, int] = {}
        self._counts: dict[str, Array] = {}
        self.committed = False

    def add(self, name: str, array: Array) -> None:
        """Append an array to the file. Daily counts are kept together, since opening a market reads them all."""
        if not name.endswith(counts_of("")):
            self._write({name: array})
            return
        self._counts[name] = array
        if len(self._counts) == COUNTS_TOGETHER:
            self._write(self._counts)

    def copy_earlier(self, replaced: Container[str]) -> None:
        """Add the arrays of the folder's present market, but for those of the `replaced` fields."""
        load = read_store(self._folder).load
        for name in _manifest(self._folder)["arrays"]:
            if name in {RANK, FLAGS, FIRST_DAY, RECENT_TRADING} or name.partition(".")[0] not in replaced:
                self.add(name, load(name))

    def _write(self, arrays: dict[str, Array]) -> None:
        """Empties `arrays` into the file."""
        for name, array in arrays.items():
            self._file.write(bytes(-self._file.tell() % ALIGNMENT))
            self._places[name] = array.dtype.str, array.shape, self._file.tell()
            data = np.ascontiguousarray(array).data
            self._checksums[name] = zlib.crc32(data)
            self._file.write(data)
        arrays.clear()

    def commit(self, contents: Contents) -> None:
        """Make the arrays added so far the folder's market, and delete those of the earlier one."""
        self._write(self._counts)
        arrays = Path(self._file.name)
        manifest = {
            "format": FORMAT,
            "holdout_start": contents.holdout_start.isoformat(),
            "back_adjusted": contents.back_adjusted,
            "notes": contents.notes,
            "fields": [{k: v for k, v in asdict(f).items() if k != "coverage"} for f in contents.fields.values()],
            "file": arrays.name,
            "size": self._file.tell(),
            "arrays": self._places,
            "checksums": self._checksums,
            "record": contents.record,
            "symbols": contents.symbols,
            "dates": contents.dates.astype(str).tolist(),
        }
        draft = arrays.with_suffix(".json")
        with draft.open("wb") as text:
            text.write(json.dumps(manifest, ensure_ascii=False, allow_nan=False).encode())
            for file in (self._file, text):
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self._folder / MANIFEST)
        self.committed = True
        for stale in set(filter(is_part, self._folder.iterdir())) - {arrays}:
            with suppress(OSError):  # Windows keeps a file that is mapped; the next import removes it.
                stale.unlink()


@contextmanager
def writing(folder: Path, tag: str | None = None) -> Iterator[StoreWriter]:
    """A writer that leaves nothing behind unless it commits. The caller keeps other writers out of the folder.

    `tag` is the twelve hexadecimal digits in the name of the arrays' file. By default they are random.
    """
    path, writer = folder / f"arrays-{tag or secrets.token_hex(6)}.bin", None
    try:
        with path.open("xb") as file:
            writer = StoreWriter(folder, file)
            yield writer
    finally:
        if writer and not writer.committed:
            path.unlink()
            path.with_suffix(".json").unlink(missing_ok=True)
