"""How `agonalpha data import` grows with its input, in time and in memory.

Each row is the real command in a process of its own, from its start, on generated daily bars with an adjusted close
and a sector. Every guard is on. Memory is the highest resident size seen, sampled every 20 ms, and the limit is the
default of 4 GB. `--quick` leaves out 10,000 stocks by 20 years, which needs several GB of disk.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

from tests.support.commands import COMMAND

BLOCK = 100


def bars(stocks: int, days: int) -> Iterator[pa.Table]:
    """Long tables of a hundred stocks each."""
    rng = np.random.default_rng(0)
    dates = np.busday_offset("2004-01-02", np.arange(days))
    for start in range(0, stocks, BLOCK):
        close = 30 * np.exp(np.cumsum(0.02 * rng.standard_normal((BLOCK, days), np.float32), axis=1))
        spread = 1 + 0.02 * rng.random(close.shape, np.float32)
        numbers = {
            "open": close * spread ** rng.uniform(-1, 1, close.shape).astype(np.float32),
            "high": close * spread,
            "low": close / spread,
            "close": close,
            "adj_close": close * np.float32(0.995) ** ((days - np.arange(days, dtype=np.float32)) // 63),
            "volume": rng.integers(10_000, 1_000_000, close.shape),
        }
        stock = np.repeat(np.arange(BLOCK), days)
        yield pa.table(
            {
                "date": np.tile(dates, BLOCK),
                "symbol": pa.array([f"S{start + i:05}" for i in range(BLOCK)]).take(stock),
                "sector": pa.array([f"Sector {i % 11}" for i in range(BLOCK)]).take(stock),
                **{name: panel.ravel() for name, panel in numbers.items()},
            }
        )


def write(folder: Path, form: str, stocks: int, days: int) -> None:
    folder.mkdir()
    for number, table in enumerate(bars(stocks, days)):
        if form == "Parquet":
            parquet.write_table(table, folder / f"{number}.parquet", use_dictionary=["symbol", "sector"])
        elif form == "CSV":
            csv.write_csv(table, folder / f"{number}.csv")
        else:
            for start in range(0, len(table), days):
                one = table.slice(start, days)
                csv.write_csv(one.drop_columns("symbol"), folder / f"{one['symbol'][0]}.csv")


def measure(*arguments: object) -> tuple[int, float, float, float]:
    """Rows, seconds, CPU seconds and GB."""
    start, cpu, peak = time.perf_counter(), 0.0, 0
    with tempfile.TemporaryFile() as out:
        process = psutil.Popen(
            [COMMAND, "data", "import", *map(str, arguments), "--json"], stdin=DEVNULL, stdout=out, stderr=PIPE
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                cpu, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            raise SystemExit(process.stderr.read().decode())
        out.seek(0)
        return json.load(out)["rows"], time.perf_counter() - start, cpu, peak / 1e9


def main() -> None:
    cases = [(form, 3000, 1512) for form in ("Parquet", "CSV", "CSV, a file a symbol")] + [("Parquet", 1000, 5040)]
    if "--quick" not in sys.argv:
        cases.append(("Parquet", 10_000, 5040))
    print("| Input | Stocks | Days | Seconds | CPU seconds | CPU seconds per million rows | Peak GB |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for form, stocks, days in cases:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch, "bars"), form, stocks, days)
            rows, seconds, cpu, peak = measure(Path(scratch, "bars"), "--out", Path(scratch, "market"))
        assert rows == stocks * days
        print(
            f"| {form} | {stocks:,} | {days:,} | {seconds:.1f} | {cpu:.1f} | {cpu / rows * 1e6:.2f} | {peak:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
