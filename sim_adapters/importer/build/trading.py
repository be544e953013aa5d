"""What a vendor's columns say of trading: who is at a price limit, what is no stock, and how volume is counted."""

import re
from collections.abc import Container, Mapping

import numpy as np

from sim_adapters.importer.build.actions import choose_reading
from sim_adapters.importer.build.grid import Grid
from sim_adapters.importer.read.columns import spelling
from sim_adapters.market.contents import AT_LOWER_LIMIT, AT_UPPER_LIMIT, LIMITS_GIVEN, Array, Mask, Panel
from sim_adapters.market.derived import daily_returns

_LIMITS = {
    AT_UPPER_LIMIT: "upperlimit uplimit limitup highlimit uppercircuit 涨停价",
    AT_LOWER_LIMIT: "lowerlimit downlimit limitdown lowlimit lowercircuit 跌停价",
}
_NO_STOCK = re.compile(
    r"\^.+|.+ INDEX|(SH\.?[0-25]\d{5}|SZ\.?(39|1\d)\d{4}|BJ\.?899\d{3})"
    r"|[0-25]\d{5}\.(SH|SS|XSHG)|(39|1\d)\d{4}\.(SZ|XSHE)|899\d{3}\.BJ|\w+\.CSI",
    re.IGNORECASE,
)
"""Yahoo's and Bloomberg's indices, and the codes that China's exchanges keep for indices, funds and bonds."""
LEAST_STOCKS = 0.1
_TICK = 1e-4
_VOLUME_DAYS, _VOLUME_NOISE = 10, 0.3


def find_limits(grid: Grid, headers: Mapping[str, str], scale: Panel, close: Panel) -> Array:
    """The trading flags that the vendor's limit columns give. `close` over `scale` is the close as traded.

    A column holds the day's limit price, or 1 on the days when the price touched the limit.
    """
    flags = np.zeros(grid.shape, np.uint8)
    numbers = [name for name in grid.series if grid.series[name].kind == "MATRIX"]
    spelt = {spelling(text): name for name in numbers for text in (name, headers.get(name, ""))}
    names = {bit: next((spelt[x] for x in words.split() if x in spelt), "") for bit, words in _LIMITS.items()}
    if not all(names.values()):
        return flags
    traded, given = close / scale, ~np.isnan(close)
    for bit, name in names.items():
        limit, sign, extreme = grid.panel(name), *((1, "high") if bit == AT_UPPER_LIMIT else (-1, "low"))
        given &= ~np.isnan(limit)
        if np.isin(limit[given], (0, 1)).all():
            touched = grid.panel(extreme) if extreme in grid.series else traded
            limit = np.where(limit == 1, touched, np.float32(sign * np.inf))
        beyond = sign * (traded - limit) / traded
        flags[beyond > -_TICK] |= bit
        given &= ~(beyond > 50 * _TICK)  # The limit is on another basis than the close.
    flags |= LIMITS_GIVEN
    flags[~given] = 0
    return flags


def find_non_stocks(grid: Grid, listed: Mask, stored: Container[str]) -> Mask:
    """The cells of indices, funds and bonds, by their symbols or a column of types. A market of funds has none.

    Without such a column, the symbols that were no stocks on the `stored` days are none now.
    """
    found: Mask = listed & np.array([bool(_NO_STOCK.fullmatch(symbol)) for symbol in grid.symbols])
    if "non_stock" in grid.series:
        kinds, dated = grid.reports("non_stock")
        grid.carry(kinds, dated, expires=False)
        found |= listed & (kinds > 0)
    else:
        found |= listed & np.array([symbol in stored for symbol in grid.symbols])
    stocks = np.count_nonzero((listed & ~found).any(axis=0))
    return found if stocks >= LEAST_STOCKS * grid.shape[1] else np.zeros_like(found)


def is_as_traded(volume: Panel, factor: Panel) -> bool:
    """Whether volumes were left unadjusted beside prices that `factor` has adjusted. Qlib stores differ in that.

    Shares as traded are whole numbers, and there are more of them after a split.
    """
    exact = volume[(volume > 0) & (volume < 2**20) & (np.abs(factor - 1) > 0.01)]
    usual = "as traded" if len(exact) and (exact % 1 == 0).mean() > 0.9 else "adjusted"
    steps = np.log1p(daily_returns(factor))
    sizes, changes = [], []
    for row, column in zip(*np.nonzero(np.abs(steps) > 0.25), strict=True):
        sides = volume[max(0, row - _VOLUME_DAYS) : row, column], volume[row : row + _VOLUME_DAYS, column]
        if all((side > 0).any() for side in sides):
            before, after = (np.median(side[side > 0]) for side in sides)
            sizes.append(steps[row, column])
            changes.append(np.log(after / before))
    residuals = {"adjusted": np.array(changes), "as traded": np.subtract(changes, sizes)}
    return choose_reading(usual, residuals, _VOLUME_NOISE) == "as traded"
