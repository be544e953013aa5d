"""One continuous series of closes for each stock, and the scale that puts other prices on the same basis."""

from collections.abc import Mapping, Sequence

import numpy as np

from sim_adapters.errors import UsageError
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.read.rows import Series
from sim_adapters.importer.report import ImportReport, Move
from sim_adapters.market.contents import Array, Panel

SPLICE_RATIO = 10 * (1 - 1e-6)
"""Tenfold, less the rounding of float32."""
BREAK_RATIO = 2.0


def blank_nonpositive(panel: Panel, name: str, report: ImportReport) -> Panel:
    """Make impossible values missing. Vendors write zero for no price, and only a volume can really be zero."""
    bad = panel < 0 if name in {"volume", "amount"} else panel <= 0
    if count := int(np.count_nonzero(bad)):
        report.not_positive[name] = count
        panel[bad] = np.nan
    return panel


def adjust_closes(grid: Grid, series: Mapping[str, Series], report: ImportReport) -> tuple[Panel, Panel]:
    """The closes as the vendor adjusts them, and the factor from closes as given."""

    def read(name: str) -> Panel:
        return blank_nonpositive(grid.panel(name), name, report)

    close = read("close" if "close" in series else "adj_close")
    if "close" in series and "adj_close" in series:
        report.adjusted_by, factor = "adj_close", read("adj_close")
        for row in range(len(close)):
            given = close[row].copy()
            np.copyto(close[row], factor[row], where=~np.isnan(factor[row]))
            factor[row] /= given
            # Only a close that has no adjusted one still awaits its factor, and a minus marks it until then.
            np.negative(close[row], out=close[row], where=np.isnan(factor[row]) & (close[row] == given))
    elif name := next((name for name in ("adj_factor", "cfacpr") if name in series), None):
        report.adjusted_by, factor = name, read(name)
        if name == "cfacpr":
            np.reciprocal(factor, out=factor)
        np.negative(close, out=close)
    elif "pre_close" in series and ((factor := _implied_factors(grid.days, close, read("pre_close"))) != 1).any():
        report.adjusted_by = "pre_close"
        return close * factor, factor
    else:
        return close, np.broadcast_to(np.float32(1), close.shape)
    # Where closes come before any factor, factors count from the first, so that it changes nothing before its day.
    held, unit, waiting = np.ones_like(close[0]), np.full_like(close[0], np.nan), np.zeros(close.shape[1], bool)
    for row in range(len(close)):
        given = ~np.isnan(factor[row])
        np.copyto(unit, np.where(waiting, factor[row], 1), where=given & np.isnan(unit))
        waiting |= close[row] < 0
        np.divide(factor[row], unit, out=held, where=given)
        factor[row] = held
        np.divide(close[row], unit, out=close[row], where=(close[row] > 0) & (unit > 0))
        np.multiply(close[row], -held, out=close[row], where=close[row] < 0)
    return close, factor


def _implied_factors(days: Array, close: Panel, previous: Panel) -> Panel:
    """Chinese exchanges quote the previous close net of that day's split or dividend. `previous` is used up.

    A difference counts only while differences are rare, since a sample of days differs on nearly all of them.
    """
    last, held = np.full_like(close[0], np.nan), np.ones(close.shape[1])
    credit = np.zeros(close.shape[1], np.int64)
    for row, gap in enumerate(np.diff(days, prepend=days[0])):
        ratio = np.where(np.isnan(close[row]), np.nan, last / previous[row])
        differs = np.abs(ratio - 1) > 1e-3
        np.multiply(held, ratio, out=held, where=differs & (credit >= (0 if gap <= 4 else 5)))
        credit += np.where(differs, -4, ~np.isnan(ratio))
        np.copyto(last, close[row], where=~np.isnan(close[row]))
        previous[row] = held
    return previous


def first_values(panel: Panel) -> Panel:
    """Each column's first value, or NaN."""
    found = np.full(panel.shape[1], np.nan, np.float32)
    for row in panel[::-1]:
        np.copyto(found, row, where=~np.isnan(row))
    return found


def splice(
    grid: Grid, close: Panel, scale: Panel, link: Array, options: ImportOptions, report: ImportReport
) -> list[tuple[int, int]]:
    """Remove each tenfold move by rescaling the stock's later closes in place, and return the cells of those moves.

    Earlier closes stay as they are, so they say nothing of a later break. `link` holds each stock's scale at the
    first new day, and is left at that of the last.
    """
    keep_all = "all" in options.keep_break
    kept = _cells(grid, [move for move in options.keep_break if move != "all"], "--keep-break")
    forced = _cells(grid, options.splice, "--splice")
    forced_rows = {row for row, _ in forced}
    last, spliced, seen = first_values(close[: grid.old_days][::-1]).astype(np.float64), [], set()
    for row in range(grid.old_days, len(close)):
        ratio = close[row] * link / last
        odd = (ratio > BREAK_RATIO) | (ratio < 1 / BREAK_RATIO)
        if row in forced_rows:
            odd[[column for day, column in forced if day == row and not np.isnan(ratio[column])]] = True
        for column in np.flatnonzero(odd).tolist():
            move = Move(grid.symbols[column], str(grid.dates[row]), float(f"{ratio[column]:.4g}"))
            tenfold = max(ratio[column], 1 / ratio[column]) >= SPLICE_RATIO
            seen.add((row, column))
            if (row, column) in forced or (tenfold and not keep_all and (row, column) not in kept):
                link[column] /= ratio[column]
                spliced.append((row, column))
                report.spliced.append(move)
            else:
                report.breaks.append(move)
        close[row] *= link
        scale[row] *= link
        np.copyto(last, close[row], where=~np.isnan(close[row]))
    if missed := [move for cell, move in (kept | forced).items() if cell not in seen]:
        raise UsageError(f"There is no such move to keep or splice: {missed[0]}. `data info --json` lists the moves.")
    return spliced


def _cells(grid: Grid, moves: Sequence[str], option: str) -> dict[tuple[int, int], str]:
    rows = {day: row for row, day in enumerate(grid.dates.astype(str))} if moves else {}
    cells = {}
    for move in moves:
        symbol, _, day = move.rpartition(":")
        if day not in rows or grid.column_of(symbol) < 0:
            raise UsageError(
                f"{option} takes a stock and a trading day of the market, like ABC:2020-11-20, not {move!r}."
            )
        cells[rows[day], grid.column_of(symbol)] = move
    return cells


def link_to_base(grid: Grid, close: Panel, same_basis: bool, report: ImportReport) -> Array:
    """The scale that joins new closes to stored ones on each stock's last shared day.

    Vendors rescale all history after a split or a dividend, and the shared day cancels that. The stored closes then
    take the place of the new ones on the stored days.
    """
    assert grid.base is not None
    stored, columns, record = grid.base.matrix("close"), grid.old_columns, grid.base.contents.record
    newest = np.full(len(columns), np.nan)
    revised = np.zeros(len(columns), bool)
    for row in reversed(range(grid.old_days)):
        ratio = stored[row] / close[row, columns].astype(np.float64)
        np.copyto(newest, ratio, where=np.isnan(newest))
        revised |= np.abs(ratio / newest - 1) > 0.01
        close[row] = np.nan
        close[row, columns] = stored[row]
    link = np.ones(grid.shape[1])
    link[columns] = np.where(np.isnan(newest), record["link"], newest)
    ever_spliced = {move["symbol"] for move in record["findings"]["spliced"]}
    report.revised = sorted({grid.base.symbols[stock] for stock in np.flatnonzero(revised)} - ever_spliced)
    if report.adjusted_by != "pre_close":
        report.readjusted = int(np.count_nonzero(np.abs(link[columns] / record["link"] - 1) > 1e-4))
    if np.isnan(newest).all() and not same_basis and (grid.base.back_adjusted or report.adjusted_by):
        raise UsageError(
            f"The new data shares no day with the market, which ends on {grid.base.dates[-1]}, so a split or dividend "
            "that the vendor has adjusted for since would read as a return. Include that day, or pass --same-basis."
        )
    return link
