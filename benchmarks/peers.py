"""The engine beside pandas, polars_ta, Bottleneck and KunQuant: `python -m benchmarks.peers [EXPRESSION...]`.

The market is 3,000 stocks by 1,512 days of float32 without gaps, since the libraries treat gaps differently. Each gets
one thread, and is timed by the process's CPU time. The engine's is the best of up to seven runs, with planning and with
the cache of sub-expressions off. Peers are timed likewise, but one that takes over 0.1 s runs once unless it is near
the fastest. Compiling is left out for all. The engine was tuned on both sets of expressions here. For a test that is
unseen, give expressions of your own, or `--corpus FILE --seed N` to draw 20 from a JSON Lines file with an `expression`
key. The draw is among those that this market's fields and at least one peer's operators can compute, and `--skip 20`
gives the seed's next 20.

KunQuant runs twice: on the days-by-stocks arrays that the others read, and on copies rearranged beforehand into its own
blocks of stocks, with neither that nor the way back timed. It is compiled for the processor's widest registers. It is
tried with and without its fast statistics, and Bottleneck with the panels in either order. The quicker setup counts,
unless it agrees on under 99% of cells and on fewer than the default does.

Each peer's result is compared with the engine's from day 600, when all windows are full. A cell agrees if it is within
a thousandth of the result's standard deviation. A peer that agrees on under 99% of cells is marked with its share, and
its time still counts. The run fails if no peer agrees.
"""

import os

os.environ.update(dict.fromkeys(["POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1"))

import argparse
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice, starmap
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.operators import best_ms, copy_ms, engine_ms
from benchmarks.peers_libraries import PEERS, laid_out
from benchmarks.tables import print_table
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.fastexpr import LOCAL_OPERATORS, Call, canonical, check, parse
from sim_adapters.local.engine import Engine
from sim_adapters.local.pool import cores
from tests.support.markets import random_panels
from tests.support.panels import Fields

STOCKS, DAYS, WARM_UP, AGREED = 3000, 1512, 600, 0.99
GROUPS = "market", "sector", "industry", "subindustry"

FIRST_SET = """
rank(-ts_delta(close, 5))
-ts_corr(rank(open), rank(volume), 10)
-ts_rank(rank(low), 20)
ts_zscore(close, 60)
ts_decay_linear((close - open) / (high - low + 0.001), 20)
ts_rank(volume, 252)
rank(ts_decay_linear(ts_corr(close, volume, 10), 8)) + rank(ts_std_dev(returns, 20)) - rank(ts_arg_max(close, 30))
(close - open) / (high - low + 0.001)
volume / ts_mean(volume, 20)
-ts_std_dev(returns, 120)
ts_corr(high, volume, 60)
ts_scale(close, 250)
ts_regression(returns, ts_delay(returns, 1), 60)
ts_median(returns, 20)
ts_skewness(returns, 60)
zscore(log(volume)) - zscore(ts_sum(returns, 20))
winsorize(close / ts_delay(close, 120) - 1)
scale(ts_av_diff(close, 10) / close)
group_neutralize(rank(ts_mean(returns, 60)), industry)
group_rank(-returns, sector)
group_zscore(high / low, industry)
-rank(ts_covariance(rank(high), rank(volume), 5))
signed_power(rank(ts_arg_min(low, 60)) - 0.5, 2)
volume > ts_mean(volume, 20) ? -ts_rank(abs(ts_delta(close, 7)), 60) * sign(ts_delta(close, 7)) : -1
""".strip().splitlines()

SECOND_SET = """
rank(close / ts_mean(close, 40))
-ts_corr(close, volume, 20) * rank(ts_delta(close, 3))
ts_zscore(log(volume), 120)
ts_arg_min(close, 20) - ts_arg_max(close, 20)
ts_rank(returns, 60)
ts_sum(max(returns, 0), 14) / ts_sum(abs(returns), 14)
(close - ts_min(low, 30)) / (ts_max(high, 30) - ts_min(low, 30))
zscore(ts_decay_linear(returns, 60))
ts_covariance(returns, log(volume), 40)
group_neutralize(-ts_delta(close, 10) / close, sector)
ts_median(volume, 120) / volume
sign(ts_delta(volume, 1)) * -ts_delta(close, 1)
rank(ts_std_dev(high / low, 10)) * rank(volume)
power(high * low, 0.5) - close
ts_ir(returns, 250)
scale(rank(open - close) - 0.5)
ts_backfill(close / open, 20)
close > open ? ts_std_dev(returns, 20) : ts_mean(returns, 5)
signed_power(returns, 0.3)
ts_rank(ts_corr(rank(high), rank(low), 15), 10)
""".strip().splitlines()


def panels_without_gaps(stocks=STOCKS):
    panels = random_panels(stocks * 3 // 2, DAYS + 1)
    panels["vwap"] = (panels["high"] + panels["low"] + panels["close"]) / 3
    panels["cap"] = panels["close"] * panels["volume"][0]
    panels["adv20"] = np.mean([np.roll(panels["volume"], age, axis=0) for age in range(20)], axis=0)
    panels["subindustry"] = panels["industry"] * 2 + np.arange(len(panels["close"][0]), dtype=np.float32) % 2
    panels["market"] = panels["sector"] * 0
    panels["returns"] = panels["close"] / np.roll(panels["close"], 1, axis=0) - 1
    whole = np.flatnonzero(np.isfinite(panels["close"]).all(axis=0))[:stocks]
    return {name: laid_out(values[1:, whole]) for name, values in panels.items()}


def draw(corpus, seed, skip, count=20):
    panels = panels_without_gaps(8)
    catalogue = Catalogue(
        {name: Field(name, "GROUP" if name in GROUPS else "MATRIX") for name in panels}, LOCAL_OPERATORS
    )
    texts = [json.loads(line)["expression"] for line in corpus.read_text(encoding="utf-8").splitlines()]
    texts = sorted({canonical(text) for text in texts if isinstance(check(text, catalogue).expr, Call)})
    random.Random(seed).shuffle(texts)
    peers = [PEERS[name][0](panels) for name in ("Bottleneck", "pandas", "polars_ta")]

    @np.errstate(all="ignore")
    def computes(prepare, text):
        try:
            prepare(parse(text))[0]()
        except KeyError:
            return False
        return True

    usable = (text for text in texts if any(computes(prepare, text) for prepare in peers))
    return list(islice(usable, skip, skip + count))


def prepared(peers, text):
    """By peer, a program for each of its setups. A peer that is found to lack an operator is left out."""
    programs = {}
    for name, setups in peers.items():
        with suppress(KeyError):
            programs[name] = [prepare(parse(text)) for prepare in setups]
    return programs


@np.errstate(all="ignore")
def run_peers(programs, expected):
    """Each peer's time and its share of agreeing cells, if it has the operators, in the best of its setups."""
    outcomes, tolerance = {}, 1e-3 * np.nanstd(expected)
    for name, setups in programs.items():
        tried = []
        for compute, as_panel in setups:
            with suppress(KeyError):
                started = time.process_time()
                result = compute()
                ms = 1000 * (time.process_time() - started)
                share = np.isclose(as_panel(result)[WARM_UP:], expected, 0, tolerance, equal_nan=True).mean()
                tried.append((ms, share, compute))
        outcomes[name] = [each for each in tried if each[1] >= min(AGREED, tried[0][1])]
    least = min((ms for tried in outcomes.values() for ms, _, _ in tried), default=0)

    def again(ms, share, compute):
        return min(ms, best_ms(compute, least=1, seconds=0.15)) if ms <= max(100, 1.5 * least) else ms, share

    return {name: min(starmap(again, tried)) for name, tried in outcomes.items() if tried}


def cell(outcome):
    if outcome is None:
        return "n/a"
    return f"{outcome[0]:,.1f}" + ("" if outcome[1] >= AGREED else f" ({outcome[1]:.0%})")


def summary(timings, kunquant, copy):
    """With KunQuant in one of its layouts."""
    rivals = [
        (own, [ms for name, ms in peers.items() if name == kunquant or "Kun" not in name]) for own, peers in timings
    ]
    fastest = [(own, min(times)) for own, times in rivals if times]
    lines = {
        "Than the fastest peer on each, geometric mean": (geometric_mean, [ms / own for own, ms in fastest]),
        "Than KunQuant, geometric mean": (geometric_mean, [p[kunquant] / own for own, p in timings if kunquant in p]),
        "Least, where the fastest takes over ten copies": (min, [ms / own for own, ms in fastest if ms > 10 * copy]),
        "Least, on the rest": (min, [ms / own for own, ms in fastest if ms <= 10 * copy]),
    }
    return {name: f"{combine(x):.1f} (of {len(x)})" if x else "n/a" for name, (combine, x) in lines.items()}


def compare(expressions, engine, peers, copy):
    """Print the tables for one set, and give the expressions that no peer confirms."""
    with ThreadPoolExecutor(cores()) as pool:  # KunQuant's compiling, which is over before anything is timed
        programs = list(pool.map(partial(prepared, peers), expressions))
    rows, timings, unconfirmed = [], [], []
    for text, theirs in zip(expressions, programs, strict=True):
        expr = parse(text)
        with engine.evaluate(expr, cached=False) as signal:
            expected = signal[WARM_UP:].copy()
        outcomes = run_peers(theirs, expected)
        if not any(share >= AGREED for _, share in outcomes.values()):
            unconfirmed.append(text)
        own = engine_ms(engine, expr)
        timings.append((own, {name: ms for name, (ms, _) in outcomes.items()}))
        rows.append([f"`{text}`", *(cell(outcomes.get(name)) for name in peers), f"{own:.1f}"])
    print_table(["Expression", *peers, "agonalpha"], rows)
    plain, blocked = (summary(timings, name, copy) for name in ("KunQuant", "KunQuant, blocked"))
    print_table(
        ["Times faster", "KunQuant on days by stocks", "KunQuant, blocked"],
        [[name, plain[name], blocked[name]] for name in plain],
    )
    return unconfirmed


def main(sets):
    panels = panels_without_gaps()
    engine, copy = Engine(Fields(**panels)), copy_ms(panels["close"])
    peers, unconfirmed = {name: [load(panels) for load in setups] for name, setups in PEERS.items()}, []
    print(f"Milliseconds on {STOCKS:,} stocks by {DAYS:,} days. One panel copy takes {copy:.2f}.\n")
    for title, expressions in sets.items():
        print(f"{title}:\n")
        unconfirmed += compare(expressions, engine, peers, copy)
    if unconfirmed:
        sys.exit(f"No peer confirms the result of: {'; '.join(unconfirmed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("expressions", nargs="*")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0)
    options = parser.parse_args()
    given = options.expressions + (draw(options.corpus, options.seed, options.skip) if options.corpus else [])
    main({"As given": given} if given else {"First set": FIRST_SET, "Second set": SECOND_SET})
