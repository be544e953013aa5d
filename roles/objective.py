"""The objective: what a search maximises. Whatever ranks, reflects or combines alphas asks it for their figures."""

from dataclasses import replace
from typing import Literal, Protocol

from sim_adapters.protocol import Platform
from sim_adapters.records import Pnl, Record, Result, Settings
from sim_adapters.scoring.reflection import reflect_pnl

ScoreBy = Literal["net_sharpe", "fitness"]


class Objective(Protocol):
    """Turns a simulator's results into the figures that a search decides by.

    All but `series` take a record alone: reports keep no PnL, and BRAIN gives it only on request.
    """

    @property
    def description(self) -> str:
        """What the score is, in a sentence or two for a language model's prompt."""

    def score(self, record: Record) -> float:
        """What trials and nodes are ranked by, for the alpha as it was simulated. Higher is better."""

    def side(self, record: Record) -> Literal[1, -1]:
        """1 if the alpha is better held as it is, -1 if its negation is."""

    def sharpe(self, record: Record) -> float:
        """The annual Sharpe ratio, for the alpha as it was simulated."""

    def series(self, result: Result) -> Pnl:
        """What the portfolio selects and weighs by: the better side's daily profit, times `side`. It needs the PnL."""


class Fitness:
    """BRAIN's Fitness, with PnL and Sharpe ratios before trading costs."""

    description = (
        "An alpha's score is its fitness: Sharpe * sqrt(|annual return| / max(daily turnover, 0.125)). So turnover "
        "above 12.5% costs score, and turnover below that is free."
    )

    def score(self, record: Record) -> float:
        return record.score

    def side(self, record: Record) -> Literal[1, -1]:
        return _better_side(record, record.score)

    def sharpe(self, record: Record) -> float:
        return record.metrics.sharpe

    def series(self, result: Result) -> Pnl:
        return _series(result, self.side(result.record), net=False)


class NetOfCosts:
    """The Sharpe ratio after trading costs, for records whose settings score by it."""

    description = (
        "An alpha's score is its Sharpe after trading costs, so all turnover costs score. Other figures are before "
        "costs. A negation pays the same costs: a score that is still negative means that neither sign earns them."
    )

    def score(self, record: Record) -> float:
        return record.score

    def side(self, record: Record) -> Literal[1, -1]:
        return _better_side(record, record.metrics.pnl)  # A mirror image pays the same costs.

    def sharpe(self, record: Record) -> float:
        return record.metrics.net_sharpe or 0.0

    def series(self, result: Result) -> Pnl:
        return _series(result, self.side(result.record), net=True)


def _better_side(record: Record, gross: float) -> Literal[1, -1]:
    return -1 if (record.negation.score > record.score if record.negation else gross < 0) else 1


def _series(result: Result, side: int, *, net: bool) -> Pnl:
    assert result.pnl
    pnl = reflect_pnl(result.pnl) if side < 0 else result.pnl
    return Pnl(pnl.dates, side * (pnl.net if net else pnl).values)


FITNESS: Objective = Fitness()
NET_OF_COSTS: Objective = NetOfCosts()


def choose_score(platform: Platform, score_by: ScoreBy = "net_sharpe") -> Platform:
    """The platform with settings that ask for that score. One that charges no costs, such as BRAIN, keeps Fitness."""
    chosen = "fitness" if platform.settings.cost_bps is None else score_by
    return replace(platform, settings=platform.settings.model_copy(update={"score_by": chosen.upper()}))


def objective_of(settings: Settings) -> Objective:
    """The objective that goes with the score that these settings ask for."""
    return NET_OF_COSTS if settings.score_by == "NET_SHARPE" else FITNESS


def node_score(objective: Objective, winner: Record | None) -> float:
    """A node scores as its winner, but never below the 0 of one that has none or that fabricated its report."""
    return max(objective.score(winner), 0.0) if winner else 0.0
