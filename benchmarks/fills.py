"""Whether the limits that the backtester infers give the Sharpe ratios of the exchanges' written rules.

    python -m benchmarks.fills PRICES.parquet...

Each file has Chinese A shares, with the columns date, symbol, open, high, low, close, volume, adj_factor and member.
Up to 2017, the targets of 30 signals are traded by the backtester, with no option but the cost, and by a plain ledger
that knows the rules: 10% a day, and 20% for SH68 and, from 2020-08-24, SZ30. It does not know which stocks have 5%.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import agonalpha
from benchmarks.tables import print_table
from tests.sim_adapters.local import reference

COST_BPS, END = 10, "2017-12-29"
CHASERS = (
    "returns",
    "rank(returns)",
    "returns > 0.095",
    "-(returns < -0.095)",
    "ts_sum(returns > 0.095, 3)",
    "(high == low) * sign(returns)",
    "(close == high) * returns",
)
OTHERS = (
    "-rank(returns)",
    "-(returns > 0.095)",
    "(returns > 0.047) * (returns < 0.053) * (close == high) + rank(returns) / 100",
    "rank(-ts_sum(returns, 5))",
    "-ts_sum(returns, 20)",
    "rank(ts_delay(close, 21) / ts_delay(close, 252))",
    "-rank(ts_std_dev(returns, 20))",
    "-ts_corr(rank(close / open), rank(volume / adv20), 10)",
    "-rank(volume / adv20)",
    "rank(ts_mean(abs(returns) / (close * volume), 20))",
    "rank(open / ts_delay(close, 1))",
    "-ts_zscore(close, 60)",
    "-rank(ts_max(returns, 20))",
    "rank((close - low) / (high - low))",
    "-ts_rank(volume, 60)",
    "-rank(ts_mean(high / low, 10))",
)
SIGNALS = [*((text, delay) for text in CHASERS for delay in (0, 1)), *((text, 1) for text in OTHERS)]

Ledger = Callable[[pd.DataFrame], tuple[float, float]]
"""The gross and net Sharpe of a table of targets."""


def written_rules(path: Path) -> Ledger:
    rows = pd.read_parquet(path)
    wide = rows.assign(date=pd.to_datetime(rows.date)).pivot(index="date", columns="symbol").astype(float)
    close = (wide["close"] * wide["adj_factor"]).ffill()
    limit = pd.DataFrame(0.095, close.index, close.columns)
    limit.loc[:, close.columns.str.startswith("SH68")] = 0.195
    limit.loc["2020-08-24":, close.columns.str.startswith("SZ30")] = 0.195
    move, halted = close.pct_change(), ~(wide["volume"] > 0)
    no_buying = (halted | (move > limit) & (wide["close"] >= wide["high"])).to_numpy()
    no_selling = (halted | (move < -limit) & (wide["close"] <= wide["low"])).to_numpy()

    def sharpes(targets: pd.DataFrame) -> tuple[float, float]:
        wanted, scored = targets.reindex_like(close).fillna(0).to_numpy(), close.index.isin(targets.index)
        _, profit, traded = reference.traded(wanted, close.to_numpy(), no_buying, no_selling)
        return reference.sharpe(profit[scored]), reference.sharpe((profit - traded * COST_BPS / 10_000)[scored])

    return sharpes


def compare(path: Path, ledger: Ledger) -> pd.DataFrame:
    """For each signal, the gross and net Sharpe: ours, the ledger's, ours with the rules' 10%, and with no limits."""
    simulate = functools.partial(agonalpha.simulate, market=agonalpha.open_market(path), end=END)

    def sharpes(limit: float | None) -> list[tuple[float, float]]:
        found = (simulate(text, delay=delay, cost_bps=COST_BPS, price_limit=limit) for text, delay in SIGNALS)
        return [(reference.sharpe(each.pnl), reference.sharpe(each.net_pnl)) for each in found]

    rules = [ledger(simulate(text, delay=delay).targets) for text, delay in SIGNALS]
    figures = np.hstack([sharpes(None), rules, sharpes(10), sharpes(0)])
    columns = pd.MultiIndex.from_product([["inferred", "rules", "stated", "none"], ["gross", "net"]])
    return pd.DataFrame(figures, SIGNALS, columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    table = []
    for path in parser.parse_args().files:
        found = compare(path, written_rules(path))
        for way in ("inferred", "stated", "none"):
            gaps = (found[way] - found["rules"]).abs()
            within = (gaps.max(axis=1) <= 0.1).sum()
            table.append([path.stem, way, within, *(f"{x:.2f}" for x in (gaps.stack().median(), *gaps.max()))])
    print_table(["File", "Limits", "Within 0.1", "Median gap", "Largest, gross", "Largest, net"], table)


if __name__ == "__main__":
    main()
