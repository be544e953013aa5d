"""The query layer: everything that shows a run, finished or live, reads it through `Run`."""

from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sqlalchemy import func, select

from agonalpha.analysis import listing
from agonalpha.analysis.listing import OTHERS, Row
from agonalpha.store.folder import DEFAULT_RUN, is_served
from agonalpha.store.reader import NoRunError, Reader
from agonalpha.store.schema import nodes
from scheduler.rules import ROOT
from sim_adapters.errors import StopError
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

if TYPE_CHECKING:
    import pandas as pd

    from roles.artifact import Artifact
    from roles.llm.calls import ModelCall
    from sim_adapters.importer.open import MarketSource
    from sim_adapters.records import Pnl

_LISTED = ("id", "parent", "status", "score", "reward", "expression", "verdict", "warnings", "accepted", "objection")


def open_run(path: str | PathLike[str] = DEFAULT_RUN) -> "Run":
    """Open a run for reading, even while it is being served."""
    return Run(Path(path))


def stored_meta(folder: Path) -> Row:
    """What a run remembers of its own setup; nothing if there is no run yet."""
    try:
        with closing(Reader(folder)) as reader:
            return reader.meta()
    except NoRunError:
        return {}


class Run:
    """A run folder. Each call reads the latest commit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.reader = Reader(path)
        self._db = self.reader.connection

    def close(self) -> None:
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def status(self) -> Row:
        """The state, the counts, the budget, and what each worker is waiting for."""
        meta = self.reader.meta()
        if meta.get("serving", True) and not is_served(self.path):
            meta = self.reader.meta()  # the daemon may have ended in good order since the first look
            if meta.get("serving", True):
                meta |= {"state": "crashed", "reason": "The daemon ended without warning.", "workers": []}
        counts = {"done": 0, "pending": 0, "discarded": 0}
        counts |= dict(self._db.execute(select(nodes.c.status, func.count()).group_by(nodes.c.status)).all())
        simulations, _ = self.reader.simulations()
        accepted = self._db.scalar(select(func.count()).where(nodes.c.accepted)) or 0
        roles = self.reader.spend("role")
        tokens = sum(role["input_tokens"] + role["output_tokens"] for role in roles.values())
        usd = round(sum(role["usd"] or 0.0 for role in roles.values()), 6)
        totals = {"tokens": tokens, "usd": usd if all(role["usd"] is not None for role in roles.values()) else None}
        spent = {
            "nodes": counts["done"],
            "simulations": simulations,
            "tokens": tokens,
            "usd": usd,
            "hours": round(meta.get("seconds", 0) / 3600, 4),
            "patience": (meta.get("streaks") or {}).get("stale", 0),
        }
        each = {name: total and total / accepted for name, total in totals.items()} if accepted else None
        holdout, caveats = _openings(meta, simulations)
        return {
            "state": meta.get("state", "running"),
            "reason": meta.get("reason"),
            "run": str(self.path),
            "platform": meta.get("platform"),
            "simulations": simulations,
            "nodes": counts,
            "accepted": accepted,
            "portfolio": len(meta.get("portfolio", [])),
            "best": self._db.scalar(select(func.max(nodes.c.score))),
            "budget": {
                name: {"limit": cap, "spent": spent[name], "left": round(max(cap - spent[name], 0), 6)}
                for name, cap in meta.get("caps", {}).items()
            },
            "spend": totals | {"roles": roles, "per_accepted": each and each | {"simulations": simulations / accepted}},
            "workers": meta.get("workers", []),
            "holdout": holdout,
            "caveats": caveats,
        }

    @property
    def platform(self) -> Row | None:
        """The simulator's name and the run's settings; None for a run that was made from a log."""
        return self.reader.meta().get("platform")

    def nodes(self) -> list[Row]:
        """Every node in the order of dispatch, the root first, with its subtree's completed and pending visits."""
        rows = self._db.execute(select(*(nodes.c[name] for name in _LISTED)).order_by(nodes.c.number)).all()
        found: dict[str, Row] = {ROOT: dict.fromkeys(_LISTED) | {"id": ROOT, "status": ROOT, "depth": 0}}
        found[ROOT] |= {"visits": 0, "pending": 0}
        for row in rows:
            node = found[row[0]] = dict(zip(_LISTED, row, strict=True))
            node["depth"] = found[node["parent"]]["depth"] + 1
            node["visits"], node["pending"] = int(node["status"] == "done"), int(node["status"] == "pending")
        for node in reversed(found.values()):
            if node["parent"]:
                found[node["parent"]]["visits"] += node["visits"]
                found[node["parent"]]["pending"] += node["pending"]
        return list(found.values())

    def node(self, node: str | int) -> Row:
        """One node, with its winner's figures and the decision that chose its parent. `7` stands for `0007`."""
        row = self._db.execute(select(nodes).where(nodes.c.id == str(node).zfill(4))).mappings().first()
        if row is None:
            raise StopError(f"{self.path} has no node {node}. `agonalpha tree show` lists them.")
        return dict(row)

    def artifact(self, node: str | int) -> "Artifact | None":
        """A completed node's report and review."""
        return self.reader.artifact(self.node(node)["id"])

    def calls(self, node: str | int) -> "list[ModelCall]":
        """Every call that a node made to a model, in full."""
        return self.reader.calls(self.node(node)["id"])

    def members(self) -> list[Row]:
        """The portfolio, the heaviest member first: expression, settings, share of the book, and what it adds."""
        members: list[Row] = self.reader.meta().get("portfolio", [])
        return members

    def leaders(self, top: int | None = None, *, accepted: bool | None = None) -> list[Row]:
        """Nodes that have an alpha, best first, each with its settings and metrics. The library is the accepted."""
        return listing.leaders(self.reader, top, accepted)

    def findings(self, others: int = OTHERS, *, test: bool = True, market: "MarketSource" = None) -> Row:
        """The library, the best `others` and the portfolio, with their significance: what `alphas --json` prints.

        What a search has not yet tested is tested now, which opens the market, unless `test` is false. `market` is
        where it is if it has moved.
        """
        from agonalpha.analysis.findings import findings

        status = self.status()
        return findings(self.reader, others, test, market) | {key: status[key] for key in ("holdout", "caveats")}

    def caveats(self) -> list[str]:
        """What every report of this run must say."""
        return _openings(self.reader.meta(), self.reader.simulations()[0])[1]

    def holdout(self, *, cost_bps: float = DEFAULT_COST_BPS, market: "MarketSource" = None) -> Row:
        """Open the sealed period, and record that in the run: what `holdout --json` prints."""
        from agonalpha.analysis.holdout import open_holdout

        return open_holdout(self, cost_bps, market)[0]

    def weights(self, *, market: "MarketSource" = None) -> "pd.DataFrame":
        """The portfolio's shares of the book before the seal, dated by the day whose return they earn."""
        from agonalpha.analysis.holdout import unsealed_weights

        return unsealed_weights(self.reader.meta(), market)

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
        return _frame(
            [
                {key: row[key] for key in kept} | {f"validation_{k}": v for k, v in (row["validation"] or {}).items()}
                for row in rows
            ],
            "node",
        )

    @property
    def correlations(self) -> "pd.DataFrame":
        """The correlations of the listed alphas' daily PnL in the search period."""
        import pandas as pd

        found = self.findings(test=False)["correlations"]
        return pd.DataFrame(found["matrix"], found["nodes"], found["nodes"])

    def pnl(self, node: str | int) -> "pd.Series[float]":
        """The daily PnL of a node's alpha in the search period, in dollars."""
        row = self.node(node)
        pnl = self.reader.pnl(self.reader.paid_step(row["winner"]["request"])) if row["winner"] else None
        if pnl is None:
            raise StopError(f"Node {row['id']} has no alpha, and so no PnL.")
        return _series(pnl, row["id"])

    def portfolio_pnl(self) -> "pd.Series[float]":
        """The members' daily PnL in the search period, each times its share of the book."""
        from agonalpha.analysis.findings import portfolio_pnl

        return _series(portfolio_pnl(self.reader, listing.members_of(self.reader.meta())), "portfolio")


def _openings(meta: Row, simulations: int) -> tuple[Row, list[str]]:
    """When the hold-out was opened, and the caveat of a run that has gone on since."""
    openings = meta.get("openings", [])
    since = simulations - openings[0]["simulations"] if openings else 0
    caveat = since and (
        f"This run was continued for {since:,} simulations after its hold-out was opened on "
        f"{openings[0]['time'][:10]}, so the hold-out is no longer an untouched test of it."
    )
    return {"openings": openings, "continued": bool(since)}, [caveat] if caveat else []


def _series(pnl: "Pnl", name: str) -> "pd.Series[float]":
    import pandas as pd

    return pd.Series(pnl.values, pd.DatetimeIndex(pnl.dates, name="date"), dtype=float, name=name)


def _frame(rows: list[Row], index: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=None if rows else [index, "score", "expression"]).set_index(index)
