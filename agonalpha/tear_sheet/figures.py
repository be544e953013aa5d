"""From a signal to its tear sheet: the daily statistics, taken a few days at a time, and their means."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agonalpha.tear_sheet import books, panels
from agonalpha.tear_sheet.daily import DECAY_DAYS, DailyStatistics, Prices, Sample
from agonalpha.tear_sheet.estimates import estimate, mean
from agonalpha.tear_sheet.styles import style_expressions
from agonalpha.tear_sheet.subject import Subject
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import parse
from sim_adapters.local.ic import correlate, rank
from sim_adapters.local.limits import NO_BUYING, NO_SELLING
from sim_adapters.market.contents import Array, Dates, Panel
from sim_adapters.market.derived import blocks
from sim_adapters.records import Pnl

HORIZONS, QUANTILES = (1, 5, 20), 5
MOST_HORIZONS, LONGEST_HORIZON, MOST_QUANTILES = 8, 252, 20

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Measurement:
    """All that was measured of a signal."""

    figures: Row
    """What `analyze --json` prints."""
    dates: Dates
    """The closes of the signals that `daily` has a row for."""
    daily: DailyStatistics
    curves: dict[str, Pnl]
    """The daily PnL of each book."""


def check_options(horizons: Sequence[int], quantiles: int) -> list[int]:
    """The horizons in order, with that of one day. Raises `UsageError` for options beyond the limits."""
    if len(horizons) > MOST_HORIZONS or not all(horizon in range(1, LONGEST_HORIZON + 1) for horizon in horizons):
        raise UsageError(f"Give up to {MOST_HORIZONS} horizons, each a whole number of days up to {LONGEST_HORIZON}.")
    if quantiles not in range(2, MOST_QUANTILES + 1):
        raise UsageError(f"Give 2 to {MOST_QUANTILES} quantiles, not {quantiles}.")
    return sorted({1, *map(int, horizons)})


def measure(subject: Subject, horizons: Sequence[int] = HORIZONS, quantiles: int = QUANTILES) -> Measurement:
    """Make the tear sheet. Raises `RepairError` if the signal ranks the stocks on none of its days."""
    view, settings, ranks = subject.view, subject.settings, rank(subject.signal)
    scored = subject.signal_days
    ranked = scored.start + np.flatnonzero(np.isfinite(correlate(*[ranks[scored.start : scored.stop]] * 2)))
    if not len(ranked):
        raise RepairError(
            f"From {settings.start_date} to {settings.end_date} the signal has no day on which two stocks of the "
            f"universe {settings.universe} differ, so there is nothing to analyze. Check it, or give other dates."
        )
    days = slice(int(ranked[0]), int(ranked[-1]) + 1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a day without stocks has no statistics
        shares, labels = _groupings(subject, ranks, days)
        sample = Sample(
            signal=subject.signal,
            ranks=ranks,
            prices=Prices(subject.exchange.returns, settings.delay),
            tradable=subject.exchange.restrictions[settings.delay :] & (NO_BUYING | NO_SELLING) == 0,
            styles={name: _evaluate(subject, text) for name, text in style_expressions(view.market.fields).items()},
            labels=labels,
            horizons=horizons,
            quantiles=quantiles,
        )
        # The book is built a day before it is scored, so the neutral signal is needed for that day too.
        first = max(days.start - 1, 0)
        parts = blocks(days.stop - first, ranks.shape[1])
        daily: DailyStatistics = _joined(
            [sample.measure(slice(first + rows.start, first + rows.stop)) for rows in parts]
        )
        residual = np.full(ranks.shape, panels.NAN)
        residual[first : days.stop] = daily.residual
        daily = _joined([daily], days.start - first)
        trading, curves = books.trade(subject, residual)
        dates = view.market.dates[days]
        figures = {
            "name": subject.name,
            "market": view.market.name,
            "synthetic": view.market.synthetic,
            "settings": settings.model_dump(mode="json"),
            "period": {"first": str(dates[0]), "last": str(dates[-1]), "days": len(ranked)},
            "stocks": round(daily.stocks.sum() / len(ranked)),
            "ic": _by_horizon(horizons, daily.plain.rank_ic),
            "horizons": [_horizon(daily, place, horizon) for place, horizon in enumerate(horizons)],
            "decay": [{"day": day, **_ic(daily.decay[:, place], 1)} for place, day in enumerate(DECAY_DAYS)],
            "monthly": _monthly(dates, daily, horizons),
            "quantiles": [_quantile(daily, number, horizons) for number in range(quantiles)],
            "exposures": dict(zip(sample.styles, map(mean, daily.exposures.T), strict=True)),
            "groups": shares,
            "explained": mean(daily.explained),
            **trading,
            "warnings": list(subject.warnings),
        }
    return Measurement(_plain(figures), dates, daily, curves)


def _evaluate(subject: Subject, expression: str) -> Panel:
    with subject.view.engine.evaluate(parse(expression, subject.view.catalogue), cached=False) as values:
        return values.copy()


def _groupings(subject: Subject, ranks: Panel, days: slice) -> tuple[dict[str, float], Panel]:
    """How much of the signal each of the market's groupings explains, most first, and the labels of the first."""
    view, found = subject.view, {}
    for field in view.market.fields.values():
        if field.kind == "GROUP" and field.name != "market":
            labels = np.nan_to_num(view.fields.matrix(field.name)[days] + 1)  # stocks without a label form a group
            found[field.name] = mean(panels.share_explained(ranks[days], labels, int(labels.max()) + 1))
    shares = dict(sorted((pair for pair in found.items() if math.isfinite(pair[1])), key=lambda pair: -pair[1]))
    best = next(iter(shares), None)
    return shares, np.nan_to_num(view.fields.matrix(best) + 1) if best else np.zeros_like(ranks)


def _joined(parts: Sequence[Any], skip: int = 0) -> Any:
    """Arrays, or dataclasses of arrays, end to end along their days, less the first `skip` days."""
    if isinstance(first := parts[0], np.ndarray):
        return np.concatenate(parts)[skip:]
    return type(first)(*(_joined([vars(part)[name] for part in parts], skip) for name in vars(first)))


def _by_horizon(horizons: Sequence[int], series: Array) -> dict[str, float]:
    return {str(horizon): mean(values) for horizon, values in zip(horizons, series.T, strict=True)}


def _ic(series: Array, overlap: int) -> Row:
    return dict(zip(("rank_ic", "rank_ic_margin"), estimate(series, overlap), strict=True))


def _horizon(daily: DailyStatistics, place: int, horizon: int) -> Row:
    rank_ic, means = daily.plain.rank_ic[:, place], [mean(each) for each in daily.plain.quantile_returns[:, place].T]
    defined, ladder = rank_ic[np.isfinite(rank_ic)], np.array([means, range(len(means))], np.float32)
    estimated = {
        "rank_ic": rank_ic,
        "ic": daily.plain.ic[:, place],
        "tradable_rank_ic": daily.tradable.rank_ic[:, place],
        "neutral_rank_ic": daily.neutral.rank_ic[:, place],
        "spread": daily.plain.spread[:, place],
        "tradable_spread": daily.tradable.spread[:, place],
        "neutral_spread": daily.neutral.spread[:, place],
    }
    row: Row = {"horizon": horizon}
    for name, series in estimated.items():
        row[name], row[f"{name}_margin"] = estimate(series, horizon)
    return row | {
        "rank_icir": defined.mean() / defined.std(ddof=1) if len(defined) > 1 else math.nan,
        "positive": mean(defined > 0),
        "monotonicity": panels.rank_correlation(rank(ladder[:1]), ladder[1:])[0],
        "autocorrelation": mean(daily.persistence.autocorrelation[:, place]),
        "top_turnover": mean(daily.persistence.turnover[:, place, -1]),
        "bottom_turnover": mean(daily.persistence.turnover[:, place, 0]),
    }


def _monthly(dates: Array, daily: DailyStatistics, horizons: Sequence[int]) -> list[Row]:
    months, starts = np.unique(dates.astype("M8[M]"), return_index=True)
    split = (np.split(series, starts[1:]) for series in (daily.plain.rank_ic, daily.plain.ic))
    return [
        {"month": str(month), "rank_ic": _by_horizon(horizons, rank_ic), "ic": _by_horizon(horizons, ic)}
        for month, rank_ic, ic in zip(months, *split, strict=True)
    ]


def _quantile(daily: DailyStatistics, number: int, horizons: Sequence[int]) -> Row:
    returns = daily.plain.quantile_returns[:, :, number]
    return {
        "quantile": number + 1,
        "stocks": mean(daily.stocks[daily.stocks.any(axis=1), number]),
        "returns": _by_horizon(horizons, returns),
        "returns_margin": {str(h): estimate(values, h).margin for h, values in zip(horizons, returns.T, strict=True)},
        "tradable_returns": _by_horizon(horizons, daily.tradable.quantile_returns[:, :, number]),
        "turnover": _by_horizon(horizons, daily.persistence.turnover[:, :, number]),
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it: numbers to six digits, and None for one that does not exist."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
