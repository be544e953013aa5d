"""Reads a Qlib store: a calendar, and a float32 file for each stock and field that starts with its first row."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from sim_adapters.errors import StopError
from sim_adapters.importer.read.columns import ColumnNames
from sim_adapters.importer.read.dates import DateReader
from sim_adapters.importer.read.layouts import Batch
from sim_adapters.importer.read.values import Column, Labels

CALENDAR = Path("calendars", "day.txt")
SUFFIX = ".day.bin"
# Qlib's `change` is a return, and its `adjclose` is on another basis than its other prices, which are adjusted too.
_HEADERS = {"change": "pct_change", "adjclose": "raw_close", "factor": "applied_factor"}


def is_qlib(folder: Path) -> bool:
    """Whether the folder is a Qlib store of daily data."""
    return (folder / CALENDAR).is_file() and (folder / "features").is_dir()


def read_qlib(folder: Path, names: ColumnNames) -> Iterator[Batch]:
    """One batch for each stock."""
    lines = (folder / CALENDAR).read_text(encoding="utf-8-sig").splitlines()
    calendar = DateReader(None, names.report).read(pa.array(lines))
    for stock in sorted((folder / "features").iterdir()):
        files = sorted(stock.glob(f"*{SUFFIX}"))
        headers = [file.name.removesuffix(SUFFIX) for file in files]
        series = {}
        for name, position in names.assign([_HEADERS.get(header, header) for header in headers]).items():
            stored = np.fromfile(files[position], "<f4")
            if len(stored) < 2:
                continue
            if not 0 <= stored[0] <= len(calendar) - len(stored) + 1:
                raise StopError(f"{files[position]} runs past the calendar. Dump the store again.")
            series[name] = int(stored[0]), np.where(np.isfinite(stored[1:]), stored[1:], np.float32(np.nan))
        if series:
            start = min(first for first, _ in series.values())
            stop = max(first + len(values) for first, values in series.values())
            columns: dict[str, Column] = {
                name: np.pad(values, (first - start, stop - first - len(values)), constant_values=np.nan)
                for name, (first, values) in series.items()
            }
            yield Batch(calendar[start:stop], Labels(np.zeros(stop - start, np.int32), [stock.name.upper()]), columns)
