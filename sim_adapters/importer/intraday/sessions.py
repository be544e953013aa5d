"""Reduces an import's intraday bars to daily rows, a few days at a time. A session's row comes from its own day."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
from sim_adapters.importer.intraday.formulas import STANDARD, Sessions, UnknownNameError, Value, read_formula
from sim_adapters.importer.intraday.hours import HALF_HOUR, Hours, find_hours, find_step, read_spans
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.bars import BARS_AT_ONCE, Bars
from sim_adapters.importer.read.columns import ColumnNames, identifier, require_field_name
from sim_adapters.importer.read.moments import DAY
from sim_adapters.importer.read.roles import FLAG_ROLES, INTRADAY, SESSION_PREFIX
from sim_adapters.importer.read.rows import Rows
from sim_adapters.importer.report import SessionReport
from sim_adapters.market.contents import Array, Indexes
from sim_adapters.market.derived import STANDARD_FIELDS

FIRST_DAYS = 20
"""The hours are read from this many days at the start, so that no later bar can change them."""
DRIFT, DRIFT_DAYS = 0.1, 15
"""The hours have moved if this much more of the trading lies outside them, on so many days in a row."""
_PRICES = ("open", "high", "low", "close", "vwap")
_DAILY = {
    "open": "first",
    "high": "max",
    "low": "min",
    **dict.fromkeys(("volume", "amount"), "sum"),
    **dict.fromkeys(("split", "dividend"), "first"),
    **dict.fromkeys(("close", "adj_close", "adj_factor", "cap", "sharesout", *sorted(FLAG_ROLES)), "last"),
}
"""How the bars' columns become daily ones, where no daily prices are given."""


def settle_sessions(options: ImportOptions, stored: Mapping[str, Any] | None) -> ImportOptions:
    """Check the options for bars before any file is read. Appended days take those `stored` with the market."""
    for zone in filter(None, (options.timezone, options.file_timezone)):
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError) as error:
            raise UsageError(f"There is no time zone {zone!r}. Name one like America/New_York or UTC.") from error
    if options.hours:
        read_spans(options.hours)
    for name, text in options.session_fields.items():
        require_field_name(name)
        read_formula(name, text)
        if stored and stored["fields"].get(name, STANDARD.get(name, (text,))[0]) != text:
            raise UsageError(f"The market's session field {name} has another formula. Give the new one a new name.")
    if not stored:
        return options
    return replace(
        options,
        timezone=options.timezone or stored["timezone"],
        file_timezone=options.file_timezone or stored["file_timezone"],
        session_fields={**stored["fields"], **options.session_fields},
    )


class SessionReducer:
    """Adds the sessions of `rows.bars` to `rows`.

    A field that scales with prices is added as a multiple of the session's last close, so that it can be put on the
    basis of the market's closes, whatever the bars were adjusted for.
    """

    def __init__(
        self, rows: Rows, names: ColumnNames, options: ImportOptions, stored: Mapping[str, Any] | None
    ) -> None:
        self._rows, self._names, self._options = rows, names, options
        if not {"close", "adj_close"} & set(rows.bars.names):
            raise UsageError("The intraday bars have no close. Name its column with --columns NAME=close.")
        first = self._first_days()
        weights = _weights(first)
        spans = read_spans(options.hours) if options.hours else None
        if stored and (step := find_step(first)) != stored["hours"]["step"]:
            raise UsageError(
                f"The new bars are {step} seconds long and the market's were {stored['hours']['step']}, so their "
                "fields would not mean the same. Export bars of the same length."
            )
        earlier = None if spans or options.stamped else stored
        self._hours = Hours(**earlier["hours"]) if earlier else find_hours(first, weights, spans, options.stamped)
        self._given = bool(spans or (stored and stored["given"]))
        self._usually_outside = weights[self._hours.ends[first.seconds] < 0].sum() / weights.sum()
        self._drifting: list[int] = []
        self._powers = {name: _power(name, first, options) for name in first.columns}
        self._report = names.report.sessions = SessionReport(str(self._hours), self._hours.step, self._hours.by_end)
        self.fields: dict[str, Field] = {}

    @property
    def record(self) -> dict[str, Any]:
        """What appended days need in order to go on as these did."""
        zones = {"timezone": self._options.timezone, "file_timezone": self._options.file_timezone}
        fields = dict(self._options.session_fields)
        return {"hours": asdict(self._hours), "given": self._given, "fields": fields, **zones}

    def reduce(self, *, priced: bool = False) -> None:
        """Add the session fields, and daily prices too unless the files have them or the market is `priced` already."""
        rows, daily = self._rows, set(self._rows.stocks_with_close)
        # A few other symbols with one row a day, such as an index, are not the bars' daily prices.
        self._report.beside_daily = priced or bool(daily & rows.bars.stocks) or 2 * len(daily) >= len(rows.bars.stocks)
        if self._report.beside_daily and not priced and daily.isdisjoint(rows.bars.stocks):
            ours, theirs = (rows.symbols.texts[min(stocks)] for stocks in (rows.bars.stocks, daily))
            raise UsageError(
                f"The intraday bars are of symbols such as {ours}, and the daily prices of others, such as {theirs}. "
                "Spell them alike."
            )
        if clash := {*self._options.session_fields, *STANDARD}.intersection(rows.series) - {"vwap"}:
            raise UsageError(f"{min(clash)} is both a column and a session field. Rename it with --columns.")
        for bars in rows.bars.by_days():
            self._add(self._in_order(bars))
        if not self._report.bars:
            raise UsageError(f"No bar lies within the hours {self._hours}. Check --hours and --timezone.")
        used = {*_PRICES, "volume", "amount", *(() if self._report.beside_daily else _DAILY)}
        for name in set(rows.bars.names) - used:
            self._names.report.left_out[self._names.headers.get(name, name)] = "only --session-field reads it"

    def _first_days(self) -> Bars:
        """The bars of the first days, which settle the hours. Of a large market only some stocks are taken."""
        days, counts = (each[:FIRST_DAYS] for each in self._rows.bars.count_by_day())
        every, parts = 1 + counts.sum() // (2 * BARS_AT_ONCE), []
        for day in days.tolist():
            bars = self._rows.bars.read(day, day)
            chosen = np.flatnonzero(np.bincount(bars.stocks))[::every]
            parts.append(bars.take(np.flatnonzero(np.isin(bars.stocks, chosen))))
        return self._in_order(Bars.join(parts, self._rows.bars.names), count=False)

    def _in_order(self, bars: Bars, *, count: bool = True) -> Bars:
        """By day, stock and time, each once, and only those with a close."""
        keys = (bars.days.astype(np.int64) * len(self._rows.symbols.texts) + bars.stocks) * (DAY + 1) + bars.seconds
        if not (keys[1:] > keys[:-1]).all():
            order = np.argsort(keys, kind="stable")
            bars, firsts = bars.take(order), _starts(keys[order])
            if len(firsts) < len(bars):
                self._names.report.duplicates += (len(bars) - len(firsts)) * count
                bars = self._merge(bars, firsts, count)
        columns = dict(bars.columns)
        if "close" not in columns:
            columns["close"] = columns.pop("adj_close")
        for name in columns.keys() & {*_PRICES, "volume", "amount"}:
            if (wrong := columns[name] <= 0 if name in _PRICES else columns[name] < 0).any():
                columns[name] = np.where(wrong, np.float32(np.nan), columns[name])
        bars, closed = replace(bars, columns=columns), ~np.isnan(columns["close"])
        return bars if closed.all() else bars.take(np.flatnonzero(closed))

    def _merge(self, bars: Bars, firsts: Indexes, count: bool) -> Bars:
        """One bar from the rows of each time, which may each give some of the columns."""
        merged, differing = bars.take(firsts), np.zeros(len(firsts), bool)
        groups = Sessions(firsts, len(bars), {name: Value(each, 0, True) for name, each in bars.columns.items()})
        for column in bars.columns.values():
            differing |= np.fmin.reduceat(column, firsts) < np.fmax.reduceat(column, firsts)
        if differing.any() and not self._options.duplicates:
            row = int(differing.argmax())
            moment = np.datetime64(int(merged.days[row]) * DAY + int(merged.seconds[row]), "s")
            raise UsageError(
                f"{self._rows.symbols.texts[merged.stocks[row]]} has two different bars for {moment}. Remove one, or "
                "choose with --duplicates first or last. If the rows are single trades, gather them into bars."
            )
        self._names.report.conflicts += int(np.count_nonzero(differing)) * count
        columns = _reduced(groups, dict.fromkeys(bars.columns, self._options.duplicates or "first"))
        return replace(merged, columns=columns)

    def _add(self, bars: Bars) -> None:
        if not len(bars):
            return
        bars, ends, closes = self._within_hours(bars)
        if not len(bars):
            return
        starts = _starts(bars.days, bars.stocks)
        sessions = self._sessions(bars, starts, ends, closes)
        last, columns = sessions.columns["close"].numbers[np.append(starts[1:], len(bars)) - 1], {}
        for name, (text, description) in self._formulas().items():
            with suppress(*() if name in self._options.session_fields else (UnknownNameError,)):
                value = sessions.evaluate(name, text)
                columns[SESSION_PREFIX + name] = (value.numbers / last**value.power).astype(np.float32)
                field = Field(name, "MATRIX", INTRADAY, description, price_power=int(value.power))
                self.fields[name] = STANDARD_FIELDS.get(name, field)
        if not self._report.beside_daily:
            columns |= _reduced(sessions, {name: _DAILY[name] for name in _DAILY if name in sessions.columns})
        self._report.bars += len(bars)
        self._report.sessions += len(starts)
        self._rows.add_numbered(bars.days[starts], bars.stocks[starts], columns)

    def _formulas(self) -> dict[str, tuple[str, str]]:
        """Bars of over half an hour cannot tell what happened in one."""
        standard = {name: each for name, each in STANDARD.items() if "30" not in name or self._hours.step <= HALF_HOUR}
        declared = self._options.session_fields
        return standard | {name: (text, f"Over the day's bars: {text}") for name, text in declared.items()}

    def _within_hours(self, bars: Bars) -> tuple[Bars, Array, Array]:
        """The bars that count, and for each the seconds of trading up to its end and up to its day's close."""
        hours, firsts, weights = self._hours, _starts(bars.days), _weights(bars)
        days, places = bars.days[firsts], np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(bars)))
        ends = hours.ends.take(bars.seconds)
        kept = ends >= 0
        self._watch_drift(days, np.add.reduceat(weights * ~kept, firsts) / np.add.reduceat(weights, firsts))
        closes = hours.find_closes(places, ends, weights * kept)
        self._report.early_closes += days[closes < hours.length].astype("datetime64[D]").astype(str).tolist()
        closes = closes.take(places)
        kept &= ends <= closes + hours.step * (hours.auctions and not hours.by_end)
        self._report.off_hours += len(bars) - int(np.count_nonzero(kept))
        ends = np.minimum(ends, closes)
        return (bars, ends, closes) if kept.all() else (bars.take(np.flatnonzero(kept)), ends[kept], closes[kept])

    def _watch_drift(self, days: Array, outside: Array) -> None:
        for day, share in zip(days.tolist(), outside.tolist(), strict=True):
            self._drifting = [*self._drifting, day] if share > self._usually_outside + DRIFT else []
            if len(self._drifting) == DRIFT_DAYS and not self._given:
                since = np.datetime64(self._drifting[0], "D")
                raise UsageError(
                    f"The first days trade in the hours {self._hours}, and from {since} on "
                    "much trading lies outside them. If the times are not the exchange's, name both zones, as in "
                    "--file-timezone UTC --timezone America/New_York. If its hours changed, give the widest as --hours."
                )

    def _sessions(self, bars: Bars, starts: Indexes, ends: Array, closes: Array) -> Sessions:
        """The bars with all that a formula can name. A price that is missing is the bar's close."""
        numbers = {name: column.astype(np.float64) for name, column in bars.columns.items()}
        close = numbers["close"]
        for name in ("open", "high", "low", "vwap"):
            given = numbers.get(name)
            if given is None or np.isnan(given).any():
                usual = (numbers["high"] + numbers["low"] + close) / 3 if name == "vwap" else close
                numbers[name] = usual if given is None else np.where(np.isnan(given), usual, given)
        returns = close / np.roll(close, 1) - 1
        returns[starts] = np.nan
        numbers |= {"returns": returns, "minute": ends / 60, "minutes_left": (closes - ends) / 60}
        powers = self._powers | dict.fromkeys(_PRICES, 1)
        return Sessions(starts, len(bars), {name: Value(x, powers.get(name, 0), True) for name, x in numbers.items()})


def _reduced(sessions: Sessions, functions: Mapping[str, str]) -> dict[str, Array]:
    values = {name: sessions.evaluate(name, f"{function}({name})") for name, function in functions.items()}
    return {name: value.numbers.astype(np.float32) for name, value in values.items()}


def _starts(*keys: Array) -> Indexes:
    """Where any of the keys changes."""
    return np.append(0, np.flatnonzero(np.logical_or.reduce([key[1:] != key[:-1] for key in keys])) + 1)


def _weights(bars: Bars) -> Array:
    """Each bar's share of its stock's volume that day, or of its bars if it has none, so that stocks weigh alike."""
    starts = _starts(bars.days, bars.stocks)
    sizes = np.diff(starts, append=len(bars))
    volume = np.fmax(bars.columns.get("volume", np.zeros(len(bars))), 0) + np.float64(1e-9)
    weights: Array = volume / np.repeat(np.add.reduceat(volume, starts), sizes)
    return weights


def _power(name: str, bars: Bars, options: ImportOptions) -> int:
    """How a split scales a column. One that stays near the close, such as a bid, is a price."""
    if name in {"volume", "amount"}:
        return -(name == "volume")
    near = np.abs(bars.columns[name] / bars.columns["close"] - 1) < 0.05
    named = name in map(identifier, options.per_share)
    return int(named or 2 * np.count_nonzero(near) > np.count_nonzero(bars.columns[name] > 0))
