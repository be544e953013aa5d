"""Refuses prices that were adjusted by subtracting dividends, as many Chinese terminals do.

Their differences are right but their ratios are not: 10.00 to 10.10, less 9.50, reads as a gain of 20%.
"""

import numpy as np

from sim_adapters.errors import UsageError
from sim_adapters.market.contents import Panel

SAMPLE_STOCKS = 200
LAG, MIN_MOVE, MIN_MOVES = 5, 0.03, 20
AMPLIFIED = 1.2
MIN_SHARE = 0.05


def _refusal(column: str, evidence: str) -> UsageError:
    mend = "Export unadjusted prices with an adjustment factor, or prices adjusted by ratio."
    if column != "close":
        mend = f"Leave that column out with --columns NAME=ignore. {mend}"
    return UsageError(
        f"The column {column} was adjusted by subtracting or adding dividends, which makes its returns false: "
        f"{evidence}. {mend}"
    )


def refuse_negative(close: Panel, symbols: tuple[str, ...], column: str = "close") -> None:
    """Refuse closes that drift through zero. A code for no price is a whole number, and a quote's sign is no drift."""
    drifting, crossings = [], []
    for stock in np.flatnonzero((close < 0).any(axis=0)):
        series = close[:, stock]
        series = series[(series > 0) | ((series < 0) & (series % 1 != 0))]
        if len(np.unique(series[series < 0])) > 1:
            ratios = series[1:] / series[:-1]
            crossings += np.abs(np.log(-ratios[ratios < 0])).tolist()
            drifting.append(symbols[stock])
    if crossings and np.median(crossings) > 0.4:
        raise _refusal(column, f"the prices of {drifting[0]} pass through zero")


def refuse_amplified(close: Panel, traded: Panel, symbols: tuple[str, ...], source: str, column: str = "close") -> None:
    """Refuse closes whose weekly moves follow those of the prices `traded`, but are steadily larger or smaller."""
    judged, wrong = 0, []
    for stock in range(0, len(symbols), 1 + len(symbols) // SAMPLE_STOCKS):
        with np.errstate(divide="ignore", invalid="ignore"):
            ours, theirs = (np.log(panel[LAG:, stock] / panel[:-LAG, stock]) for panel in (close, traded))
        large = np.isfinite(ours) & np.isfinite(theirs) & (np.abs(theirs) > MIN_MOVE)
        if len(sizes := ours[large] / theirs[large]) >= MIN_MOVES and (sizes > 0).mean() > 0.9:
            judged += 1
            if not 1 / AMPLIFIED < (size := np.median(sizes)) < AMPLIFIED:
                wrong.append(f"{symbols[stock]} moves {size:.1f} times as far as {source} does")
    if len(wrong) > MIN_SHARE * judged:
        raise _refusal(column, wrong[0])
