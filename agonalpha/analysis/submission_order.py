"""The order in which to submit a run's alphas to BRAIN, so that its self-correlation check admits the most."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from agonalpha.store.reader import Reader
from sim_adapters.errors import StopError
from sim_adapters.records import Record
from sim_adapters.scoring.submission_order import Entry, SubmissionOrder, submission_order

if TYPE_CHECKING:
    from agonalpha.config.simulator import SimulatorConfig


def winner_of(reader: Reader, node: str) -> tuple[Record, Entry]:
    """A completed node's alpha, with the node as the entry's name. Raises `StopError` if it may not be submitted."""
    row = reader.node(node)
    if not row.winner:
        flaw = "a fabricated report" if row.verdict == "fabricated" else "no reviewed alpha"
        raise StopError(f"Node {node} has {flaw}, so it cannot be submitted.")
    record, pnl = reader.simulation(row.winner["request"])
    return record, Entry(node, record.metrics.sharpe, pnl)


def order_of(reader: Reader, candidates: Iterable[str], pool: Sequence[Entry] = ()) -> SubmissionOrder:
    """The order in which to submit those nodes after the account's `pool`. Those already in it are left out."""
    winners = [winner_of(reader, node) for node in candidates]
    submitted = {entry.name for entry in pool}
    return submission_order([entry for record, entry in winners if record.id not in submitted], pool)


def known_pool(config: "SimulatorConfig") -> list[Entry]:
    """The account's submitted alphas as last seen on this machine, without a request; none for a local run."""
    from sim_adapters.brain.account import cached_pool

    folder = config.state_folder()
    return cached_pool(folder) if folder else []
