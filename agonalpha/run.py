"""The query layer: everything that shows a run, finished or live, reads it through `Run`."""

from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import func, select

from agonalpha.store.folder import DEFAULT_RUN, is_served
from agonalpha.store.reader import NoRunError, Reader
from agonalpha.store.schema import nodes
from scheduler.rules import ROOT
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    import pandas as pd

    from roles.artifact import Artifact
    from roles.calls import ModelCall

Row = dict[str, Any]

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
        self._reader = Reader(path)
        self._db = self._reader.connection

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def status(self) -> Row:
        """The state, the counts, the budget, and what each worker is waiting for."""
        meta = self._reader.meta()
        if meta.get("serving", True) and not is_served(self.path):
            meta = self._reader.meta()  # the daemon may have ended in good order since the first look
            if meta.get("serving", True):
                meta |= {"state": "crashed", "reason": "The daemon ended without warning.", "workers": []}
        counts = {"done": 0, "pending": 0, "discarded": 0}
        counts |= dict(self._db.execute(select(nodes.c.status, func.count()).group_by(nodes.c.status)).all())
        simulations, _ = self._reader.simulations()
        accepted = self._db.scalar(select(func.count()).where(nodes.c.accepted))
        roles = self._reader.spend("role")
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
        }

    @property
    def platform(self) -> Row | None:
        """The simulator's name and the run's settings; None for a run that was made from a log."""
        return self._reader.meta().get("platform")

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
        return self._reader.artifact(self.node(node)["id"])

    def calls(self, node: str | int) -> "list[ModelCall]":
        """Every call that a node made to a model, in full."""
        return self._reader.calls(self.node(node)["id"])

    def members(self) -> list[Row]:
        """The portfolio, the heaviest member first: expression, settings, share of the book, and what it adds."""
        members: list[Row] = self._reader.meta().get("portfolio", [])
        return members

    def leaders(self, top: int | None = None, *, accepted: bool | None = None) -> list[Row]:
        """Nodes that have an alpha, best first, each with its settings and metrics. The library is the accepted."""
        query = select(nodes).where(nodes.c.winner.is_not(None)).order_by(nodes.c.score.desc(), nodes.c.number)
        if accepted is not None:
            query = query.where(nodes.c.accepted == accepted)
        return [
            {
                "node": row.id,
                "score": row.score,
                "expression": row.expression,
                **{key: row.winner["settings"][key] for key in ("neutralization", "decay", "truncation")},
                **row.winner["metrics"],
                **{key: getattr(row, key) for key in ("verdict", "warnings", "accepted", "objection")},
            }
            for row in self._db.execute(query.limit(top))
        ]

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

    def pnl(self, node: str | int) -> "pd.Series[float]":
        """The daily PnL of a node's alpha in the search period, in dollars."""
        import pandas as pd

        row = self.node(node)
        pnl = self._reader.pnl(self._reader.paid_step(row["winner"]["request"])) if row["winner"] else None
        if pnl is None:
            raise StopError(f"Node {row['id']} has no alpha, and so no PnL.")
        return pd.Series(pnl.values, pd.DatetimeIndex(pnl.dates, name="date"), dtype=float, name=row["id"])


def _frame(rows: list[Row], index: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=None if rows else [index, "score", "expression"]).set_index(index)
