"""Judges columns on a sample of the stocks. Whatever affects the search period is judged on that period alone."""

from functools import cached_property
from typing import Literal

import numpy as np

from sim_adapters.importer.screen.leaks import MIN_DAYS, LeakTest
from sim_adapters.market.contents import Mask, Panel
from sim_adapters.market.periods import MIN_SEALED_AT, search_stop

SAMPLE_STOCKS = 500
THINNING, AMPLE_CELLS = 5, 100_000
Basis = Literal["given", "adjusted", "other", "factor"]


def _thinned(panel: Panel) -> Panel:
    return np.ascontiguousarray(panel[:, ::THINNING])


class _Period:
    """A sample of the stocks over some days."""

    def __init__(self, days: slice, close: Panel, returns: Panel, listed: Mask) -> None:
        stocks = np.flatnonzero(listed[days].any(axis=0))
        self.days = days
        self.stocks = stocks[np.linspace(0, len(stocks) - 1, min(len(stocks), SAMPLE_STOCKS), dtype=int)]
        self.close, self._returns = self.of(close), self.of(returns)

    def of(self, panel: Panel) -> Panel:
        return panel[self.days].take(self.stocks, axis=1)

    @cached_property
    def _test(self) -> LeakTest:
        return LeakTest(self.close, self._returns)

    @cached_property
    def _first_look(self) -> LeakTest:
        return LeakTest(_thinned(self.close), _thinned(self._returns), wary=True)

    def leak(self, panel: Panel, *, group: bool, bar: bool) -> str | None:
        """Most fields show no sign of foresight in a part of the stocks, which saves testing them all."""
        if not len(self.stocks) or len(self.close) <= MIN_DAYS:
            return None
        sample = self.of(panel)
        ample = len(self.stocks) >= 40 * THINNING and np.count_nonzero(~np.isnan(sample)) > AMPLE_CELLS
        if ample and not group and not self._first_look.verdict(_thinned(sample)):
            return None
        return self._test.verdict(sample, group=group, bar=bar)


class Screen:
    """Tests columns for look-ahead, and tells which are prices and on what basis.

    `seal` is the first row of the hold-out and `stored` the number of rows before an append. `factor` is the
    vendor's adjustment of the closes as given, and `scale` is that with the splices.
    """

    def __init__(
        self, seal: int, stored: int, close: Panel, returns: Panel, listed: Mask, factor: Panel, scale: Panel
    ) -> None:
        days = len(close)
        # A market too short to search hides nothing from one.
        self.stop, seal = (search_stop(seal), seal) if seal >= MIN_SEALED_AT else (days, days)
        self._listed = listed[: self.stop]
        self.search = _Period(slice(0, self.stop), close, returns, listed)
        later = [slice(stored, days)] if stored else [slice(self.stop, seal), slice(seal, days)]
        self._periods = [self.search] * (not stored) + [_Period(each, close, returns, listed) for each in later]
        """The runs of new days that are tested for leaks, each by itself."""
        self._factor, self._scale = self.search.of(factor), self.search.of(scale)

    def leaks(self, panel: Panel, *, group: bool, bar: bool) -> list[tuple[_Period, str | None]]:
        """Each period, and why the field is implausible in it, if it is."""
        return [(period, period.leak(panel, group=group, bar=bar)) for period in self._periods]

    def basis(self, panel: Panel, *, bar: bool) -> Basis | None:
        """Whether a column is a price like the close as given or as adjusted, another price, or the factor itself.

        One stock on another basis condemns a column, unless it is a `bar`, whose stocks are judged one by one.
        """
        sample = self.search.of(panel)
        if np.count_nonzero(sample < 0) > np.count_nonzero(sample > 0) / 10:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            level = np.log(sample)
        given = level - np.log(self.search.close / self._scale)
        known = np.isfinite(given)
        if np.count_nonzero(known) < 10:
            return None
        logs = np.log(self._factor)
        if logs[known].std() > 1e-3 and min((level + sign * logs)[known].std() for sign in (1, -1)) < 1e-4:
            return "factor"
        adjusted = given - logs
        closer = np.abs(adjusted[known]).mean() < np.abs(given[known]).mean()
        gaps = np.where(known, adjusted if closer else given, np.nan)
        typical, steps = np.median(np.abs(gaps[known])), np.abs(np.diff(gaps, axis=0))
        in_step = np.count_nonzero(steps < 1e-4) > 0.9 * np.count_nonzero(steps >= 0) > 0
        if in_step and typical < 0.25 and np.count_nonzero(np.abs(gaps) > 0.005) > 0.01 * np.count_nonzero(known):
            return "other"
        if typical > 0.05 and not bar:
            return None
        far = np.maximum(np.count_nonzero(gaps > 0.4, axis=0), np.count_nonzero(gaps < -0.4, axis=0))
        if not bar and ((far >= 5) & (far > 0.2 * np.count_nonzero(known, axis=0))).any():
            return "other"
        return "adjusted" if closer else "given"

    def amount_unit(self, amount: Panel, volume: Panel) -> float | None:
        """The power of ten from close times volume to money traded; None if the two are on different bases."""
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log10(self.search.of(amount) / (self.search.of(volume) * self.search.close / self._scale))
        known = np.isfinite(logs)
        if not known.any():
            return None
        power, counts = np.round(np.median(logs[known])), np.count_nonzero(known, axis=0)
        drift = np.abs(np.where(known, logs - power, 0).sum(axis=0))
        return None if (drift > 0.01 * counts + 0.1).any() else float(10.0**power)

    def labelled(self, panel: Panel) -> tuple[int, int, int]:
        """How many labels, labelled stocks and stocks there are in the search period."""
        labels: set[float] = set()
        labelled = np.zeros(panel.shape[1], bool)
        for row, listed in zip(panel[: self.stop], self._listed, strict=True):
            present = listed & ~np.isnan(row)
            labels.update(np.unique(row[present]).tolist())
            labelled |= present
        return len(labels), int(labelled.sum()), int(self._listed.any(axis=0).sum())
