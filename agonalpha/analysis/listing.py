"""Which of a run's alphas are listed, and so tested, and on which days."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from sim_adapters.records import Alpha

Row = dict[str, Any]

OTHERS = 10
"""How many of the best nodes that were not accepted are listed after the library."""

_COPIED = ("verdict", "warnings", "accepted", "objection")


def leaders(reader: Reader, top: int | None = None, accepted: bool | None = None) -> list[Row]:
    query = select(nodes.c.id, nodes.c.score, nodes.c.expression, nodes.c.winner, *(nodes.c[key] for key in _COPIED))
    query = query.where(nodes.c.winner.is_not(None)).order_by(nodes.c.score.desc(), nodes.c.number)
    if accepted is not None:
        query = query.where(nodes.c.accepted == accepted)
    return [
        {
            "node": node,
            "score": score,
            "expression": expression,
            **{key: winner["settings"][key] for key in ("neutralization", "decay", "truncation")},
            **winner["metrics"],
            **dict(zip(_COPIED, copied, strict=True)),
            "settings": winner["settings"],
            "request": winner["request"],
        }
        for node, score, expression, winner, *copied in reader.connection.execute(query.limit(top))
    ]


def listed(reader: Reader, others: int = OTHERS) -> list[Row]:
    return leaders(reader, accepted=True) + leaders(reader, others, accepted=False)


def portfolio_key(members: Sequence[Row]) -> str:
    """Equal for portfolios that hold the same book."""
    held = sorted((member["request"], member["sign"], member["weight"]) for member in members)
    return hashlib.sha256(json.dumps(held).encode()).hexdigest()


def seal_of(meta: Mapping[str, Any]) -> date:
    """The first day of a local run's hold-out."""
    if "periods" not in meta:
        raise StopError(
            "Only a run on the local simulator has a market to trade on and days kept back, and this is not one."
        )
    return date.fromisoformat(meta["periods"]["seal"])


def members_of(meta: Mapping[str, Any]) -> list[Row]:
    members: list[Row] = meta.get("portfolio", [])
    if not members:
        raise StopError("The portfolio is empty: no alpha has earned a place in it yet.")
    return members


def alpha_of(row: Row) -> "Alpha":
    from sim_adapters.records import Alpha, Settings

    return Alpha(expression=row["expression"], settings=Settings(**row["settings"]))


def shares_of(members: Sequence[Row]) -> "list[tuple[float, Alpha]]":
    return [(member["weight"], alpha_of(member)) for member in members]
