"""An exchange's trading hours: which bars count, how far into the session each lies, and when a day closed early."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from sim_adapters.errors import UsageError
from sim_adapters.importer.read.bars import Bars
from sim_adapters.importer.read.moments import DAY
from sim_adapters.market.contents import Array

MINUTE, QUARTER, HALF_HOUR = 60, 900, 1800
BUSY, ALIVE = 0.25, 0.02
"""The shares of a midday bar's activity at which trading is in full swing, and at which it goes on at all."""
CLOSED = 0.1
"""Once a market has closed early, no quarter of an hour has this share of the activity of those before."""
SHORTEST_DAY, AUCTION = 7200, 300

Spans = list[tuple[int, int]]


@dataclass(frozen=True)
class Hours:
    """The hours of a full day, and how bars are stamped.

    Attributes:
        spans: When trading starts and stops, in seconds of the day. A lunch break lies between two spans.
        step: A bar's length in seconds.
        by_end: A bar bears the time of its end, not that of its start.
        auctions: An auction has a bar of its own, stamped at the very edge of a span.
    """

    spans: Spans
    step: int
    by_end: bool
    auctions: bool = False

    def __str__(self) -> str:
        return ",".join("-".join(f"{edge // 3600:02}:{edge // 60 % 60:02}" for edge in span) for span in self.spans)

    @property
    def length(self) -> int:
        """The seconds of trading in a full day."""
        return sum(stop - start for start, stop in self.spans)

    @cached_property
    def ends(self) -> Array:
        """For each stamp, the seconds of trading from the open to that bar's end, or -1 outside the hours."""
        ends, before = np.full(DAY + 1, -1, np.int32), 0
        stop = np.arange(DAY + 1) + self.step * (not self.by_end)
        for first, last in self.spans:
            inside = (stop > first) & (stop - self.step < last)
            inside[first if self.by_end else last] |= self.auctions
            ends[inside] = before + (stop[inside] - first).clip(max=last - first)
            before += last - first
        return ends

    def find_closes(self, days: Array, ends: Array, weights: Array) -> Array:
        """The seconds of trading on each day, numbered from 0, judged by that day's bars within the hours alone.

        Sparse bars often follow an early close, so it shows as a cliff in activity that nothing later makes up for.
        """
        block = max(QUARTER, self.step)
        count, blocks = int(days.max(initial=0)) + 1, -(-self.length // block)
        closes, starts = np.full(count, self.length), np.maximum(ends - self.step, 0)
        cells = days * blocks + starts // block
        after_auction = weights * (starts % block >= AUCTION) if self.step <= AUCTION else weights
        whole, late = (np.bincount(cells, w, count * blocks).reshape(count, blocks) for w in (weights, after_auction))
        for mark in reversed(range(-(-SHORTEST_DAY // block), blocks - 1)):
            rest = np.maximum(late[:, mark], whole[:, mark + 1 :].max(axis=1))
            closes[rest < CLOSED * np.minimum(whole[:, mark - 1], np.median(whole[:, :mark], axis=1))] = mark * block
        return closes


def read_spans(text: str) -> Spans:
    """The spans of `--hours`."""
    found = [re.fullmatch(r"\s*(\d\d?):([0-5]\d)\s*-\s*(\d\d?):([0-5]\d)\s*", span) for span in text.split(",")]
    edges = [3600 * int(match[i]) + 60 * int(match[i + 1]) for match in found if match for i in (1, 3)]
    if not all(found) or edges != sorted(set(edges)) or edges[-1] > DAY:
        raise UsageError(
            f"--hours takes times in order within one day, like 09:30-16:00 or 09:30-11:30,13:00-15:00, not {text!r}."
        )
    return list(zip(edges[::2], edges[1::2], strict=True))


def find_step(bars: Bars) -> int:
    """The commonest number of seconds from a bar to the stock's next, in bars that are in order."""
    gaps = np.diff(bars.seconds)[(np.diff(bars.stocks) == 0) & (np.diff(bars.days) == 0)]
    if not len(gaps):
        raise UsageError("No stock has two bars on any of the first days. Leave out the days that have daily bars.")
    return int(np.bincount(gaps).argmax())


def find_hours(bars: Bars, weights: Array, spans: Spans | None, stamped: str | None) -> Hours:
    """The hours in which some bars, which are in order, trade in earnest. What the user has given is taken as it is."""
    step = find_step(bars)
    slot = max(step, MINUTE)
    stamps = bars.seconds if step >= MINUTE else (bars.seconds - (stamped == "end")) // MINUTE * MINUTE
    by_day = pd.Series(weights).groupby([bars.days, stamps]).sum().unstack(fill_value=0)
    times, usual = by_day.columns.to_numpy(), by_day.median().to_numpy()
    usual = usual if usual.any() else by_day.mean().to_numpy()
    ranked = np.sort(usual)[::-1]
    midday = ranked[np.searchsorted(np.cumsum(ranked), 0.75 * ranked.sum())]
    busy, alive = times[usual >= BUSY * midday], times[usual >= ALIVE * midday]
    runs = [run for run in _runs(busy, slot) if run[1] + slot - run[0] >= HALF_HOUR] or [(busy[0], busy[-1])]
    runs = _runs(alive[(alive >= runs[0][0]) & (alive <= runs[-1][1])], slot)

    def fit(by_end: bool) -> float:
        if spans:
            return float(usual[Hours(spans, step, by_end).ends[times] >= 0].sum())
        edges = np.array(runs) + ((-slot, 0) if by_end else (0, slot))
        return float(sum(np.count_nonzero(edges % unit == 0) for unit in (QUARTER, HALF_HOUR)))

    # With a bar at both edges of the day, a heavy opening auction must not outweigh a heavy closing one.
    both_edges = spans and len(spans) == 1 and np.isin(spans[0], busy).all()
    by_end = stamped == "end" if stamped else step >= MINUTE and not both_edges and fit(True) > fit(False)
    shift = slot * (by_end and step >= MINUTE)
    if not spans:
        spans = [(_round(first - shift, slot, up=True), _round(last + slot - shift, slot)) for first, last in runs]
        spans = [(start, stop) for start, stop in spans if start < stop] or [(0, DAY)]
        if len(spans) > 1 and spans[0][0] == 0 and spans[-1][1] == DAY:
            raise UsageError(
                "The bars trade across midnight, and a session lies within one day. Name the zones with --timezone and "
                "--file-timezone, or the hours with --hours."
            )
    edge = spans[0][0] if by_end else spans[-1][1]
    beyond = times < edge if by_end else times > edge
    # If trading goes on past the edge, the bar there holds more than the auction.
    return Hours(spans, step, bool(by_end), bool(edge in busy and not usual[beyond].any()))


def _runs(times: Array, slot: int) -> Spans:
    """The first and last of each run of times without a pause of half an hour."""
    cuts = [0, *(np.flatnonzero(np.diff(times) >= slot + HALF_HOUR) + 1).tolist(), len(times)]
    return [(int(times[start]), int(times[stop - 1])) for start, stop in pairwise(cuts)]


def _round(edge: int, slot: int, *, up: bool = False) -> int:
    """Exchanges open and close on a quarter of an hour, and the bars of auctions spill a few minutes past that."""
    spill = -edge % QUARTER if up else edge % QUARTER
    return min(max(edge + (spill if up else -spill) * (slot <= AUCTION and spill <= AUCTION), 0), DAY)
