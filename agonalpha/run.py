"""The query layer: everything that shows a run, finished or live, reads it through `Run`."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from agonalpha.analysis import listing
from agonalpha.analysis.caveats import disclosure, has_earlier_method
from agonalpha.analysis.listing import OTHERS
from agonalpha.results import Findings, HoldoutScores, Status, TreeNode
from agonalpha.store.folder import DEFAULT_RUN, is_served, suspended_holder
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member, PlatformSummary
from agonalpha.wording import command
from scheduler.rules import ROOT
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    import pandas as pd

    from roles.artifact import Artifact
    from roles.calls import ModelCall
    from sim_adapters.importer.open import MarketSource
    from sim_adapters.records import Pnl

_LISTED = [key for key in TreeNode.__annotations__ if key not in ("depth", "visits", "pending")]
"""The keys of a `TreeNode` that come straight from the node's row."""


def open_run(path: str | PathLike[str] = DEFAULT_RUN) -> "Run":
    """Open a run for reading, even while it is being served.

    Args:
        path: The run's folder.

    Returns:
        The run. Close it, or use it in a `with` block.

    Raises:
        StopError: The folder holds no run, or one that is damaged or from a newer version.
    """
    return Run(Path(path))


class Run:
    """A run, open for reading: its tree, reports, library and portfolio. Each call reads the latest commit.

    Methods return plain dicts and lists, the same that the commands print with `--json`. Properties return pandas
    tables. A node is named by its id or its number, so `"0007"` and `7` are the same.

    Args:
        path: The run's folder.

    Raises:
        StopError: The folder holds no run. Methods raise it for a node that does not exist, or a market that cannot be
            used.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reader = Reader(path)

    def close(self) -> None:
        """Let go of the database."""
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def status(self) -> Status:
        """The state, the counts, the budget, and what each worker is waiting for."""
        meta = self.reader.meta()
        if meta.get("serving", True) and not is_served(self.path):
            meta = self.reader.meta()  # the daemon may have ended in good order since the first look
            if meta.get("serving", True):
                meta |= {"state": "crashed", "reason": "Its process ended without warning.", "workers": []}
        elif meta.get("serving", True) and (process := suspended_holder(self.path)):
            reason = f"Process {process} has shown no sign of life for a while. If Ctrl-Z suspended it, `fg` wakes it."
            meta |= {"state": "paused", "reason": reason, "workers": []}
        counts, accepted = self.reader.node_counts(), self.reader.accepted_count()
        simulations = self.reader.simulations()
        live = meta.get("serving", True) and meta.get("state") != "crashed"
        own_roles = not {"proposer", "reviewer"} <= meta.get("config", {}).keys()  # those are passed in from Python
        has_agent = not own_roles and "agent" in (meta["config"][role]["kind"] for role in ("proposer", "reviewer"))
        resumable = not live and meta.get("state") != "finished" and not own_roles
        can_finish = resumable and counts["done"] and "periods" in meta and not has_earlier_method(meta)
        roles = self.reader.spend("role", in_flight=False if live else None)
        waiting = self.reader.spend("role", in_flight=True).values() if live else ()
        used = _total_use(roles.values())
        totals = used | ({} if all(role["usd"] is not None for role in roles.values()) else {"usd": None})
        spent = used | {
            "nodes": counts["done"],
            "simulations": simulations,
            "hours": round(meta.get("seconds", 0) / 3600, 4),
            "patience": (meta.get("streaks") or {}).get("stale", 0),
        }
        each = {name: total and total / accepted for name, total in totals.items()} if accepted else None
        per_accepted = each and each | {"simulations": simulations / accepted}
        return {
            "state": meta.get("state", "running"),
            "reason": meta.get("reason"),
            "run": str(self.path),
            "resume": command(self.path, "serve") if resumable and not has_agent else None,
            "has_agent": has_agent,
            "finish": command(self.path, "serve", "--nodes", str(counts["done"])) if can_finish else None,
            "platform": meta.get("platform"),
            "simulations": simulations,
            "nodes": counts,
            "accepted": accepted,
            "portfolio": len(meta.get("portfolio", [])),
            "best": self.reader.best_score(),
            "budget": {
                name: {"limit": cap, "spent": spent[name], "left": round(max(cap - spent[name], 0), 6)}
                for name, cap in meta.get("caps", {}).items()
            },
            "spend": totals | {"roles": roles, "reserved": _total_use(waiting), "per_accepted": per_accepted},
            "workers": meta.get("workers", []),
            **disclosure(self.reader),
        }

    @property
    def platform(self) -> PlatformSummary | None:
        """The simulator's name and the run's settings; None for a run that was made from a log."""
        return self.reader.meta().get("platform")

    def nodes(self) -> list[TreeNode]:
        """Every node in the order of dispatch, the root first, with its subtree's completed and pending visits."""
        found = {ROOT: cast(TreeNode, dict.fromkeys(_LISTED) | {"id": ROOT, "status": ROOT})}
        found[ROOT] |= {"depth": 0, "visits": 0, "pending": 0}
        for row in self.reader.outline():
            node = found[row.id] = cast(TreeNode, {name: getattr(row, name) for name in _LISTED})
            node["depth"] = found[row.parent]["depth"] + 1
            node["visits"], node["pending"] = int(row.status == "done"), int(row.status == "pending")
        for node in reversed(found.values()):
            if node["parent"]:
                found[node["parent"]]["visits"] += node["visits"]
                found[node["parent"]]["pending"] += node["pending"]
        return list(found.values())

    def node(self, node: str | int) -> Json:
        """One node, with its winner's figures and the decision that chose its parent. `7` stands for `0007`."""
        return dict(vars(self.reader.node(str(node))))

    def artifact(self, node: str | int) -> "Artifact | None":
        """A completed node's report and review."""
        return self.reader.artifact(self.node(node)["id"])

    def calls(self, node: str | int) -> "list[ModelCall]":
        """Every call that a node made to a model, in full."""
        return self.reader.calls(self.node(node)["id"])

    def members(self) -> list[Member]:
        """The portfolio, the heaviest member first: expression, settings, share among them, and what it adds."""
        return self.reader.meta().get("portfolio", [])

    def leaders(self, top: int | None = None, *, accepted: bool | None = None) -> list[Json]:
        """Nodes that have an alpha, best first, each with its settings and metrics. The library is the accepted."""
        return listing.leaders(self.reader, top, accepted)

    def findings(self, others: int = OTHERS, *, test: bool = True, market: "MarketSource" = None) -> Findings:
        """The library, the best `others` and the portfolio, with their significance: what `alphas --json` prints.

        What a search has not yet tested is tested now, which opens the market, unless `test` is false. `market` is
        where it is if it has moved.
        """
        from agonalpha.analysis.findings import findings

        return findings(self.reader, others, test, market)

    def caveats(self) -> list[str]:
        """What every report of this run must say."""
        return disclosure(self.reader)["caveats"]

    def holdout(self, *, cost_bps: float | None = None, market: "MarketSource" = None) -> HoldoutScores:
        """Open the sealed period, and record that in the run: what `holdout --json` prints.

        Without `cost_bps`, a dollar traded costs what it did in the search.
        """
        from agonalpha.analysis.holdout import open_holdout

        return open_holdout(self.reader, cost_bps, market)[0]

    def weights(self, *, market: "MarketSource" = None) -> "pd.DataFrame":
        """The portfolio's shares of the book before the seal, dated by the day whose return they earn."""
        from agonalpha.analysis.trading import unsealed_weights

        return unsealed_weights(self.reader, market)

    @property
    def tree(self) -> "pd.DataFrame":
        """`nodes` as a table."""
        return _frame(self.nodes(), "id")

    @property
    def alphas(self) -> "pd.DataFrame":
        """`leaders` as a table."""
        return _frame(self.leaders(), "node")

    @property
    def library(self) -> "pd.DataFrame":
        """The accepted alphas as a table."""
        return _frame(self.leaders(accepted=True), "node")

    @property
    def portfolio(self) -> "pd.DataFrame":
        """`members` as a table."""
        return _frame(self.members(), "member")

    @property
    def significance(self) -> "pd.DataFrame":
        """The portfolio and each listed alpha, with its validation figures and whether it is significant."""
        found = self.findings()
        rows = [*([found["portfolio"] | {"node": "portfolio"}] if found["portfolio"] else []), *found["alphas"]]
        kept = ("node", "expression", "sharpe", "trials", "significant", "deflated_sharpe")
        tests = [{f"validation_{key}": value for key, value in (row["validation"] or {}).items()} for row in rows]
        return _frame([{key: row[key] for key in kept} | test for row, test in zip(rows, tests, strict=True)], "node")

    @property
    def correlations(self) -> "pd.DataFrame":
        """The correlations of the listed alphas' daily PnL in the search period."""
        import pandas as pd

        found = self.findings(test=False)["correlations"]
        return pd.DataFrame(found["matrix"], found["nodes"], found["nodes"])

    def pnl(self, node: str | int) -> "pd.Series[float]":
        """The daily PnL of a node's alpha in the search period, in dollars."""
        row = self.node(node)
        if not row["winner"]:
            raise StopError(f"Node {row['id']} has no alpha, and so no PnL.")
        return _series(self.reader.simulation(row["winner"]["request"])[1], row["id"])

    def portfolio_pnl(self) -> "pd.Series[float]":
        """The portfolio's daily PnL in the search period, before costs. Its model is fitted now if need be."""
        from agonalpha.analysis.portfolio import StoredPortfolio

        held = StoredPortfolio.require(self.reader)
        if not (pnl := held.recorded_pnl()):
            from agonalpha.analysis.trading import search_pnl

            pnl = search_pnl(held, self.reader.meta())
        return _series(pnl, "portfolio")


def _total_use(roles: Collection[Mapping[str, Any]]) -> Json:
    """The tokens and dollars that the roles' models have used together. A model without a price counts no dollars."""
    tokens = sum(role["input_tokens"] + role["output_tokens"] for role in roles)
    return {"tokens": tokens, "usd": round(sum(role["usd"] or 0.0 for role in roles), 6)}


def _series(pnl: "Pnl", name: str) -> "pd.Series[float]":
    import pandas as pd

    return pd.Series(pnl.values, pd.DatetimeIndex(pnl.dates, name="date"), dtype=float, name=name)


def _frame(rows: Sequence[Mapping[str, Any]], index: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=None if rows else [index, "score", "expression"]).set_index(index)
