"""Tests a field against later returns. Cutting the data short cannot show a column that was built from the future."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import as_strided

from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Array, Mask, Panel

MAX_LEAD, MARKET_LEAD = 260, 63
HORIZONS = (5, 21, 63, 126, 252)
MIN_DAYS = 20
MAX_CODES = 30
# A field is implausible when it is this many standard errors past one of the limits below.
ERRORS = 4.0
MAX_SHARPE = 6.0
MAX_CORRELATION = 0.1
MAX_STRONG_CORRELATION = 0.3
"""For returns over many days, for the whole market's return, and for the day's own bar."""
_LABEL = "its label"


class LeakTest:
    """Tests fields against the later returns within one period. A `wary` test objects to any sign of foresight."""

    def __init__(self, close: Panel, returns: Panel, *, wary: bool = False) -> None:
        self._wary, self._errors = wary, 0.0 if wary else ERRORS
        self._close, self._listed = close, ~np.isnan(close)
        self._daily = _scores(returns)
        self._future = np.pad(self._daily[1:], ((0, MAX_LEAD), (0, 0)))
        growth = np.cumsum(np.log1p(np.nan_to_num(returns), dtype=np.float64), axis=0).astype(np.float32)
        self._ahead = {
            days: _scores(np.where(self._listed[:-days], growth[days:] - growth[:-days], np.float32(np.nan)))
            for days in HORIZONS
            if len(close) >= 3 * days
        }
        self._market = _over_time(returns)
        # Where closes bounce, the close itself foretells the next return, and so does any field set against it.
        self._bounce = np.maximum(*(np.abs(self._by_lead(_scores(x), self._listed)[0]) for x in (close, returns)))

    def verdict(self, panel: Panel, *, group: bool = False, bar: bool = False) -> str | None:
        """Why the field predicts returns too well to be honest, or None. A `bar` (open, high, low) gets more room."""
        panel = np.where(self._listed, panel, np.float32(np.nan))
        if np.isnan(panel).all():
            return None
        for what, view in self._views(panel, group):
            present = ~np.isnan(view)
            scores = _scores(view)
            found = self._single_days(scores, present, bar) or self._many_days(scores, present)
            if what == _LABEL:
                # Scores sum to zero, so a label that all stocks share makes each half the opposite of the other.
                found = found if found and found[0] > 0 else None
            elif not group:
                found = found or self._whole_market(view)
            if found:
                return f"{what} has a correlation of {found[0]:.2f} with {found[1]}"
        return None

    def _views(self, panel: Panel, group: bool) -> Iterator[tuple[str, Panel]]:
        present = ~np.isnan(panel)
        if not group:
            yield "its value", panel
            positive = not (panel <= 0).any()
            with np.errstate(over="ignore"):
                level = np.log(panel) if positive else panel
                yield "its daily change", np.diff(level, axis=0, prepend=np.float32(np.nan))
            if positive:
                yield "its ratio to the close", level - np.log(self._close)
        if 0.02 < np.count_nonzero(present) / np.count_nonzero(self._listed) < 0.98:
            yield "having a value", np.where(self._listed, present, np.float32(np.nan))
        if group or _are_codes(panel[present]):
            labels = pd.factorize(panel.ravel())[0].reshape(panel.shape)
            targets = [self._daily[1:], self._daily[2:], *(self._ahead[d] for d in HORIZONS[:3] if d in self._ahead)]
            for target in targets:
                yield _LABEL, _label_means(labels, target)

    def _by_lead(self, scores: Panel, present: Mask) -> tuple[Array, Array, Array]:
        """For each lead from 1 day: the correlation, its daily information ratio, and the days behind them."""
        days = len(scores)
        products = np.zeros((days, MAX_LEAD), np.float32)
        for start in range(0, days, 128):
            today = scores[start : start + 128]
            pairs = today @ self._future[start : start + len(today) + MAX_LEAD - 1].T
            band = (sum(pairs.strides), pairs.strides[1])
            products[start : start + 128] = as_strided(pairs, (len(today), MAX_LEAD), band)
        usable = np.maximum(days - np.arange(1, MAX_LEAD + 1), 0)
        cells = np.count_nonzero(present, axis=1) * scores.any(axis=1)
        count, total = (np.append(0, np.cumsum(each))[usable].clip(min=1) for each in (cells > 0, cells))
        sums = products.sum(axis=0, dtype=np.float64)
        variance = np.square(products).sum(axis=0, dtype=np.float64) / count - (sums / count) ** 2
        return sums / total, np.abs(sums / count) / np.sqrt(variance.clip(min=1e-12)), count

    def _single_days(self, scores: Panel, present: Mask, bar: bool) -> tuple[float, str] | None:
        correlation, ratio, days = self._by_lead(scores, present)
        size, sure = np.abs(correlation), ratio - ERRORS / np.sqrt(days)
        past = size * sure > (MAX_STRONG_CORRELATION if bar else MAX_CORRELATION) * ratio
        if not bar:
            past |= sure * np.sqrt(DAYS_A_YEAR) > MAX_SHARPE
        past &= (days >= MIN_DAYS) & (ratio * np.sqrt(days) > ERRORS + 2) & (size > 1.5 * self._bounce)
        if self._wary:
            past = (days >= MIN_DAYS) & (ratio * np.sqrt(days) > ERRORS)
        lead = int(np.argmax(size * past))
        return (correlation[lead], f"the return {_days(lead + 1)} later") if past.any() else None

    def _many_days(self, scores: Panel, present: Mask) -> tuple[float, str] | None:
        for horizon, ahead in self._ahead.items():
            cells = np.count_nonzero(present[:-horizon], axis=1)
            daily = np.einsum("ds,ds->d", scores[:-horizon], ahead)[cells > 0] / cells[cells > 0]
            if len(daily) >= max(MIN_DAYS, 2 * horizon):
                spread = max(daily.std(), np.sqrt(max(0, 1 - daily.mean() ** 2) / cells[cells > 0].mean()))
                limit = max(MAX_STRONG_CORRELATION, 1.5 * self._bounce[0])
                if abs(daily.mean()) - self._errors * spread * np.sqrt(horizon / len(daily)) > limit:
                    return daily.mean(), f"the return over the next {horizon} days"
        return None

    def _whole_market(self, view: Panel) -> tuple[float, str] | None:
        """Comparing stocks shows nothing in a market of one, or of a field that is the same for all."""
        series = _over_time(view)

        def by_lead(today: Array, later: Array) -> Array:
            return np.correlate(np.pad(later[1:], (0, MARKET_LEAD)).astype(float), today.astype(float))

        known, moved = series != 0, self._market != 0
        days = by_lead(known, moved).clip(min=1)
        spread = np.sqrt(by_lead(series**2, moved) * by_lead(known, self._market**2))
        correlation = by_lead(series, self._market) / spread.clip(min=1e-9)
        past = (days >= MIN_DAYS) & (np.abs(correlation) - self._errors / np.sqrt(days) > MAX_STRONG_CORRELATION)
        lead = int(past.argmax())
        return (correlation[lead], f"the mean return {_days(lead + 1)} later") if past.any() else None


def _are_codes(values: Panel) -> bool:
    return len(pd.unique(values[:10_000])) <= MAX_CODES and 1 < len(pd.unique(values)) <= MAX_CODES


def _days(count: int) -> str:
    return "1 day" if count == 1 else f"{count} days"


def _scores(panel: Panel) -> Panel:
    """Each day's values as coarse ranks with mean 0 and variance 1, and 0 where there is none.

    A field with only a value or two a day is ranked over all its days at once.
    """
    present = ~np.isnan(panel)
    counts = np.count_nonzero(present, axis=1, keepdims=True)
    if len(panel) > 1 and panel.shape[1] >= 10 and counts.sum() < 5 * np.count_nonzero(counts):
        return _scores(panel.reshape(1, -1)).reshape(panel.shape)
    edges = np.take_along_axis(np.sort(panel, axis=1), counts * np.arange(1, 8) // 8, axis=1)
    steps = np.zeros(panel.shape, np.uint8)
    for edge in edges.T[:, :, None]:
        steps += (panel > edge).view(np.uint8)
        steps += (panel >= edge).view(np.uint8)
    scores = steps.astype(np.float32)
    divisor = np.maximum(counts, 1).astype(np.float32)
    scores -= scores.sum(axis=1, keepdims=True) / divisor
    scores *= present
    scores /= np.sqrt(np.einsum("ds,ds->d", scores, scores)[:, None] / divisor).clip(min=1e-3)
    return scores


def _over_time(panel: Panel) -> Panel:
    present = ~np.isnan(panel)
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.where(present, panel, 0).sum(axis=1) / np.count_nonzero(present, axis=1)
    scores: Panel = _scores(means[None, :].astype(np.float32))[0]
    return scores


def _label_means(labels: Array, target: Panel) -> Panel:
    """Each cell's label as that label's mean future among the other half of the stocks, so that nothing fits itself."""
    means = np.full(labels.shape, np.nan, np.float32)
    size = labels.max() + 2
    for half in (0, 1):
        seen = labels[: len(target), half::2].ravel() + 1
        table = np.bincount(seen, target[:, half::2].ravel(), size) / np.bincount(seen, minlength=size).clip(min=1)
        table[0] = np.nan
        means[:, 1 - half :: 2] = table[labels[:, 1 - half :: 2] + 1]
    return means
