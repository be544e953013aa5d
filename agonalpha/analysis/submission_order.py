"""What a run says about submitting to BRAIN: its alphas' ids, which are submitted, and what it recommends."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from agonalpha.results import Findings
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, RunMeta, TestPeriodRecord
from sim_adapters.errors import StopError
from sim_adapters.records import Record, Standing
from sim_adapters.scoring.self_correlation import Entry, obstacle
from sim_adapters.scoring.submission_order import submission_order

if TYPE_CHECKING:
    from agonalpha.store.ledger import AccountLedger


def winner_of(reader: Reader, node: str) -> tuple[Record, Entry]:
    """A completed node's alpha, with the node as the entry's name. Raises `StopError` if it may not be submitted."""
    row = reader.node(node)
    if not row.winner:
        flaw = "a fabricated report" if row.verdict == "fabricated" else "no reviewed alpha"
        raise StopError(f"Node {node} has {flaw}, so it cannot be submitted.")
    record, pnl = reader.simulation(row.winner["request"])
    return record, Entry(node, record.metrics.sharpe, pnl)


def is_on_brain(meta: RunMeta) -> bool:
    """Whether the run was searched on BRAIN."""
    return "config" in meta and meta["config"]["simulator"]["kind"] == "brain"


class AccountView:
    """A BRAIN run beside its account's ledger, as far as this machine has that. It makes no request."""

    def __init__(self, reader: Reader, meta: RunMeta) -> None:
        from agonalpha.store.ledger import Filter
        from sim_adapters.brain.submission import rivals

        self._reader, self._look = reader, meta.get("test_period")
        self._has_test_period = bool(meta["platform"].get("test_period"))
        self._pool: list[Entry] = []
        self._submitted: set[str] = set()
        self._own: list[Json] = []
        """Those of the submitted that the run simulated."""
        self._blocked: set[str] = set()
        """What was recommended, and is too like an alpha that has been submitted since."""
        if ledger := _ledger_of(reader, meta):
            with closing(ledger):
                active = ledger.active(meta["platform"]["region"])
                self._submitted = {entry.id for entry in active}
                source = str(reader.folder.resolve())
                self._own = [{"id": it.id, "expression": it.expression} for it in active if source in it.sources]
                self._pool = rivals((entry, pnl) for entry in active if (pnl := ledger.pnl(entry.id)))
                if self._look and self._pool:
                    ids = [alpha["id"] for alpha in self._look["recommended"]]
                    ids += [winner_of(reader, node)[0].id for node in self._look["order"]]
                    for entry in ledger.entries(Filter(ids=ids)):
                        if (pnl := ledger.pnl(entry.id)) and obstacle(Entry(entry.id, entry.sharpe, pnl), self._pool):
                            self._blocked.add(entry.id)

    def has_tested(self, node: str) -> bool:
        """Whether the node's result on the test period is recorded."""
        return bool(self._look and node in self._look["nodes"])

    def of_node(self, node: str) -> Json:
        """The keys `alpha_id` and `submitted` of a node that has an alpha and, with a test period, its result there."""
        alpha_id = winner_of(self._reader, node)[0].id
        verdict = self._reader.answers("submission", [node]).get(node)
        by_run = bool(verdict and Standing.model_validate_json(verdict).state in ("submitted", "already submitted"))
        found: Json = {"alpha_id": alpha_id, "submitted": by_run or alpha_id in self._submitted}
        if self._has_test_period:
            found |= {"validation": None, "significant": None, "deflated_sharpe": None}
            found |= self._look["nodes"].get(node, {}) if self._look else {}
        return found

    def amend(self, found: Findings, passing: Sequence[Entry]) -> None:
        """Add all this to a run's findings. Those `passing` pass the checks on the days that the search saw."""
        for row in found["alphas"]:
            row.update(self.of_node(row["node"]))
        found["submitted"] = self._own
        if not self._has_test_period:
            gone = {row["node"] for row in found["alphas"] if row["submitted"]}
            found["order"] = list(submission_order([x for x in passing if x.name not in gone], self._pool).admitted)
            return
        look, closed = self._look, self._submitted | self._blocked
        ordered = {node: self.of_node(node) for node in look["order"]} if look else {}  # They may not all be listed.
        found["order"] = [node for node, it in ordered.items() if not it["submitted"] and it["alpha_id"] not in closed]
        found["recommended"] = [x for x in look["recommended"] if x["id"] not in closed] if look else []
        found["verdict"] = _verdict(look)
        if look:
            untested = sum(row["validation"] is None for row in found["alphas"])
            period = {"first": look["first"], "last": look["last"], "tested": look["tested"]}
            found["validation"] = period | {"looks": 1, "unrecorded": 0, "untested": untested}


def _ledger_of(reader: Reader, meta: RunMeta) -> "AccountLedger | None":
    """The ledger of the account that the environment names. Where it names none, the ledger that knows the run."""
    from agonalpha.config.loading import load_secrets
    from agonalpha.config.simulator import SimulatorConfig
    from agonalpha.store.ledger import LEDGER, AccountLedger, Filter
    from sim_adapters.brain.state import account_folders

    section = SimulatorConfig.model_validate(meta["config"]["simulator"])
    load_secrets(Path())
    if section.email:
        return ledger if (ledger := section.ledger()).path.exists() else None
    for folder in account_folders():
        with closing(AccountLedger(folder / LEDGER)) as ledger:
            if ledger.path.exists() and ledger.count(Filter(source=str(reader.folder.resolve()))):
                return ledger
    return None


def _verdict(look: TestPeriodRecord | None) -> str:
    if not look:
        return "Nothing has been tested yet on the test period: a search does that when it ends or waits for its quota."
    period = f"the test period ({look['first']} to {look['last']}), which the search never saw"
    tested = f"{look['tested']:,} alphas that had a Sharpe of 1 or more before it"
    if not look["significant"]:
        return f"Nothing significant was found. On {period}, none of the {tested} did better than luck would."
    return f"On {period}, {look['significant']:,} of the {tested} are significant, at a false discovery rate of 5%."
