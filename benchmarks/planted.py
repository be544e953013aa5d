"""Markets with known alphas planted in them, to measure what a search finds.

    python -m benchmarks.planted FOLDER SEED [SIGNALS]

writes FOLDER/market.parquet, and FOLDER/truth.json with the formulas, the first day of the hold-out and the Sharpe
there of holding them all. Fields are independent autoregressions, and most are useless. With 0 signals all are.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import agonalpha

SHAPES = (
    "ts_av_diff({a}, {days})",
    "{a} - {b}",
    "ts_mean({a}, {days})",
    "ts_rank({a}, {days})",
    "abs(ts_delta({a}, {days}))",
    "rank({a}) * rank({b})",
    "ts_decay_linear({a}, 5) - ts_mean({a}, {days})",
    "max({a}, {b})",
)
VOLATILITY = 0.02


def plant(
    seed: int, signals: int = 8, stocks: int = 300, days: int = 3000, fields: int = 60, sharpe: float = 3.0
) -> tuple[pd.DataFrame, dict]:
    """The market in long form, and its truth. Each signal has that Sharpe, and earns with a delay of one day."""
    rng = np.random.default_rng(seed)
    dates, symbols = pd.bdate_range("2010-01-04", periods=days), [f"P{stock:03d}" for stock in range(stocks)]
    table = pd.MultiIndex.from_product([dates, symbols], names=["date", "symbol"]).to_frame(index=False)
    names = [f"x{number}" for number in range(fields)]
    for name in names:
        memory = rng.uniform(0.85, 0.99)
        series = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal((days, stocks)), axis=0)
        table[name] = series.astype(np.float32).ravel()
    shocks = VOLATILITY * (rng.standard_normal((days, stocks)) + 0.5 * rng.standard_normal((days, 1)))

    def priced(returns: np.ndarray) -> pd.DataFrame:
        return table.assign(close=(30 * (1 + returns).cumprod(axis=0)).ravel())

    unused, formulas, edge = list(rng.permutation(names)), [], np.zeros((days, stocks))
    blank = agonalpha.open_market(priced(shocks)) if signals else None
    for shape in np.resize(SHAPES, signals):
        core = shape.format(a=unused.pop(), b=unused.pop(), days=rng.integers(10, 60))
        formulas.append(f"{rng.choice(['', '-'])}rank({core})")
        edge += agonalpha.evaluate(f"ts_delay(zscore({formulas[-1]}), 2)", blank).fillna(0).to_numpy()
    returns = shocks + edge * sharpe * VOLATILITY / np.sqrt(250 * stocks)
    seal, oracle = days - days // 4, None
    if signals:
        pnl = (edge * returns)[seal:].sum(axis=1) / np.abs(edge[seal:]).sum(axis=1)
        oracle = round(float(pnl.mean() / pnl.std() * np.sqrt(250)), 2)
    truth = {"formulas": formulas, "holdout_start": str(dates[seal].date()), "oracle_holdout_sharpe": oracle}
    return priced(returns), truth


def write(folder: Path, seed: int, signals: int = 8) -> Path:
    table, truth = plant(seed, signals)
    folder.mkdir(parents=True, exist_ok=True)
    table.to_parquet(folder / "market.parquet", index=False)
    (folder / "truth.json").write_text(json.dumps(truth, indent=1) + "\n", encoding="utf-8")
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
