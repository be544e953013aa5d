"""Adds fields, such as a model's scores, to a finished market. They pass the same screen as in an import."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sim_adapters.catalogue import Field
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.build.fields import FieldBuilder
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.build.writer import Add
from sim_adapters.importer.destination import locked
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.columns import ColumnNames, require_field_name
from sim_adapters.importer.read.dates import NO_DATE
from sim_adapters.importer.read.roles import FLAG_ROLES, PRICE_ROLES, SESSION_PREFIX
from sim_adapters.importer.read.rows import Rows
from sim_adapters.importer.read.sources import Source
from sim_adapters.importer.read.tables import name_and_format
from sim_adapters.importer.report import ImportReport, abridge
from sim_adapters.importer.run import list_sources, read_rows
from sim_adapters.market import Market, store
from sim_adapters.market.contents import Array, Contents, Panel

SCORE_DAYS = 35
"""A column that comes anew at least this often, for all stocks together, is a score and no report."""
_BY_FIELD = ("set_aside", "allowed", "cut", "lent_labels", "carried", "undated_groups", "added")
"""The findings that appended days go on from, each a list of fields or a mapping by field."""


def add_to_store(folder: Path, sources: Sequence[Source], name: str | None, options: ImportOptions) -> Market:
    """Add the sources' columns to the market in a folder, and open it. If that fails, the market stays as it was."""
    if not store.is_store(folder):
        raise UsageError(f"{folder} is not an imported market's folder. Make one with `data import`.")
    with locked(folder):
        market = Market(store.read_store(folder))
        with store.writing(folder) as writer:
            contents, new = _add(market, sources, name, options, folder, writer.add)
            writer.copy_earlier(new)
            writer.commit(contents)
        market = Market(store.read_store(folder))
    market.source = folder.resolve()
    return market


def add_in_memory(market: Market, sources: Sequence[Source], name: str | None, options: ImportOptions) -> Market:
    """A new market that has the sources' columns too."""
    arrays: dict[str, Array] = {}
    contents = _add(Market(market.contents), sources, name, options, None, arrays.__setitem__)[0]
    load = market.contents.load
    return market.with_contents(replace(contents, load=lambda key: arrays[key] if key in arrays else load(key)))


def _add(
    market: Market, sources: Sequence[Source], name: str | None, options: ImportOptions, scratch: Path | None, add: Add
) -> tuple[Contents, list[str]]:
    """The contents of the wider market, and the fields whose arrays went to `add`."""
    report, before = ImportReport(), market.contents
    names = ColumnNames(_usual_columns(sources, name) | dict(options.columns), report)
    with tempfile.TemporaryFile(dir=scratch) as file:
        rows = Rows(file)
        sessions, record = read_rows(sources, rows, names, options, market, priced=True)
        if unused := [header for header in names.unused() if header in options.columns]:
            raise UsageError(f"--columns names {unused[0]!r}, and no column or wide file is called that.")
        symbols = list(rows.symbols.texts)
        grid = Grid(rows, None, options.duplicates, onto=market)
        strangers = [symbol for symbol in symbols if grid.column_of(symbol) < 0]
        if len(strangers) == len(symbols):
            raise StopError(
                f"The data has symbols such as {abridge(symbols, 3)}, and the market {market.name} has none of them: "
                f"its own are such as {', '.join(market.symbols[:3])}. Spell them alike."
            )
        _choose_columns(rows, names, name)
        # Bars give the standard fields whether or not they were asked for, so those that the market has stay.
        spared = before.fields.keys() - options.session_fields.keys() - set(market.added if options.replace else ())
        sessions = {key: field for key, field in sessions.items() if key not in spared}
        for key in before.fields.keys() & {*rows.series, *sessions}:
            if key not in market.added:
                raise UsageError(f"The market was imported with a field {key}. Give the new one another --name.")
            if not options.replace:
                raise UsageError(f"The market has a field {key} already. Give another --name, or pass --replace.")
        builder = _AddedFields(rows, grid, names, options, report)
        with threadpool_limits(1, "blas"):
            fields = builder.build(market, sessions, add)
    if not fields:
        raise UsageError(" ".join(["No field was added.", *(report.notes(()) or ["The data holds no new column."])]))

    report.added, report.undated_rows = list(fields), rows.undated
    report.duplicates += grid.duplicates
    report.conflicts += len(grid.conflicts)
    notes = [*report.notes(fields), *[f"Not in the market, and left out: {abridge(strangers)}."] * bool(strangers)]
    earlier = before.record.get("added_notes", {})
    outdated = {note for key in fields for note in earlier.get(key, ())}
    record["added_notes"] = {**earlier, **dict.fromkeys(fields, notes)}
    outdated -= {note for each in record["added_notes"].values() for note in each}
    report.set_aside = {key: reason for key, reason in report.set_aside.items() if key not in before.fields}
    findings, found = dict(before.record.get("findings", {})), asdict(report)
    for key in _BY_FIELD:
        findings[key] = _merged(findings.get(key, ()), found[key], fields)
    for key in ("labels", "bases"):
        record[key] = _merged(before.record.get(key, ()), builder.record[key], fields)
    record |= {"findings": findings, "sources": list_sources(market, sources)}
    notes = [note for note in dict.fromkeys([*before.notes, *notes]) if note not in outdated]
    wider = replace(before, fields={**before.fields, **fields}, notes=tuple(notes), record={**before.record, **record})
    return wider, list(fields)


def _merged(earlier: Any, later: list[str] | dict[str, Any], fields: Mapping[str, Field]) -> list[str] | dict[str, Any]:
    """What was found of the other fields before, and what is found now."""
    if isinstance(later, dict):
        return {key: value for key, value in dict(earlier).items() if key not in fields} | later
    return [key for key in earlier if key not in fields] + later


def _usual_columns(sources: Sequence[Source], name: str | None) -> dict[str, str]:
    """A wide table takes its field's name from the file's, and an import sets a column called `factor` aside."""
    if name is None:
        return {}
    require_field_name(name)
    stems = [name_and_format(source)[0] if isinstance(source, Path) else "dataframe" for source in sources]
    return dict.fromkeys([*stems, "factor", name], name)


def _choose_columns(rows: Rows, names: ColumnNames, name: str | None) -> None:
    """Leave in `rows` the columns that are to become fields: all but prices, or the one that is to have the name."""
    for key in rows.series.keys() & (PRICE_ROLES | FLAG_ROLES):
        names.report.left_out[names.headers.get(key, key)] = "prices and members come only from an import"
        del rows.series[key]
    columns = [key for key in rows.series if not key.startswith(SESSION_PREFIX)]
    if not rows.series or (name and not columns):
        raise UsageError(
            "The data holds only prices or bars. If it has a column for each symbol, say what they hold with --name. "
            "Fields from bars are named by --session-field."
        )
    if name:
        if name not in columns and len(columns) > 1:
            headers = abridge(names.headers[key] for key in columns)
            raise UsageError(f"The data has the columns {headers}. Choose one with --columns NAME={name}.")
        chosen = name if name in columns else columns[0]
        names.headers[name], rows.series = names.headers[chosen], {name: rows.series[chosen]}


class _AddedFields(FieldBuilder):
    """Builds fields on a market whose closes are finished, and whose adjustments are no longer known."""

    def build(self, market: Market, sessions: Mapping[str, Field], add: Add) -> dict[str, Field]:
        close, ones = market.matrix("close"), np.broadcast_to(np.float32(1), market.shape)
        findings = market.contents.record.get("findings", {})
        self._adjusted = bool(findings.get("adjusted_by") or findings.get("spliced"))
        self._begin(close, market.matrix("returns"), ones, ones, market.holdout_start, add)
        self._sessions(sessions, close)
        return self._others()

    def _matrix(self, name: str) -> None:
        reason = "it is a price or a figure per share, and only an import can adjust it as the market's prices were"
        panel = self._figures(name)
        if panel is not None and (
            not (self._adjusted and self._field(name).price_power) or self._writer.keeps(name, reason)
        ):
            self._writer.emit(self._field(name), panel)

    def _hold(self, name: str, panel: Panel, dated: Array) -> None:
        """A score holds only until the table's next date, and not past its last: a stale one is no forecast."""
        stocks, rows = np.nonzero((dated != NO_DATE).T)
        scored, same = (dated != NO_DATE).any(axis=1), np.diff(stocks) == 0
        days, dates = (np.diff(counts[rows])[same] for counts in (self._grid.days, np.cumsum(scored)))
        if not same.any() or np.median(days) > SCORE_DAYS or np.median(dates) > 1:
            super()._hold(name, panel, dated)
            return
        for row in range(rows.min() + 1, rows.max()):
            if not scored[row]:
                panel[row] = panel[row - 1]
