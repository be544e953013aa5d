"""Which of a run's alphas are listed, and so tested, and on which days."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, Member, RunMeta
from sim_adapters.errors import StopError

if TYPE_CHECKING:
    from sim_adapters.records import Alpha

OTHERS = 10
"""How many of the best nodes that were not accepted are listed after the library."""

_COPIED = ("verdict", "warnings", "accepted", "objection")


def leaders(reader: Reader, top: int | None = None, accepted: bool | None = None) -> list[Json]:
    """The nodes that have an alpha, the best first, each as one flat dict with its settings and metrics."""
    return [
        {
            "node": row.id,
            "score": row.score,
            "expression": row.expression,
            **{key: winner["settings"][key] for key in ("neutralization", "decay", "truncation")},
            **winner["metrics"],
            **{key: getattr(row, key) for key in _COPIED},
            "settings": winner["settings"],
            "request": winner["request"],
        }
        for row in reader.leaders(top, accepted)
        if (winner := row.winner)
    ]


def listed(reader: Reader, others: int = OTHERS) -> list[Json]:
    """The library, and then the best `others` that were not accepted."""
    return leaders(reader, accepted=True) + leaders(reader, others, accepted=False)


def seal_of(meta: RunMeta) -> date:
    """The first day of a local run's hold-out."""
    if "periods" not in meta:
        raise StopError(
            "Only a run on the local simulator has a market to trade on and days kept back, and this is not one."
        )
    return date.fromisoformat(meta["periods"]["seal"])


def alpha_of(row: Mapping[str, Any]) -> "Alpha":
    """The alpha of a listed node or of a member."""
    from sim_adapters.records import Alpha, Settings

    return Alpha(expression=row["expression"], settings=Settings(**row["settings"]))


def shares_of(members: Sequence[Member]) -> "list[tuple[float, Alpha]]":
    """Each member's weight and alpha."""
    return [(member["weight"], alpha_of(member)) for member in members]
