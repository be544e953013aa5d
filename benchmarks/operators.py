"""What each operator costs, and how the engine scales: `python -m benchmarks.operators [OPERATOR...]`.

Operators run on 1,512 days with a fifth of the values missing at random, at windows of 5, 60 and 500 days, with 66
groups and up to four events a day. Times are the best of several runs on one thread, by CPU time, planning included and
the cache off. They are given as multiples of the time that NumPy takes to copy one panel of that size.

The last table takes one long expression up to 10,000 stocks by 20 years under a memory limit. Memory is the peak of
what the engine allocates, by tracemalloc; the fields are not counted. The time on all cores is by the clock.
"""

import sys
import time
import tracemalloc

import numpy as np

from benchmarks.tables import print_table
from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import parse
from sim_adapters.local.engine import Engine
from sim_adapters.local.pool import cores
from tests.support.calls import PLAIN_CALLS
from tests.support.markets import random_panels
from tests.support.panels import Fields

DAYS, SIZES, WINDOWS = 1512, (300, 3000), (5, 60, 500)
LONG = (
    "group_neutralize(rank(ts_decay_linear(ts_corr(close, volume, 10), 8)) + rank(ts_std_dev(close / open, 60))"
    " - zscore(ts_rank(volume, 20)), industry)"
)
LIMIT_MB = 1024


def best_ms(run, clock=time.process_time, least=2, seconds=0.5):
    """The best of seven runs, or of as many as begin within `seconds`, but no fewer than `least`."""
    times = []
    while len(times) < least or (len(times) < 7 and sum(times) < seconds):
        started = clock()
        run()
        times.append(clock() - started)
    return 1000 * min(times)


def copy_ms(panel):
    target = panel.copy()
    return best_ms(lambda: np.copyto(target, panel))


def engine_ms(engine, expr, threads=1):
    def run():
        with engine.evaluate(expr, cached=False, threads=threads):
            pass

    run()
    return best_ms(run, time.process_time if threads == 1 else time.perf_counter)


def gappy_fields(stocks):
    rng, shape = np.random.default_rng(0), (DAYS, stocks)
    fields = {name: np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape)) for name in "xyz"}
    groups = {name: np.broadcast_to(rng.integers(0, count, stocks), shape) for name, count in (("g", 66), ("h", 11))}
    return Fields(**fields, **groups, v=np.where(rng.random((*shape, 4)) < 0.33, rng.normal(size=(*shape, 4)), np.inf))


def operator_table(names):
    sources = [gappy_fields(stocks) for stocks in SIZES]
    engines = [(Engine(source), copy_ms(source.matrix("x"))) for source in sources]

    def cost(call, window, engine, copy):
        if "{d}" not in call and window != WINDOWS[0]:
            return ""
        try:
            return f"{engine_ms(engine, parse(call.format(d=window))) / copy:.1f}"
        except RepairError:
            return "refused"

    calls = [call for call in PLAIN_CALLS if not names or call.partition("(")[0] in names]
    print(f"In panel copies, which take {' and '.join(f'{copy:.3f}' for _, copy in engines)} ms.\n")
    print_table(
        ["Operator", *(f"{stocks:,} stocks, d={window}" for stocks in SIZES for window in WINDOWS)],
        [[f"`{call.format(d='d')}`", *(cost(call, d, *pair) for pair in engines for d in WINDOWS)] for call in calls],
    )


def scaling_table():
    rows, expr = [], parse(LONG)
    for stocks, days in ((300, 2000), (3000, 1512), (10000, 5040)):
        engine = Engine(Fields(**random_panels(stocks, days)), memory_bytes=LIMIT_MB << 20)
        single, shared = engine_ms(engine, expr), engine_ms(engine, expr, cores())
        engine = Engine(engine.source, memory_bytes=LIMIT_MB << 20)
        tracemalloc.start()
        for text in (LONG, LONG.replace("60", "120"), LONG.replace("10", "15")):
            with engine.evaluate(parse(text)):
                peak = tracemalloc.get_traced_memory()[1] >> 20
        tracemalloc.stop()
        per_cell = single * 1e6 / (stocks * days)
        rows.append([f"{stocks:,} by {days:,}", f"{single:,.1f}", f"{per_cell:.1f}", f"{shared:,.1f}", f"{peak:,}"])
    print(f"`{LONG}`, with a limit of {LIMIT_MB:,} MB.\n")
    print_table(["Stocks by days", "ms", "ns a cell", f"ms on {cores()} cores", "Peak MB, cache on"], rows)


if __name__ == "__main__":
    operator_table(sys.argv[1:])
    if not sys.argv[1:]:
        scaling_table()
