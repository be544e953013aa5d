"""What a signal earns when it is traded: by leg, and against trading costs and the size of the book."""

from dataclasses import replace
from typing import Any

import numpy as np

from agonalpha.tear_sheet.subject import Subject
from sim_adapters.local.execution import Book, Execution
from sim_adapters.market.contents import Panel
from sim_adapters.records import Pnl
from sim_adapters.scoring import metrics
from sim_adapters.scoring.costs import CostModel

COSTS_BPS = (0.0, 2.0, 5.0, 10.0, 20.0, 50.0)
CAPITALS = (1e6, 1e7, 1e8, 1e9, 1e10)
_KEPT = ("sharpe", "net_sharpe", "returns", "net_returns", "traded")

Row = dict[str, Any]


def trade(subject: Subject, residual: Panel) -> tuple[Row, dict[str, Pnl]]:
    """The tear sheet's figures of trading, and the daily PnL of each book. `residual` is the neutralised signal."""
    costs, targets = CostModel.of(subject.settings) or CostModel(0), subject.targets(subject.signal)
    whole, neutral = (_execute(subject, each, costs) for each in (targets, subject.targets(residual)))
    legs = _legs(subject, whole)

    def net(model: CostModel) -> Row:
        found = _figures(_execute(subject, targets, model))
        return {key: found[key] for key in ("net_sharpe", "net_returns")}

    capitals = sorted({*CAPITALS, costs.capital or CAPITALS[0]}) if "volume" in subject.view.market.fields else []
    free = _execute(subject, targets, replace(costs, bps=0.0))
    margin = 10_000 * (1 + subject.long_only) * free.net.sum() / free.traded.sum() if free.traded.any() else 0.0
    figures = {
        "books": [
            {"book": "whole", **_figures(whole)},
            *({"book": name, **_gross(pnl, whole)} for name, pnl in legs.items()),
            {"book": "neutral", **_figures(neutral)},
        ],
        "costs": [{"cost_bps": bps, **net(replace(costs, bps=bps))} for bps in sorted({*COSTS_BPS, costs.bps})],
        "break_even_bps": float(margin) if margin > 0 else None,
        "capacity": [{"capital": capital, **net(replace(costs, capital=capital))} for capital in capitals],
    }
    return figures, {"gross": whole.daily.pnl, "net": whole.daily.pnl.net, **legs, "neutral": neutral.daily.pnl.net}


def _execute(subject: Subject, targets: Panel, costs: CostModel) -> Execution:
    days, weights = range(subject.days.stop - len(targets), subject.days.stop), targets.copy()
    book = Book(subject.exchange, days, costs)
    book.trade(weights)
    execution = book.close(weights, subject.days.start - days.start)
    if subject.long_only:  # Returns are reckoned on half the book, so that is what its stocks are bought for.
        assert execution.costs is not None
        weights /= 2
        return replace(execution, profit=execution.profit / 2, costs=execution.costs / 2)
    return execution


def _figures(execution: Execution) -> Row:
    found = metrics.measure(execution.daily)[0]
    return {key: getattr(found, key) for key in _KEPT} | {"net_drawdown": metrics.drawdowns(execution.daily.pnl.net)[0]}


def _legs(subject: Subject, execution: Execution) -> dict[str, Pnl]:
    """Each leg is set against the universe's mean return, or it would show little but the market's direction."""
    days, lag = subject.days, subject.settings.delay + 1
    returns = np.nan_to_num(subject.exchange.returns[days.start : days.stop])
    members = subject.view.members[np.maximum(np.arange(days.start, days.stop) - lag, 0)]
    returns -= ((returns * members).sum(axis=1) / np.maximum(members.sum(axis=1), 1))[:, None]
    sides = {"long": np.maximum(execution.weights, 0), "short": np.minimum(execution.weights, 0)}
    return {
        name: Pnl(execution.dates, np.einsum("ij,ij->i", side, returns) * np.float32(metrics.BOOK))
        for name, side in sides.items()
        if side.any()
    }


def _gross(pnl: Pnl, whole: Execution) -> Row:
    held = int(np.count_nonzero(whole.longs + whole.shorts))
    return dict.fromkeys((*_KEPT, "net_drawdown")) | {
        "sharpe": metrics.sharpe(pnl.values, held),
        "returns": metrics.annual_returns(float(pnl.values.sum(dtype=np.float64)), held),
    }
