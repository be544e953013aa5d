"""All that a portfolio is built against: a universe's data, its exchange, what trading costs, and its risk model."""

import math
from functools import cached_property

import numpy as np

from agonalpha.construction.risk import Matrix, RiskModel
from sim_adapters.local.universe_view import UniverseView
from sim_adapters.records import Settings
from sim_adapters.scoring.costs import IMPACT, CostModel


class Environment:
    """A view of a market under a run's settings. Nothing in it reads past the view's last day."""

    def __init__(self, view: UniverseView, settings: Settings) -> None:
        self.view, self.settings = view, settings
        self.exchange = view.exchange(settings.price_limit)
        self.costs = CostModel.of(settings)
        self.lag = settings.delay + 1
        """Days from the close of a signal to the day whose return it earns."""

    @cached_property
    def risk(self) -> RiskModel:
        """It is estimated on first use."""
        return RiskModel(self.view, self.exchange)

    def signal_days(self, days: range) -> range:
        """The days whose signals earn on `days`."""
        return range(max(0, days.start - self.lag), max(0, days.stop - self.lag))

    def cost_rates(self, day: int) -> Matrix:
        """In basis points, what each stock costs to trade at a close, for an order of half an equal weight."""
        rates = np.full(self.view.members.shape[1], self.costs.bps if self.costs else 0.0)
        if self.costs and self.costs.capital:
            order = self.costs.capital / 2 / max(int(self.view.sizes[day]), 1)
            rates += 10_000 * IMPACT * math.sqrt(order) * self.exchange.illiquidity[day]
        return rates

    def typical_cost_bps(self, days: range) -> float:
        """The median of `cost_rates` over the universe and those days."""
        rates = np.concatenate([self.cost_rates(day)[self.view.members[day]] for day in days[::10]])
        return float(np.median(rates)) if len(rates) else 0.0
