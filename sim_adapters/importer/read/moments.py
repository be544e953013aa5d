"""Recognises intraday rows, and reads their times as seconds since 1970 on the exchange's clock."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.dates import NO_DATE, DateReader
from sim_adapters.importer.read.values import distinct, encode
from sim_adapters.importer.report import ImportReport
from sim_adapters.market.contents import Array

DAY = 86400
GLANCE = 2000
NO_MOMENT = np.iinfo(np.int64).min
_HAS_TIME = re.compile(r"\d:\d\d|\d{9}|\d[ T]\d{4,6}$|^\d{5}\.\d*[1-9]")
_WRITTEN = (
    r"(?i)^(?P<date>.*?)[T ,]*(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]m)?"
    r" ?(?:(?P<utc>Z|UTC|GMT)?(?:(?P<east>[-+]\d\d):?(?P<part>\d\d)?)?|[A-Za-z_/]+)$"
)
_PACKED = (
    (r"^((?:19|20)\d{6})(\d\d)(\d\d)(?:(\d\d)(?:000)?)?$", r"\1 \2:\3:\4"),
    (r"^(\d{8}[ T]+)?(\d{1,2})(\d\d)(\d\d)$", r"\1\2:\3:\4"),
    (r"^(\d{8}[ T]+)?(\d{1,2})(\d\d)$", r"\1\2:\3"),
    (r":$", ""),
)
"""Times without colons, as in 20240304093500000, 093500 and 935."""


class MomentReader:
    """Reads one table's times. `stamps` are its columns of dates and times: one that has both, or one of each."""

    def __init__(self, options: ImportOptions) -> None:
        self._options, self._dates = options, DateReader(options.date_order, ImportReport())

    def are_intraday(self, stamps: Sequence[pa.Array], stocks: Array) -> bool:
        """Whether a stock has several times a day, as a rule. A last quote beside the day's bar is only a duplicate."""
        if not stamps or (len(stamps) == 1 and not _may_have_times(stamps[0])):
            return False
        if len(stocks) > GLANCE and self.are_intraday([stamp[:GLANCE] for stamp in stamps], stocks[:GLANCE]):
            return True
        try:
            moments = self._as_written(stamps)[0]
        except StopError:
            # A daily table can have a second column, such as `time`, that holds anything.
            if len(stamps) > 1 and not pd.DataFrame({0: stocks, 1: distinct(stamps[0])[0]}).duplicated().any():
                return False
            raise
        rows = pd.DataFrame({"stock": stocks, "day": moments // DAY, "moment": moments})[moments != NO_MOMENT]
        return bool(len(rows.drop_duplicates()) > 1.5 * len(rows[["stock", "day"]].drop_duplicates()))

    def read(self, stamps: Sequence[pa.Array]) -> Array:
        """Each row's time on the exchange's clock, or NO_MOMENT if it is blank."""
        moments, offsets = self._as_written(stamps)
        known, zone, written_in = moments != NO_MOMENT, self._options.timezone, self._options.file_timezone
        zoned = known & ~np.isnan(offsets)
        if not zone:
            if written_in or (zoned.any() and not offsets[zoned].any()):
                raise UsageError(
                    f"the bars' times are in {written_in or 'UTC'}, and sessions go by the exchange's clock. Name its "
                    "zone, such as --timezone America/New_York, Asia/Shanghai or UTC."
                )
            return moments
        if written_in and (plain := known & ~zoned).any():
            there = _index(moments[plain]).tz_localize(written_in, ambiguous=False, nonexistent="shift_forward")
            offsets[plain], zoned = moments[plain] - _seconds(there), known
        utc = _index(moments[zoned] - offsets[zoned].astype(np.int64)).tz_localize("UTC")
        moments[zoned] = _seconds(utc.tz_convert(zone).tz_localize(None))
        return moments

    def _as_written(self, stamps: Sequence[pa.Array]) -> tuple[Array, Array]:
        """The times, and how many seconds each is ahead of UTC, or NaN if it does not say."""
        parts = [self._parts(stamp) for stamp in [each for each in stamps if not _names_days(each)] or stamps]
        timed = max(parts, key=lambda part: (part[1] > 0).any())
        days = next((part[0] for part in (timed, *parts) if (part[0] != NO_DATE).any()), timed[0])
        return np.where(days == NO_DATE, NO_MOMENT, days.astype(np.int64) * DAY + timed[1]), timed[2]

    def _parts(self, column: pa.Array) -> tuple[Array, Array, Array]:
        """Each cell's day or NO_DATE, its second of the day, and its offset from UTC."""
        if pa.types.is_timestamp(column.type):
            index = pd.DatetimeIndex(column.to_pandas())
            moments = _seconds(index.tz_localize(None))
            offsets = (moments - _seconds(index)).astype(float) if index.tz else np.full(len(index), np.nan)
            return np.where(index.isna(), NO_DATE, moments // DAY), np.where(index.isna(), 0, moments % DAY), offsets
        if pa.types.is_duration(column.type):
            column = column.cast(pa.duration("s"), safe=False).cast(pa.int64()).cast(pa.int32()).cast(pa.time32("s"))
        codes, texts = encode(column)
        days, seconds, offsets = self._parts_of_texts(texts)
        return days[codes], seconds[codes], offsets[codes]

    def _parts_of_texts(self, texts: pa.Array) -> tuple[Array, Array, Array]:
        if _all_match(texts, r"^(\d{9,10}(\d{3}){0,3})?$") and not _all_match(texts, r"^((19|20)\d{10})?$"):
            counts = _numbers(texts, pa.int64())
            moments = counts // 1000 ** np.searchsorted([10**11, 10**14, 10**17], counts)
            return np.where(counts > 0, moments // DAY, NO_DATE), moments % DAY, np.zeros(len(texts))
        if _all_match(texts, r"^([345]\d{4}(\.\d+)?)?$"):  # A spreadsheet's days, with the time as their fraction.
            seconds = np.rint(_numbers(texts, pa.float64()) % 1 * DAY).astype(np.int64)
            return self._dates.read(texts), seconds, np.full(len(texts), np.nan)
        if not pc.any(pc.match_substring(texts, ":")).as_py():
            # A time of six digits loses its leading zeros when it is saved as a number.
            if _all_match(texts, r"^\d{0,6}$") and not _all_match(texts, r"^\d{0,4}$"):
                texts = pc.if_else(pc.equal(texts, ""), "", pc.utf8_lpad(texts, 6, "0"))
            for form, plain in _PACKED:
                texts = pc.replace_substring_regex(texts, form, plain)
        date, hour, minute, second, half, utc, east, part = pc.extract_regex(texts, _WRITTEN).flatten()
        hours, minutes, seconds, ahead = (_numbers(each, pa.int64()) for each in (hour, minute, second, part))
        if (wrong := (hours > 24) | (minutes > 59) | (seconds > 59)).any():
            raise StopError(f"{texts[int(wrong.argmax())].as_py()!r} has no valid time. Write times like 09:35:00.")
        hours = np.where(_matches(half, "."), hours % 12 + 12 * _matches(half, "[pP]"), hours)
        offsets = 3600 * _numbers(east, pa.float64()) + np.where(_matches(east, "-"), -60, 60) * ahead
        offsets = np.where(_matches(utc, ".") | _matches(east, "."), offsets, np.nan)
        return self._dates.read(pc.coalesce(date, texts)), 3600 * hours + 60 * minutes + seconds, offsets


def _may_have_times(column: pa.Array) -> bool:
    """A quick look, which spares daily files the reading of times."""
    if pa.types.is_timestamp(column.type):
        plain = column.cast(pa.timestamp(column.type.unit))
        return bool(pc.any(pc.not_equal(plain, pc.floor_temporal(plain, unit="day"))).as_py())
    return any(_HAS_TIME.search(text) for text in column.drop_null()[:20].cast(pa.string()).to_pylist())


def _names_days(column: pa.Array) -> bool:
    """Whether the column holds days of the week or of the month, which say no more than the date beside them."""
    return len(column) > 0 and _all_match(column[:200].cast(pa.string()).fill_null(""), r"^\D*\d{0,2}$")


def _index(moments: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(moments.astype("datetime64[s]"))


def _seconds(index: pd.DatetimeIndex) -> Array:
    return np.asarray(index.tz_convert(None) if index.tz else index).astype("datetime64[s]").astype(np.int64)


def _matches(texts: pa.Array, pattern: str) -> Array:
    found: Array = pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)
    return found


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(_matches(texts[:3], pattern).all() and _matches(texts, pattern).all())


def _numbers(texts: pa.Array, kind: pa.DataType) -> Array:
    """A blank is 0."""
    numbers: Array = pc.if_else(pc.equal(texts, ""), None, texts).cast(kind).fill_null(0).to_numpy()
    return numbers
