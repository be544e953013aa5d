"""Makes each stock's closes one continuous series: across false moves, appended days and a delisting."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sim_adapters.errors import UsageError
from sim_adapters.importer.build import splits
from sim_adapters.importer.build.actions import Adjusted
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.report import ImportReport
from sim_adapters.market.contents import Array, Indexes, Panel
from sim_adapters.market.derived import daily_returns, last_rows

SPLICE_RATIO = 10 * (1 - 1e-6)
"""Tenfold, less the rounding of float32."""
BREAK_RATIO = 1.75
"""Larger moves are listed. That takes in a 2-for-1 split on a day when the stock also rises."""
FALSE_STEP = 1.45
"""An adjustment this large must show in the close as given."""
LEAST_LEFT = 1e-4
"""What remains of a total loss, since a close must be above zero."""


@dataclass
class Splices:
    """The rows and columns at which later prices were rescaled."""

    unknown: list[tuple[int, int]] = field(default_factory=list)
    """The day's true return is not known."""
    units: list[tuple[int, int, float]] = field(default_factory=list)
    """Only the price's unit changed, by this factor, so volumes must not follow."""


def splice(
    grid: Grid,
    adjusted: Adjusted,
    scale: Panel,
    link: Array,
    unlinked: Indexes,
    options: ImportOptions,
    report: ImportReport,
) -> Splices:
    """Remove each false move by rescaling the stock's later closes, and their `scale`, in place.

    Earlier closes stay as they are, so they say nothing of a later break. `link` holds each stock's scale at the first
    new day, and is left at that of the last. The first new move of an `unlinked` stock is not known to be true.
    """
    close, new = adjusted.close, slice(grid.old_days, None)
    close[new] *= link
    scale[new] *= link
    kept = _cells(grid, [move for move in options.keep_break if move != "all"], "--keep-break")
    forced = _cells(grid, options.splice, "--splice")
    firsts = {(grid.old_days + int((close[new, column] > 0).argmax()), column) for column in unlinked.tolist()}
    ratios = daily_returns(close)
    large = (ratios > splits.SMALLEST_MOVE - 1) | (ratios < 1 / splits.SMALLEST_MOVE - 1)
    for cell in (*forced, *firsts):
        large[cell] = not np.isnan(ratios[cell])
    large[: grid.old_days] = False
    del ratios
    rows, columns = np.nonzero(large)
    before = np.array([last_rows(close[:row, column] > 0) for row, column in zip(rows, columns, strict=True)], int)
    moves = close[rows, columns].astype(float) / close[before, columns]
    steps = adjusted.factor[rows, columns].astype(float) / adjusted.factor[before, columns]
    evidence = splits.gather(grid, close, scale, (rows, columns), moves)
    slips, found = splits.find_unit_slips(evidence), splits.find_splits(evidence)
    borne_out = splits.find_traded_moves(evidence)

    done, seen = Splices(), set()
    for row, column, move, step, slip, split, traded in zip(
        rows.tolist(), columns.tolist(), moves, steps, slips, found, borne_out, strict=True
    ):
        cell, size, false_by = (row, column), max(move, 1 / move), None
        real = cell in kept or "all" in options.keep_break or (adjusted.vouched is not None and adjusted.vouched[cell])
        mostly_step = abs(np.log(step)) > max(np.log(FALSE_STEP), 4 * abs(np.log(move / step)))
        seen.add(cell)
        if cell in forced or (cell in firsts and cell not in kept):
            false_by = move
            done.unknown.append(cell)
            (report.spliced if cell in forced else report.unlinked).append(grid.move(*cell, move))
        elif not real and mostly_step and not np.isclose(move, step, 1e-5):
            false_by = step
            report.false_steps.append(grid.move(*cell, step))
        elif not real and slip > 0:
            false_by = slip
            done.units.append((*cell, slip))
            report.unit_slips.append(grid.move(*cell, move))
        elif not real and split > 0:
            false_by = 1 / split
            report.spliced.append(grid.move(*cell, move, float(split)))
        elif not real and not traded and size >= SPLICE_RATIO:
            false_by = move
            done.unknown.append(cell)
            report.spliced.append(grid.move(*cell, move))
        elif size > BREAK_RATIO:
            report.breaks.append(grid.move(*cell, move))
        if false_by:
            close[row:, column] /= np.float64(false_by)
            scale[row:, column] /= np.float64(false_by)
            link[column] /= false_by
    if missed := [move for cell, move in (kept | forced).items() if cell not in seen]:
        raise UsageError(f"There is no such move to keep or splice: {missed[0]}. `data info` lists them with --json.")
    return done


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


def link_to_base(
    grid: Grid, close: Panel, same_basis: bool, chained: bool, report: ImportReport
) -> tuple[Array, Indexes]:
    """The scale that joins new closes to stored ones on each stock's last shared day, and the stocks that lack one.

    Vendors rescale all history after a split or a dividend, and the shared day cancels that. The stored closes then
    take the place of the new ones on the stored days. A `chained` factor starts anew in each import, so a change of
    scale is no news then.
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
    ever_spliced = {it.symbol for it in (*report.spliced, *report.false_steps, *report.unit_slips, *report.unlinked)}
    report.revised = sorted({grid.base.symbols[stock] for stock in np.flatnonzero(revised)} - ever_spliced)
    if not chained:
        report.readjusted = int(np.count_nonzero(np.abs(link[columns] / record["link"] - 1) > 1e-4))
    doubtful = not same_basis and bool(grid.base.back_adjusted or report.adjusted_by)
    if doubtful and np.isnan(newest).all():
        raise UsageError(
            f"The new data shares no day with the market, which ends on {grid.base.dates[-1]}, so a split or dividend "
            "that the vendor has adjusted for since would read as a return. Include that day, or pass --same-basis."
        )
    return link, columns[np.isnan(newest) & doubtful]


def add_delistings(grid: Grid, close: Panel, report: ImportReport) -> None:
    """Give each stock that has a delisting return one more close, in place.

    CRSP puts that return in a row without a price, or beside the last price, and then it counts on the next day.
    """
    added = set()
    names = [name for name in ("holding_return", "delisting_return") if name in grid.series]
    if not names:
        return
    stocks = np.flatnonzero((close > 0).any(axis=0))
    last = last_rows(close > 0)
    for name in names:
        returns = grid.panel(name)
        for column in stocks.tolist():
            start = last[column] + (name == "holding_return")
            for row in (start + np.flatnonzero(returns[start:, column] >= -1)).tolist():
                day = max(row, last[column] + 1)
                if grid.old_days <= day < len(close):
                    so_far = close[last[column] : day + 1, column]
                    close[day, column] = so_far[so_far > 0][-1] * max(1 + returns[row, column], LEAST_LEFT)
                    added.add(column)
    report.delisting_returns += len(added)
