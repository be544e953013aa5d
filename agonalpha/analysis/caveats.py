"""What every report of a run must say of its unseen days, and of how it was scored."""

from collections.abc import Iterator

from agonalpha.results import Disclosure
from agonalpha.store.reader import Reader
from agonalpha.store.records import MarketRead, RunMeta
from sim_adapters.local.method import METHOD


def disclosure(reader: Reader) -> Disclosure:
    """When the hold-out was opened, and every reason to trust the run's figures less."""
    meta = reader.meta()
    openings = meta.get("openings", [])
    since = reader.simulations() - openings[0]["simulations"] if openings else 0
    continued = since and (
        f"This run was continued for {since:,} simulations after its hold-out was opened on "
        f"{openings[0]['time'][:10]}, so the hold-out is no longer an untouched test of it."
    )
    stored = meta.get("holdout")
    latest = stored and {"period": stored["period"], "cost_bps": stored["cost_bps"], "combined": stored["combined"]}
    return {
        "holdout": {"openings": openings, "continued": bool(since), "latest": latest},
        "validation_read_before": bool(validation_reads(meta)),
        "earlier_method": has_earlier_method(meta),
        "caveats": [*([continued] if continued else []), *standing_caveats(meta)],
    }


def has_earlier_method(meta: RunMeta) -> bool:
    """Whether the run is a local one that another version of the backtester scored."""
    return "periods" in meta and meta["periods"].get("method", 1) != METHOD


def validation_reads(meta: RunMeta) -> list[MarketRead]:
    """The reads of the run's validation period that came before one of its starts."""
    return [read for read in meta.get("reads", []) if read["first"] <= meta["periods"]["last"]]


def read_through(meta: RunMeta) -> str | None:
    """The last day of the validation period that one of those reads reached. Only later days can still test."""
    return max((min(read["last"], meta["periods"]["last"]) for read in validation_reads(meta)), default=None)


def standing_caveats(meta: RunMeta) -> Iterator[str]:
    """The caveats that are known when a search starts."""
    if has_earlier_method(meta):
        yield (
            "This run was scored by an earlier backtester, which traded at closes where nobody could, so its stored "
            "figures may be too good. A new run that is begun from it with --from scores its alphas again."
        )
    if reads := validation_reads(meta):
        yield (
            f"The validation period had been read before, {_by_whom(reads)}. "
            f"Since then, the days up to {read_through(meta)} count towards no significance."
        )
    if reads := [read for read in meta.get("reads", []) if read["last"] >= meta["periods"]["seal"]]:
        yield f"The hold-out had been read before, {_by_whom(reads)}, so it is not an untouched test."
    if "periods" in meta and meta["periods"].get("exposed"):
        yield (
            "This run seals more days than its market does. Before it began, `simulate` and other runs could read "
            "days that it is tested on, and left no record of that."
        )


def _by_whom(reads: list[MarketRead]) -> str:
    commands = " and ".join(dict.fromkeys(f"`{read['by']}`" for read in reads))
    return f"by {commands}, first on {min(read['time'] for read in reads)[:10]}"
