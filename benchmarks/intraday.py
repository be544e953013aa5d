"""What intraday bars cost to import, and whether a default search finds an effect that only they show.

    python -m benchmarks.intraday [size] [search] [--quick]

`size` imports one-minute bars of 500 stocks, a Parquet file for each stock, by the real command: for 52 days, and
without `--quick` for 513, which is 100 million bars and needs 6 GB of disk. `search` makes 5-minute bars of 200 stocks
in which the last half hour's return goes on over the following days, and searches them with the default settings.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import agonalpha
from benchmarks.importing import measure

DAILY_NOISE, EFFECT, EFFECT_DAYS = 0.02, 0.04, 10


def write(folder: Path, stocks: int, days: int, minutes: int, effect: float = 0.0) -> None:
    """Each of the next ten days, before its last half hour, repeats `effect` times a day's last half hour."""
    folder.mkdir()
    rng, count, last = np.random.default_rng(0), 390 // minutes, 30 // minutes
    dates = np.busday_offset("2018-01-02", np.arange(days)).astype("datetime64[s]")
    times = pa.array((dates[:, None] + 34200 + 60 * minutes * np.arange(count)).ravel())
    profile = 1 + 2 * np.linspace(-1, 1, count) ** 2
    for stock in range(stocks):
        returns = DAILY_NOISE / count**0.5 * rng.standard_normal((days, count))
        drift = effect * np.convolve(returns[:, -last:].sum(axis=1), [0] + [1] * EFFECT_DAYS)[:days]
        returns[:, :-last] += drift[:, None] / (count - last)
        close = (50 * np.cumprod(1 + returns)).round(3)
        open_ = np.append(50, close[:-1])
        columns = {"open": open_, "high": np.maximum(open_, close) + 0.01, "low": np.minimum(open_, close) - 0.01}
        volume = (profile * rng.integers(500, 5000, returns.shape)).astype(np.int64).ravel()
        table = pa.table({"time": times, **columns, "close": close, "volume": volume})
        parquet.write_table(table, folder / f"S{stock:03}.parquet", use_dictionary=False)


def size() -> None:
    print("| Bars | Days | Seconds | CPU seconds | Peak GB |\n|---:|---:|---:|---:|---:|")
    for days in (52,) if "--quick" in sys.argv else (52, 513):
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch, "bars"), 500, days, 1)
            rows, seconds, cpu, peak = measure(Path(scratch, "bars"), "--out", Path(scratch, "market"))
        assert rows == 500 * days
        print(f"| {rows * 390:,} | {days} | {seconds:.0f} | {cpu:.0f} | {peak:.2f} |", flush=True)


def search() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bars, market = Path(scratch, "bars"), Path(scratch, "market")
        write(bars, 200, 1000, 5, EFFECT)
        measure(bars, "--out", market)
        planted = agonalpha.simulate(f"ts_sum(last30_return, {EFFECT_DAYS})", market)
        print(f"The planted signal has a net Sharpe of {planted.net_sharpe}.")
        with asyncio.run(agonalpha.search({"run": Path(scratch, "run"), "simulator": {"market": market}})) as run:
            alphas = run.alphas
            found = alphas["expression"].str.contains("last30_return")
            print(f"{len(run.tree)} nodes. {found.sum()} of {len(alphas)} alphas read last30_return. The best:")
            print(alphas.head(5).to_string(), run.significance.head(5).to_string(), sep="\n")


def main() -> None:
    for part in [part for part in (size, search) if part.__name__ in sys.argv] or (size, search):
        part()


if __name__ == "__main__":
    main()
