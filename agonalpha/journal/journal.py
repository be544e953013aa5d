"""The journal: the record of every effect of a run's pipelines, from which a resumed pipeline is answered."""

from collections.abc import Collection
from typing import Any

from agonalpha.config.model import Config
from agonalpha.journal.budget import SimulationBudget
from agonalpha.journal.memory import StoredMemory
from agonalpha.journal.model_calls import ModelCalls
from agonalpha.journal.simulations import StoredSimulations
from agonalpha.store.reader import Reader
from agonalpha.store.writer import Writer
from roles.library import LibraryEntry
from roles.objective import objective_of
from roles.portfolio.admission import Basis
from roles.portfolio.pnl_basis import PnlBasis
from sim_adapters.keys import request_key
from sim_adapters.protocol import Platform, Simulator
from sim_adapters.records import Alpha, Result


class Journal:
    """What the pipelines of a run share: its simulations, model calls, memory, library and the winners taken.

    `pending` are the nodes that an earlier start left unfinished. Each node works through its own `NodeContext`.
    Without a `basis`, the portfolio combines PnL series.
    """

    def __init__(
        self,
        config: Config,
        simulator: Simulator,
        platform: Platform,
        writer: Writer,
        reader: Reader,
        pending: Collection[str],
        basis: Basis[Any] | None = None,
    ) -> None:
        self.simulator = simulator
        self.writer = writer
        self.reader = reader
        charged = {node: sum(step.simulations for step in reader.steps(node)) for node in pending}
        self.budget = SimulationBudget(config.caps.simulations, reader.simulations(), charged)
        self.simulations = StoredSimulations(simulator, platform.metered, writer, reader, self.budget)
        self.model_calls = ModelCalls(config.caps, writer, reader, pending)
        basis = basis or PnlBasis(lambda alpha: objective_of(platform.settings).series(self._result(alpha)))
        self.stored_memory = StoredMemory(config.portfolio, config.seed, basis, self._result, writer, reader)
        self.claims = reader.claims()
        self.library = reader.library()

    def add_to_library(self, entry: LibraryEntry) -> None:
        """Add an accepted or a known alpha."""
        self.library.add(entry)
        self.writer.save_library_entry(len(self.library.history), entry)

    def _result(self, alpha: Alpha) -> Result:
        paid = self.simulations.find(request_key(alpha))
        assert paid and paid.result
        return paid.result
