"""How many unrecorded splits the import finds in real prices, and what else it splices there.

    python -m benchmarks.splits PRICES [SEED...]

PRICES is a Parquet file or folder of split-adjusted daily bars, with the columns date, symbol, open, high, low, close
and volume. It is imported as it is, and every splice is listed for the reader to check. Then, for each seed, 100 stocks
that were not spliced get one split each, on a random day on which they traded: later prices are divided by the ratio
and rounded to cents, and later volumes multiplied. A split counts as found if it is adjusted for by its exact ratio.
"""

import sys

import numpy as np
import pandas as pd

from agonalpha import open_market

RATIOS = (3 / 2, 2, 3, 4, 5, 10, 1 / 2, 1 / 3, 1 / 5, 1 / 10, 1 / 15, 1 / 20)
PLANTED, HISTORY = 100, 20
PRICES = ["open", "high", "low", "close"]


def splices(rows: pd.DataFrame) -> dict[tuple[str, str], dict]:
    findings = open_market(rows).contents.record["findings"]
    moves = findings["spliced"] + findings["unit_slips"] + findings["false_steps"]
    return {(move["symbol"], move["date"]): move for move in moves}


def plant(rows: pd.DataFrame, symbols: list[str], seed: int) -> tuple[pd.DataFrame, dict[tuple[str, str], float]]:
    rng, stocks, planted = np.random.default_rng(seed), [], {}
    chosen = rows[rows["symbol"].isin(rng.choice(symbols, PLANTED, replace=False))]
    for number, (symbol, stock) in enumerate(chosen[["date", "symbol", *PRICES, "volume"]].groupby("symbol")):
        bars = stock.sort_values("date", ignore_index=True).astype(dict.fromkeys([*PRICES, "volume"], float))
        day, ratio = rng.choice(bars.index[bars["volume"] > 0][HISTORY:]), RATIOS[number % len(RATIOS)]
        bars.loc[day:, PRICES] = (bars.loc[day:, PRICES] / ratio).round(2)
        bars.loc[day:, "volume"] = (bars.loc[day:, "volume"] * ratio).round()
        planted[symbol, str(bars.loc[day, "date"])[:10]] = ratio
        stocks.append(bars)
    return pd.concat(stocks, ignore_index=True), planted


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit("Give a Parquet file or folder of real daily bars.")
    rows = pd.read_parquet(sys.argv[1])
    spliced = splices(rows)
    print(
        f"{len(rows):,} rows. Spliced as they are:\n\n| Stock | Date | Move | Read as a split of |\n|---|---|---:|---:|"
    )
    for move in spliced.values():
        print(f"| {move['symbol']} | {move['date']} | x{move['ratio']:g} | {move['split'] or '':.3} |")
    traded = rows[rows["volume"] > 0].groupby("symbol").size()
    symbols = sorted(set(traded.index[traded > 2 * HISTORY]) - {symbol for symbol, _ in spliced})
    for seed in map(int, sys.argv[2:] or ["0"]):
        changed, planted = plant(rows, symbols, seed)
        found = splices(changed)
        missed = {key: ratio for key, ratio in planted.items() if found.get(key, {}).get("split") != ratio}
        print(
            f"\nSeed {seed}: {PLANTED - len(missed)} of {PLANTED} found, {len(found.keys() - planted)} other splices."
        )
        for (symbol, day), ratio in missed.items():
            print(f"- {symbol} {day}, ratio {ratio:.3g}: {'spliced otherwise' if (symbol, day) in found else 'kept'}")


if __name__ == "__main__":
    main()
