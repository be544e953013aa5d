"""What a loop starts from: a run's portfolio, its other alphas, its settings and its market."""

import json
from datetime import date
from functools import cached_property

from agonalpha.analysis.listing import alpha_of, leaders, seal_of
from agonalpha.analysis.portfolio import StoredPortfolio
from agonalpha.analysis.positions import cost_of, market_of, memory_for
from agonalpha.config.forward import ForwardConfig
from agonalpha.config.model import Config
from agonalpha.construction.basis import Blend
from agonalpha.construction.environment import Environment
from agonalpha.construction.features import Feature
from agonalpha.store.folder import is_served
from agonalpha.store.reader import Reader
from sim_adapters.base_model import FrozenModel, digest
from sim_adapters.errors import StopError, UsageError
from sim_adapters.importer.open import MarketSource
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.method import METHOD
from sim_adapters.local.simulator import DEFAULT_MEMORY_MB, search_periods
from sim_adapters.market import Market
from sim_adapters.market.periods import days_before
from sim_adapters.records import Settings

MOST_WINNERS = 100
"""How many of the nodes' best alphas are candidates besides the portfolio's members."""


class Candidates(FrozenModel):
    """What a search has found so far, for the loop to admit from."""

    features: tuple[Feature, ...]
    """Its portfolio: the members, and in a blend the classics and known factors too."""
    winners: tuple[Feature, ...]
    """The alphas of its best nodes, in the portfolio or not. Only the foresight preset offers them a place."""
    trials: int
    nodes: int

    @classmethod
    def of(cls, reader: Reader) -> "Candidates":
        """Read them from a run."""
        meta, counts = reader.meta(), reader.node_counts()
        members = (
            Feature(name=row["member"], origin="search", alpha=alpha_of(row), weight=row["weight"])
            for row in meta.get("portfolio", [])
        )
        best = leaders(reader, MOST_WINNERS)
        return cls(
            features=Blend.model_validate(meta["blend"]).features if "blend" in meta else tuple(members),
            winners=tuple(Feature(name=row["node"], origin="search", alpha=alpha_of(row)) for row in best),
            trials=reader.simulations(),
            nodes=counts["done"],
        )


class Origin:
    """A local run that is not being served, with its market. `moved` is where that is now, or a longer copy of it.

    Raises `StopError` if the run cannot be traded.
    """

    def __init__(self, reader: Reader, moved: MarketSource) -> None:
        self.reader, self.meta = reader, reader.meta()
        self.seal = seal_of(self.meta)
        if is_served(reader.folder):
            raise StopError(f"{reader.folder} is being served, so its portfolio may still change. Stop that first.")
        self.market = market_of(self.meta, moved)
        self.config = Config.model_validate(self.meta["config"])
        self.portfolio = StoredPortfolio.of(reader)
        chosen = {key: value for key, value in self.meta["platform"].items() if key in Settings.model_fields}
        self.settings = Settings.model_validate(chosen | {"cost_bps": cost_of(self.meta["platform"].get("cost_bps"))})
        self.periods = search_periods(self.market, self.seal, self.settings.start_date)
        self.lag = self.settings.delay + 1

    @cached_property
    def candidates(self) -> Candidates:
        """What the run had found when it ended."""
        return Candidates.of(self.reader)

    def backtester(self, market: Market) -> Backtester:
        """A backtester for that market, with as much memory as the run's search had."""
        return Backtester(market, None, max(self.config.simulator.memory_mb or DEFAULT_MEMORY_MB, memory_for(market)))

    def environment(self, market: Market, stop: int) -> Environment:
        """What the run trades against on a market's first `stop` days."""
        settings = self.settings.model_copy(update={"end_date": market.dates[stop - 1].item()})
        return Environment(self.backtester(market).resolve(settings)[1], settings)

    def first_decision(self, start: date | None) -> int:
        """The close whose signal earns on the first trading day from `start`, or else on the hold-out's first."""
        first, search = days_before(self.market.dates, start or self.seal) - self.lag, self.periods.search
        if start and first < search.stop - 1:
            earliest = self.market.dates[min(search.stop - 1 + self.lag, self.market.shape[0] - 1)]
            raise UsageError(
                f"The run searched the days up to {search.last}, so it knows what followed {start}. Give a start of "
                f"{earliest} or later, or search again with an earlier --holdout-start."
            )
        if start and start > self.market.dates[-1].item():
            raise UsageError(f"{self.market.name} ends on {self.market.dates[-1]}. Give an earlier start than {start}.")
        return max(first, search.stop - 1)

    def loop_key(self, config: ForwardConfig, first: int, worldline: str = "") -> str:
        """A name that two loops share only if they decide alike on the same data."""
        found = self.portfolio and self.portfolio.key, self.reader.simulations()
        return digest(json.dumps([METHOD, found, config.identity, first, worldline]))[:10]
