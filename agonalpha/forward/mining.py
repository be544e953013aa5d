"""Mining: a copy of the run goes on searching, from its tree and its memory, on the days up to a close."""

from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from agonalpha.analysis.caveats import has_earlier_method
from agonalpha.config.model import BudgetConfig
from agonalpha.forward.origin import Candidates, Origin
from agonalpha.store.copying import copy_run
from agonalpha.store.reader import Reader
from agonalpha.wording import successor_command
from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.simulator import LocalSimulator, search_periods
from sim_adapters.market import Market, Periods


class _UpToDateSimulator(LocalSimulator):
    """Searches a market up to its last day. Nothing is kept back: the days that follow are the test."""

    @cached_property
    def periods(self) -> Periods:
        periods, last = search_periods(self.market, self._holdout_start, self._start), self.market.dates[-1].item()
        return replace(periods, search=replace(periods.search, stop=self.market.shape[0], last=last))


def check_minable(origin: Origin) -> None:
    """Raise `UsageError` if the run's search cannot go on, or `StopError` if a model's key is missing."""
    folder = origin.reader.folder
    if has_earlier_method(origin.meta):
        raise UsageError(
            f"{folder} was scored by an earlier backtester, so its search cannot go on. Leave out --nodes, or use the "
            f"run that `{successor_command(folder)}` makes."
        )
    for role in ("proposer", "reviewer"):
        if role not in origin.meta["config"]:
            raise UsageError(f"{folder} was searched with a {role} of your own, so it cannot mine. Leave out --nodes.")
        getattr(origin.config, role).require_keys()


async def mine(origin: Origin, folder: Path, market: Market, nodes: int) -> tuple[Candidates, str]:
    """Search all of `market` until the copy in `folder` has so many nodes. Also gives why it has fewer, if it has.

    One worker does it, so that the same days always give the same tree. The run's caps on models still hold.
    """
    from agonalpha.daemon.start import continue_search

    copy_run(origin.reader.folder, folder)
    caps, settings = origin.config.caps, origin.settings
    budget = BudgetConfig(nodes=nodes, tokens=caps.tokens, usd=caps.usd)
    config = origin.config.model_copy(update={"run": folder, "workers": 1, "budget": budget})
    options = config.simulator.model_dump(exclude={"kind", "market", "cluster"}, exclude_none=True)
    options |= settings.model_dump(by_alias=False, include={"universe", "delay", "cost_bps", "borrow_bps", "capital"})
    options |= {"price_limit": settings.price_limit, "start": settings.start_date}
    options["holdout_start"] = market.dates[-1].item() + timedelta(days=1)
    await continue_search(config, _UpToDateSimulator(market, **options))
    with closing(Reader(folder)) as reader:
        found = Candidates.of(reader)
        if found.nodes > nodes:
            raise StopError(f"The search in {folder} is ahead of the loop. Remove {folder.parent} to begin again.")
        return found, (reader.meta().get("reason") or "") if found.nodes < nodes else ""
