"""How a run combines its alphas: stock by stock where it has its market's data, and otherwise as PnL series."""

import asyncio
from typing import TYPE_CHECKING

from agonalpha.config.model import Config
from agonalpha.daemon.known_alphas import known_alphas
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.fastexpr import parse
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import Platform, Simulator

if TYPE_CHECKING:
    from agonalpha.construction.basis import SignalBasis


def settle_combining(config: Config, is_local: bool) -> Config:
    """The configuration with `portfolio.combine` decided. Raises `UsageError` if it asks for what cannot be had."""
    rules = config.portfolio
    if rules.combine == "signals" and not is_local:
        raise UsageError("portfolio.combine: signals needs each stock's values, which only the local simulator gives.")
    if rules.combine is None and is_local and config.preset != "paper":
        rules = rules.model_copy(update={"combine": "signals"})
    if rules.long_only and rules.combine != "signals":
        raise UsageError(
            "A long-only book needs the local simulator and portfolio.combine: signals, so not preset: paper either."
        )
    return config.model_copy(update={"portfolio": rules})


async def signal_basis(config: Config, simulator: Simulator, platform: Platform) -> "SignalBasis | None":
    """The stock-level model that a search starts from, or None if the run combines PnL series."""
    if config.portfolio.combine != "signals":
        return None
    from agonalpha.construction.basis import SignalBasis

    assert isinstance(simulator, LocalSimulator)
    view = await simulator.search_view()
    known = known_alphas(config, platform)
    for name, alpha in known.items():
        try:
            parse(alpha.expression, view.catalogue)
            view.count_groups(alpha.settings.neutralization)
        except RepairError as error:
            raise UsageError(f"The {name} cannot be simulated: {error}") from None
    return await asyncio.to_thread(SignalBasis.of, view, platform, config.portfolio.classics, list(known.values()))
