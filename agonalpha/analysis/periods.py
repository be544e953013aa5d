"""The days that a local run keeps back: their dates, their fingerprints, and who else has read them."""

from datetime import date, timedelta
from pathlib import Path

from agonalpha.store.records import MarketRead, RunMeta, UnseenPeriods
from agonalpha.unseen import now, reads_of, record_read
from agonalpha.wording import successor_command
from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.method import METHOD
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.market import Market, Periods
from sim_adapters.market.periods import days_before
from sim_adapters.market.store import is_store
from sim_adapters.protocol import Simulator


def keep_back(market: Market, periods: Periods, stored: RunMeta, folder: Path) -> UnseenPeriods:
    """What a run stores of its unseen days, at a start. A resume keeps what its first start stored.

    Raises `StopError` if it would validate on days that the market has sealed, or if those that it has been
    validated on have changed.
    """
    unseen, sealed = periods.validation, periods.holdout
    is_sealed = market.synthetic or (market.source and is_store(market.source))  # a mere file has no seal of its own
    if is_sealed and unseen.last >= market.holdout_start:
        raise UsageError(
            f"The market {market.name} is sealed from {market.holdout_start}, and with this holdout_start the run "
            f"would validate on days up to {unseen.last}. Leave holdout_start out, give an earlier one, or import the "
            "market again with the --holdout-start that you want."
        )
    if kept := stored.get("periods"):
        if changed := changed_days(market, kept, holdout=False):
            raise StopError(
                f"{folder} cannot be resumed: {changed} Restore the market, or go on from its alphas with "
                f"`{successor_command(folder)}`."
            )
        if "fingerprints" in kept:
            return kept
    seal = sealed.first if sealed else market.dates[-1].item() + timedelta(days=1)
    ends = {"validation": unseen.last, "holdout": market.dates[-1].item()}
    stored_periods: UnseenPeriods = {
        "first": str(unseen.first),
        "last": str(unseen.last),
        "seal": str(seal),
        "method": METHOD,
        "exposed": market.seal(seal) < market.seal(),
        "fingerprints": {name: [str(last), _fingerprint(market, last)] for name, last in ends.items()},
    }
    if market.added:
        stored_periods["added"] = market.added
    return stored_periods


def keep_fields(simulator: Simulator, stored: RunMeta) -> Simulator:
    """The simulator of a stored run, which is not yet loaded, blind to the fields that its market has gained since."""
    if isinstance(simulator, LocalSimulator) and "periods" in stored:
        simulator.added = stored["periods"].get("added", [])
    return simulator


def changed_days(market: Market, periods: UnseenPeriods, *, holdout: bool) -> str | None:
    """A sentence naming the first of a run's unseen periods whose data is no longer what the run began with."""
    for name, words in (("validation", "validation period"), ("holdout", "hold-out"))[: 1 + holdout]:
        last, fingerprint = periods.get("fingerprints", {}).get(name, ("", ""))
        if last and _fingerprint(market, date.fromisoformat(last)) != fingerprint:
            return f"The data of the {words} in {market.name} has changed since the run began."
    return None


def announce_seal(market: Market, periods: UnseenPeriods, folder: Path) -> None:
    """Record a seal that is not the market's own, so that backtests and other runs know of it."""
    if market.seal(date.fromisoformat(periods["seal"])) != market.seal():
        read: MarketRead = {"time": now(), "by": "serve", "first": str(market.dates[0]), "last": periods["last"]}
        record_read(market, read | {"run": str(folder), "seal": periods["seal"]})


def reads_by_others(market: Market, meta: RunMeta, folder: Path) -> list[MarketRead]:
    """The reads that the run knows of, and any new ones that reach its unseen days."""
    periods, known = meta["periods"], meta.get("reads", [])
    own = {opening["time"] for opening in meta.get("openings", [])}
    return known + [
        read
        for read in (*meta.get("inherited", {}).get("reads", ()), *reads_of(market))
        if read["last"] >= periods["first"]
        and read not in known
        and read.get("seal") != periods["seal"]
        and read.get("run") != str(folder.resolve())
        and not (read["by"] == "holdout" and read["time"] in own)  # the run has moved since it opened the hold-out
    ]


def _fingerprint(market: Market, last: date) -> str:
    return market.head(max(days_before(market.dates, last + timedelta(days=1)), 1)).fingerprint
