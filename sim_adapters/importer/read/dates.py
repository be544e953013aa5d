"""Dates as vendors write them, read as days since 1970.

The day is the one written, unless the times are midnights of one zone shown in another.
"""

import re
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.read.values import BLANKS, distinct
from sim_adapters.importer.report import ImportReport
from sim_adapters.market.contents import Array

NO_DATE = np.iinfo(np.int32).min
_TIME = r"(?:[T ]\s*\d{1,2}:\d{2}.*)?"
_NUMERIC = re.compile(rf"(\d{{1,4}})[-/.年](\d{{1,2}})[-/.月](\d{{1,4}})日?{_TIME}")
_COMPACT = re.compile(rf"((?:19|2[01])\d\d)(\d\d)(\d\d)(?:\.0)?{_TIME}")
_NAMED = re.compile(rf"(\d{{1,2}}[- ][A-Za-z]{{3,9}}\.?,?[- ]\d{{2,4}}|[A-Za-z]{{3,9}}\.? \d{{1,2}},? \d{{4}}){_TIME}")
_EPOCH = re.compile(r"\d{9,10}(\d{3}){0,3}")
_SERIAL, _SERIAL_OF_1970 = re.compile(r"([345]\d{4})(?:\.\d+)?"), 25569
"""A spreadsheet's dates from 1982 to 2064. Smaller numbers could be the day counts of R, SAS or Stata."""
_UTC = re.compile(r"\d{4}-\d\d-\d\d[T ](\d\d):(\d\d)[0:.]* ?(?:Z|UTC|\+00(?::?00)?)")
_WEST_OF_UTC = re.compile(r"\d{4}-\d\d-\d\d[T ](?!00:00)\d\d:\d\d[\d:.]*-\d\d:?\d\d")


def looks_like_date(text: str) -> bool:
    """Whether the text has the form of a written date. It need not be a valid one."""
    return any(form.fullmatch(text.strip()) for form in (_NUMERIC, _COMPACT, _NAMED))


def _day(year: str, month: str, day: str) -> int | None:
    century = 0 if len(year) > 2 else 1900 if int(year) >= 50 else 2000
    try:
        return int(np.datetime64(f"{int(year) + century:04}-{int(month):02}-{int(day):02}").astype(np.int64))
    except ValueError:
        return None


def _in_order(parts: tuple[str, ...], order: str) -> int | None:
    return _day(*(parts[order.index(letter)] for letter in "ymd"))


@lru_cache(maxsize=1 << 16)  # Files of one symbol each repeat the same dates.
def _plain_day(text: str) -> int | None:
    """The day that a text stands for, or None if it is no date or if its order of day and month is open."""
    if text.casefold() in BLANKS:
        return NO_DATE
    if match := _COMPACT.fullmatch(text) or _NUMERIC.fullmatch(text):
        return _day(*match.groups()) if len(match[1]) > 2 else None
    if match := _NAMED.fullmatch(text):
        moment = pd.to_datetime(match[1], dayfirst=True, format="mixed", errors="coerce")
        if pd.isna(moment):
            return None
        year = moment.year if re.search(r"\d{4}", match[1]) else moment.year % 100
        return _day(str(year), str(moment.month), str(moment.day))
    if match := _SERIAL.fullmatch(text):
        return int(match[1]) - _SERIAL_OF_1970
    if _EPOCH.fullmatch(text):
        return _epoch_seconds(text) // 86400
    return None


class DateReader:
    """Reads one file's dates. Its first rows settle whether the day or the month comes first."""

    def __init__(self, order: str | None, report: ImportReport) -> None:
        self._order, self._report = order, report

    def read(self, column: pa.Array) -> Array:
        """Each cell as days since 1970, or NO_DATE if it is blank."""
        days = self._as_written(column)
        if (late := _could_be_midnight_in_the_east(column)) is None:
            return days
        # Tokyo's Monday begins on Sunday in UTC, so a week of such rows runs from Sunday to Thursday.
        weekdays = np.bincount((days[late] + 3) % 7, minlength=7)
        if weekdays[4:6].any() or not (weekdays[6] or self._report.day_later):
            return days
        self._report.day_later = True
        return days + late

    def _as_written(self, column: pa.Array) -> Array:
        if pa.types.is_timestamp(column.type):
            utc = column.cast(pa.timestamp(column.type.unit))
            local = column.type.tz and not pc.all(pc.equal(pc.floor_temporal(utc, unit="day"), utc)).as_py()
            # Arrow looks zones up in the system's files, which Windows and small containers may lack.
            written = pa.array(column.to_pandas().dt.tz_localize(None)) if local else utc
            column = written.cast(pa.date32(), safe=False)
        if pa.types.is_date(column.type):
            days: Array = column.cast(pa.date32()).cast(pa.int32()).fill_null(NO_DATE).to_numpy()
            return days
        codes, texts = distinct(column)
        if all(_WEST_OF_UTC.fullmatch(text) for text in texts if text) and any(texts):
            moments = pd.to_datetime(texts, utc=True, format="ISO8601")
            if (moments.dropna() == moments.dropna().normalize()).all():
                return self._as_written(pa.array(moments))[codes]
        known = dict(zip(texts, map(_plain_day, texts), strict=True))
        unread = [text for text, day in known.items() if day is None]
        unordered = {t: m.groups() for t in unread if (m := _NUMERIC.fullmatch(t)) and len(m[1]) <= 2}
        if unordered and not self._order:
            self._order = _only_order(unordered)
        for text in unread:
            known[text] = _in_order(unordered[text], self._order or "") if text in unordered else None
            if known[text] is None:
                raise StopError(
                    f"{text!r} is not a date" + (f" in the order {self._order}" if text in unordered else "") + ". "
                    "Write dates like 2024-01-31, and remove totals and other rows that are not data."
                )
        return np.array([known[text] for text in texts], np.int32)[codes]


def _could_be_midnight_in_the_east(column: pa.Array) -> Array | None:
    """Which cells are times in UTC from 13:00 on, at a full or half hour. None if there are none."""
    if pa.types.is_timestamp(column.type):
        if column.type.tz not in {"UTC", "+00:00", "Etc/UTC"}:
            return None
        seconds = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).fill_null(0).to_numpy() % 86400
    elif any(_UTC.fullmatch(text) or _EPOCH.fullmatch(text) for text in distinct(column[:20])[1]):
        codes, texts = distinct(column)
        seconds = np.array([_seconds_in_utc(text) for text in texts])[codes]
    else:
        return None
    late = (seconds >= 13 * 3600) & (seconds % 1800 == 0)
    return late if late.any() else None


def _seconds_in_utc(text: str) -> int:
    if match := _UTC.fullmatch(text):
        return 3600 * int(match[1]) + 60 * int(match[2])
    return _epoch_seconds(text) % 86400 if _EPOCH.fullmatch(text) else 0


def _epoch_seconds(text: str) -> int:
    """From seconds, milliseconds, microseconds or nanoseconds since 1970."""
    return int(text[: len(text) - (len(text) - 8) // 3 * 3])


def _only_order(dates: dict[str, tuple[str, ...]]) -> str:
    faults = {order: sum(_in_order(p, order) is None for p in dates.values()) for order in ("dmy", "mdy", "ymd")}
    fitting = [order for order, count in faults.items() if not count]
    if len(fitting) > 1:
        raise UsageError(
            f"dates such as {next(iter(dates))!r} can be read in more than one order. "
            f"Say which with --date-order {' or '.join(fitting)}."
        )
    return min(faults, key=faults.__getitem__)
