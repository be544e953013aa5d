"""The objective: what a search maximises. Whatever ranks, reflects or combines alphas asks it for their figures."""

from typing import Literal, Protocol

from sim_adapters.records import Pnl, Record, Result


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
        """The annual Sharpe ratio of `series`."""

    def series(self, result: Result) -> Pnl:
        """The daily profit that the portfolio selects and weighs by. The result must have its PnL."""


class Fitness:
    """BRAIN's Fitness, with PnL and Sharpe ratios before trading costs."""

    description = (
        "An alpha's score is its fitness: Sharpe * sqrt(|annual return| / max(daily turnover, 0.125)). So turnover "
        "above 12.5% costs score, and turnover below that is free."
    )

    def score(self, record: Record) -> float:
        return record.score

    def side(self, record: Record) -> Literal[1, -1]:
        return -1 if record.score < 0 else 1

    def sharpe(self, record: Record) -> float:
        return record.metrics.sharpe

    def series(self, result: Result) -> Pnl:
        assert result.pnl
        return result.pnl


FITNESS: Objective = Fitness()
