"""How long a whole simulation takes: signal, weights, PnL, checks and yearly table.

Markets are seeded random walks, searched on all their stocks, with no day sealed. Each expression of `EXPRESSIONS` is
simulated on one thread past the cache, three times, and its least CPU time counts. Interfaces are timed by the clock
on all cores: the command from process start, with its kernels compiled before. Memory is the peak, sampled every 5 ms,
of what the command holds beside the market's mapped files, which the system can take back.
"""

import argparse
import asyncio
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from datetime import date
from functools import partial
from pathlib import Path

import psutil

import agonalpha
from benchmarks.tables import print_table
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB, LocalSimulator
from sim_adapters.records import Alpha, Settings
from tests.support.commands import COMMAND
from tests.support.markets import write_market

EXPRESSIONS = {
    "rank(-ts_delta(close, 5) / close)": {},
    "-ts_corr(rank(returns), rank(volume / adv20), 10)": {},
    "ts_zscore(close, 60)": {"neutralization": "SECTOR"},
    "ts_decay_linear((close - open) / (high - low), 20)": {},
    "ts_rank(volume, 252)": {"neutralization": "INDUSTRY"},
    "group_rank(-ts_std_dev(returns, 60), sector)": {"decay": 5},
    "rank(ts_delay(close, 21) / ts_delay(close, 252))": {"neutralization": "INDUSTRY", "decay": 10},
    "zscore(ts_mean(abs(returns) / (close * volume), 20))": {"truncation": 0.01},
    "trade_when(volume > adv20, -ts_sum(returns, 5), -1)": {"neutralization": "SECTOR"},
    "ts_regression(returns, group_mean(returns, 1, market), 60, rettype=2)": {},
    "rank(log(close) - ts_mean(log(close), 20))": {},
    "group_neutralize(ts_arg_max(close, 20), industry)": {},
}
SIZES = ((30, 300), (300, 2000), (3000, 1512), (10_000, 5040))
EVERY_DAY = "2099-12-31"


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter, times: int = 3) -> float:
    spans = []
    for _ in range(times):
        start = clock()
        work()
        spans.append(clock() - start)
    return min(spans)


def on_one_core(folder: Path) -> list[float]:
    backtester = Backtester(agonalpha.open_market(folder), None, DEFAULT_MEMORY_MB)
    alphas = [Alpha(expression=text, settings=Settings(universe="ALL", **rest)) for text, rest in EXPRESSIONS.items()]
    return [seconds(partial(backtester.simulate, alpha, cached=False), time.thread_time) for alpha in alphas]


def command(folder: Path, *arguments: object) -> float:
    """Run `simulate`, and give its peak memory in MB."""
    line = [COMMAND, "simulate", "--market", str(folder), "--universe", "ALL", "--end", EVERY_DAY, *map(str, arguments)]
    process, peak = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"{line} failed")
    return peak / 2**20


def variants(count: int) -> Iterator[str]:
    """Expressions that share nothing but fields."""
    return (f"rank(ts_mean(returns, {2 + i}) * ts_std_dev(volume / adv20, {2 + i}))" for i in range(count))


async def simulator_rate(folder: Path, count: int) -> float:
    async with aclosing(LocalSimulator(folder, "ALL")) as simulator:
        settings = (await simulator.describe()).settings

        async def simulate(text: str) -> None:
            alpha = Alpha(expression=text, settings=settings)
            await simulator.vet(alpha)
            await simulator.result(await simulator.start(alpha))

        first, *texts = variants(count + 1)
        await simulate(first)
        start = time.perf_counter()
        await asyncio.gather(*map(simulate, texts))
        return count / (time.perf_counter() - start)


def interfaces(folder: Path, count: int) -> list[str]:
    market, texts, file = agonalpha.open_market(folder), variants(4), folder / "expressions.txt"
    file.write_text("\n".join(variants(count)), encoding="utf-8")
    python = seconds(lambda: agonalpha.simulate(next(texts), market, universe="ALL", end=EVERY_DAY), times=4)
    one = seconds(partial(command, folder, "rank(-ts_sum(returns, 5))"), times=2)
    many = seconds(partial(command, folder, "--file", file), times=1)
    rate = asyncio.run(simulator_rate(folder, count))
    return [f"{one:.2f}", f"{count / many:.1f} (of {count})", f"{python * 1000:.1f}", f"{rate:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the largest market")
    sizes = SIZES[:-1] if parser.parse_args().quick else SIZES
    warnings.simplefilter("ignore")
    times, scaling, calls = {}, [], []
    for stocks, days in sizes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder, size = Path(name), f"{stocks:,} x {days:,}"
            write_market(folder, stocks, days, holdout_start=date.max)
            times[size] = on_one_core(folder)
            median, peak = statistics.median(times[size]), command(folder, "--", *EXPRESSIONS)
            scaling.append([size, f"{median * 1000:.2f}", f"{median * 1e9 / stocks / days:.1f}", f"{peak:,.0f}"])
            calls.append([size, *interfaces(folder, min(200, max(4, 200_000_000 // (stocks * days))))])
    rows = [[f"`{text}`", *(f"{x[i] * 1000:.2f}" for x in times.values())] for i, text in enumerate(EXPRESSIONS)]
    print_table(["One core, cold cache, ms", *times], rows)
    print_table(["Stocks x days", "Median, ms", "ns a stock-day", f"Peak MB (limit {DEFAULT_MEMORY_MB:,})"], scaling)
    headers = ["Command, one, s", "Command, `--file`, a second", "Python, ms", "`LocalSimulator`, a second"]
    print_table(["Stocks x days", *headers], calls)


if __name__ == "__main__":
    main()
