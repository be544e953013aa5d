"""What an import changed, set aside or doubts, as data and as sentences."""

from collections.abc import Container, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sim_adapters.market.calendar import DAYS_A_YEAR
from sim_adapters.market.contents import Dates, Mask
from sim_adapters.market.derived import last_rows

LONG_CLOSURE_DAYS = 14
ENDINGS_A_YEAR = 0.005
"""Real markets lose several percent of their stocks a year. Fewer endings than this share suggest survivors only."""


_EXCLUDED = {
    "untraded": "with no volume traded",
    "stale": "with a close that has stood still for a week",
    "outside_range": "with a close outside the day's range",
    "quiet_jump": "with a jump that neither volume nor range confirms",
    "one_price": "with one price all day on thin volume",  # in markets of format 1
}
_LASTING = (
    "adjusted_by set_aside allowed cut carried undated_groups excluded bad_bars raw_volume has_members other_basis "
    "lent_labels volume_adjusted day_later delisting_returns added non_stocks"
)
"""The findings that still hold when days are appended. So do the lists of `_MOVES`."""
_MOVES = ("spliced", "breaks", "unit_slips", "false_steps", "unlinked")


@dataclass(frozen=True)
class Move:
    """A stock's close on a date over its previous close."""

    symbol: str
    date: str
    ratio: float
    split: float | None = None
    """The new shares for each old one, if the move was recognised as a split."""


@dataclass
class SessionReport:
    """How intraday bars were read. `step` is a bar's length in seconds, and `bars` counts those within the hours."""

    hours: str
    step: int
    by_end: bool
    beside_daily: bool = False
    bars: int = 0
    sessions: int = 0
    off_hours: int = 0
    early_closes: list[str] = field(default_factory=list)

    def notes(self) -> Iterator[str]:
        """The report in sentences."""
        length = f"{self.step // 60}-minute" if self.step % 60 == 0 else f"{self.step}-second"
        yield (
            f"Read {self.bars:,} {length} bars as {self.sessions:,} sessions of {self.hours}, each bar stamped by its "
            f"{'end' if self.by_end else 'start'}, and dropped {self.off_hours:,} outside those hours. "
            "Overrule that with --hours and --stamped."
        )
        if self.early_closes:
            yield f"Trading stopped early on {abridge(self.early_closes)}."
        if self.beside_daily:
            yield "Prices and volumes are the daily data's. A session counts only on a day when its stock has a close."


@dataclass
class ImportReport:
    """All that an import changed, set aside or doubts. It is stored with the market, and shown as its `findings`."""

    adjusted_by: str | None = None
    spliced: list[Move] = field(default_factory=list)
    breaks: list[Move] = field(default_factory=list)
    """Large moves that were kept."""
    unit_slips: list[Move] = field(default_factory=list)
    false_steps: list[Move] = field(default_factory=list)
    """The vendor's adjustments that the close as given does not bear out."""
    unlinked: list[Move] = field(default_factory=list)
    """The first appended moves of stocks that share no day with the market."""
    disagreements: dict[str, list[Move]] = field(default_factory=dict)
    """For each source of adjustments that was not used: where the one that was differs from it, and by what factor."""
    no_dividends: bool = False
    delisting_returns: int = 0
    volume_adjusted: bool = False
    other_basis: dict[str, list[str]] = field(default_factory=dict)
    """The stocks that lost a price field."""
    lent_labels: dict[str, list[str]] = field(default_factory=dict)
    non_stocks: list[str] = field(default_factory=list)
    unpriced_members: list[str] = field(default_factory=list)
    other_series: int = 0
    skipped_lines: list[str] = field(default_factory=list)
    day_later: bool = False
    trades_at_weekends: bool = False
    set_aside: dict[str, str] = field(default_factory=dict)
    allowed: dict[str, str] = field(default_factory=dict)
    cut: dict[str, list[str]] = field(default_factory=dict)
    """The date from which a field is blank, and why."""
    left_out: dict[str, str] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    carried: list[str] = field(default_factory=list)
    undated_groups: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    duplicates: int = 0
    conflicts: int = 0
    not_positive: dict[str, int] = field(default_factory=dict)
    gaps: dict[str, int] = field(default_factory=dict)
    closures: list[str] = field(default_factory=list)
    stray_dates: list[str] = field(default_factory=list)
    undated_rows: int = 0
    empty_files: list[str] = field(default_factory=list)
    excluded: dict[str, int] = field(default_factory=dict)
    """How many rows are in no universe, by reason."""
    bad_bars: int = 0
    not_yet_known: int = 0
    has_members: bool = False
    late_listings: int = 0
    delistings: int = 0
    survivors_only: bool = False
    raw_volume: bool = False
    readjusted: int = 0
    revised: list[str] = field(default_factory=list)
    not_continued: list[str] = field(default_factory=list)
    sessions: SessionReport | None = None
    added: list[str] = field(default_factory=list)
    """The fields that were added to the finished market."""

    @classmethod
    def carried_over(cls, stored: Mapping[str, Any]) -> "ImportReport":
        """A report for appended days, which starts with the lasting decisions of the stored one."""
        moves: dict[str, Any] = {key: [Move(**move) for move in stored.get(key, ())] for key in _MOVES}
        return cls(**moves, **{key: deepcopy(stored[key]) for key in _LASTING.split() if key in stored})

    def survey(self, dates: Dates, symbols: tuple[str, ...], listed: Mask, eligible: Mask) -> None:
        """Finds gaps, closures, listings and delistings. Survivorship is judged among the `eligible`."""
        counts = np.count_nonzero(listed, axis=0)
        first, stop = listed.argmax(axis=0), last_rows(listed) + 1
        holes = np.where(counts > 0, stop - first - counts, 0)
        self.gaps = {symbols[i]: int(holes[i]) for i in np.argsort(-holes, kind="stable") if holes[i]}
        closed = np.flatnonzero(np.diff(dates).astype(int) > LONG_CLOSURE_DAYS)
        self.closures = [f"{dates[day]} to {dates[day + 1]}" for day in closed]
        self.late_listings, self.delistings = int(np.count_nonzero(first)), int(np.count_nonzero(stop < len(dates) - 5))
        members = eligible.any(axis=0)
        stock_years, ended = counts[members].sum() / DAYS_A_YEAR, np.count_nonzero(members & (stop < len(dates) - 5))
        self.survivors_only = bool(stock_years >= 50 and ended < ENDINGS_A_YEAR * stock_years)
        self.trades_at_weekends = bool(len(dates) > 20 and len(dates) > 0.9 * np.ptp(dates.astype(np.int64)))

    def notes(self, fields: Container[str]) -> tuple[str, ...]:
        """The report in sentences, for a market that has those fields."""
        sessions = self.sessions.notes() if self.sessions else ()
        return (*sessions, *self._on_adjustments(), *self._on_prices(), *self._on_fields(fields), *self._on_rows())

    def _on_adjustments(self) -> Iterator[str]:
        if self.adjusted_by:
            yield f"Prices are adjusted by {self.adjusted_by} and volumes inversely. The factor is not a field."
        if self.no_dividends:
            yield "No column gives dividends, so returns lack them unless the closes were adjusted for them already."
        for source, moves in self.disagreements.items():
            yield (
                f"The adjustment by {self.adjusted_by} disagrees with {source} on {_count(moves, 'day')}, and was "
                f"followed: {_moves(moves, 5)}."
            )
        if self.false_steps:
            yield (
                f"Ignored {_count(self.false_steps, 'adjustment')} with which the close as given disagrees, since it "
                f"hardly moved: {_moves(self.false_steps, 8)}. Overrule one with --keep-break SYMBOL:DATE."
            )
        if self.delisting_returns:
            yield f"Stocks whose delisting return was added as one more close: {self.delisting_returns:,}."
        if self.volume_adjusted:
            yield "Volumes were as traded beside adjusted prices, and are now divided by the store's factor."
        if self.raw_volume:
            yield "Close times volume does not match the money traded, so volume counts as unadjusted."

    def _on_prices(self) -> Iterator[str]:
        overrule = "Overrule one with --keep-break SYMBOL:DATE."
        if splits := [move for move in self.spliced if move.split]:
            yield f"Recognised and adjusted for {_count(splits, 'split')}: {_moves(splits, 20)}. {overrule}"
        if unknown := [move for move in self.spliced if not move.split]:
            count = _count(unknown, "break")
            yield f"Spliced {count}, leaving that day without a return: {_moves(unknown, 20)}. {overrule}"
        if self.unit_slips:
            yield f"The unit of a price slipped by 100, and was put back: {_moves(self.unit_slips, 8)}. {overrule}"
        if self.unlinked:
            yield (
                "These stocks shared no day with the market when they were appended, so their first new day has no "
                f"return: {_moves(self.unlinked, 20)}. Include each stock's last stored day, or pass --same-basis."
            )
        if self.breaks:
            largest = sorted(self.breaks, key=lambda move: -abs(np.log(move.ratio)))
            yield (
                f"Kept {_count(self.breaks, 'very large move')}: {_moves(largest, 5)}. "
                "Splice a false one, such as an unadjusted split, with --splice SYMBOL:DATE."
            )
        if self.readjusted:
            yield f"The history of {self.readjusted:,} stocks was rescaled since. New days follow the stored basis."
        if self.revised:
            yield f"The new data disagrees with the stored closes of {abridge(self.revised)}. Those were kept."
        if self.survivors_only:
            yield (
                "Hardly any stock of the universe ends before the market does, so it probably holds survivors only. "
                "Buying losers will look better than it was."
            )
        if self.unpriced_members:
            yield f"These members have no prices, so no universe holds them: {abridge(self.unpriced_members)}."
        if self.non_stocks:
            yield (
                f"Indices, funds and bonds are in no universe: {abridge(self.non_stocks)}. "
                "Let them in with --all-securities."
            )

    def _on_fields(self, fields: Container[str]) -> Iterator[str]:
        for name, reason in self.set_aside.items():
            yield f"Set aside {name}: {reason}. Keep it with --allow {name}."
        for name, (day, reason) in self.cut.items():
            yield f"Set aside {name} from {day} on: {reason}. Keep it with --allow {name}."
        for name, reason in self.allowed.items():
            yield f"Kept {name} as allowed, although {reason}."
        for name, symbols in self.other_basis.items():
            yield f"These stocks have no {name}, since it was on another basis than their close: {abridge(symbols)}."
        for name, symbols in self.lent_labels.items():
            if symbols and name in fields:
                yield (
                    f"{name} has no dates and no label for {abridge(symbols)}. Each got a label at random, since "
                    f"lacking one would give away that a stock later failed. Keep the blanks with --allow {name}."
                )
        if self.left_out:
            yield f"Left out {abridge((f'{header} ({reason})' for header, reason in self.left_out.items()), 20)}."
        if self.renamed:
            yield f"Read {abridge((f'{header!r} as {name}' for name, header in self.renamed.items()), 30)}."
        if slower := [name for name in self.carried if name in fields and name not in self.undated_groups]:
            yield f"Joined by the date on which each value was known, and held until the next: {abridge(slower)}."
        if undated := [name for name in self.undated_groups if name in fields]:
            yield f"These groups have no dates, so today's labels stand for the past too: {abridge(undated)}."
        yield from map(note_on_adding, self.added)
        if self.not_continued:
            yield f"The new days have no {abridge(self.not_continued)}."
        if self.missing:
            effects = {"volume": " With no volume, the only universe is ALL.", "sector": " Add groups with --groups."}
            yield f"The market has no {abridge(self.missing)}." + "".join(effects.get(x, "") for x in self.missing)

    def _on_rows(self) -> Iterator[str]:
        if self.duplicates:
            yield f"Dropped {self.duplicates:,} duplicate rows, of which {self.conflicts:,} had other values."
        if self.other_series:
            yield f"Dropped {self.other_series:,} rows of an exchange's other series, such as bonds and block deals."
        if self.skipped_lines:
            yield f"Skipped lines that are no data: {abridge((repr(line[:60]) for line in self.skipped_lines), 3)}."
        if self.day_later:
            yield "The times are midnights east of UTC, so each row counts for the day after the one written."
        if self.trades_at_weekends:
            yield f"The market trades every day. Annual figures still count {DAYS_A_YEAR} days, which understates them."
        if self.not_positive:
            counts = abridge(f"{count:,} of {name}" for name, count in self.not_positive.items())
            yield f"Values that cannot be zero or negative count as missing: {counts}."
        if self.gaps:
            yield f"Gaps, in days without a close: {abridge(f'{stock} {days:,}' for stock, days in self.gaps.items())}."
        if self.closures:
            yield f"No stock has a close for over {LONG_CLOSURE_DAYS} days: {abridge(self.closures)}."
        if self.stray_dates:
            yield f"Dropped dates on which few symbols trade, whose moves count next day: {abridge(self.stray_dates)}."
        if self.excluded:
            counts = abridge(f"{count:,} {_EXCLUDED[reason]}" for reason, count in self.excluded.items())
            yield f"A stock is in no universe on a day when its close could not be traded at. Rows: {counts}."
        if self.bad_bars:
            yield f"Opens and average prices outside the day's range count as missing: {self.bad_bars:,}."
        if self.not_yet_known:
            yield f"{self.not_yet_known:,} rows are dated before their figures were known. Those are left out."
        if self.undated_rows:
            yield f"Dropped {self.undated_rows:,} rows of slower data that do not say when they became known."
        if self.empty_files:
            yield f"No data in {abridge(self.empty_files)}."


def note_on_adding(name: str) -> str:
    """What a market says of a field that was added to it."""
    return f"The field {name} was added after the import. A run that began before that goes on without it."


def _count(items: list[Move], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _moves(moves: list[Move], limit: int) -> str:
    return abridge((f"{move.symbol}:{move.date} (x{move.ratio:g})" for move in moves), limit)


def abridge(items: Iterable[str], limit: int = 8) -> str:
    """The first items as a list in words, and how many more there are."""
    texts = list(items)
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")
