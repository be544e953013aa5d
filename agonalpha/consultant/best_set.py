"""The largest set of a ledger's alphas that BRAIN would take together, in the order in which to submit them."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agonalpha.store.ledger import AccountLedger, Filter
from sim_adapters.brain.account import Progress
from sim_adapters.brain.checks import POWER_POOL_CORRELATION, PROD_CORRELATION
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.simulator import BrainSimulator
from sim_adapters.brain.submission import rivals
from sim_adapters.errors import PauseError
from sim_adapters.scoring.self_correlation import LIMIT, Entry, obstacle
from sim_adapters.scoring.submission_order import submission_order

MOST_CANDIDATES = 1000
"""The fittest that are considered. Each needs its PnL, and BRAIN gives about 2,000 of those an hour."""
_AT_ONCE = 4


def candidates(ledger: AccountLedger, which: Filter, power_pool: bool) -> list[LedgerEntry]:
    """Those unsubmitted alphas that no known check stops on that route, the fittest first."""
    which = replace(which, status="UNSUBMITTED", passing=which.passing or not power_pool, power_pool=power_pool)
    return [entry for entry in ledger.entries(which, top=MOST_CANDIDATES) if not _correlates(entry, power_pool)]


async def fetch_series(simulator: BrainSimulator, entries: Sequence[LedgerEntry], progress: Progress) -> None:
    """Bring the ledger up to date for `best_set`: the submitted alphas of these regions, and these alphas' PnL."""
    for region in {entry.region for entry in entries}:
        await simulator.account.submitted(region, progress=progress)
    missing = [entry.id for entry in entries if not simulator.ledger.pnl(entry.id)]
    for place in range(0, len(missing), _AT_ONCE):
        if not place % 100:
            progress(f"Fetching PnL: {len(missing) - place:,} to go")
        await asyncio.gather(*map(simulator.account.pnl, missing[place : place + _AT_ONCE]))


def best_set(ledger: AccountLedger, entries: Iterable[LedgerEntry], power_pool: bool) -> list[LedgerEntry]:
    """Region by region, by rising Sharpe. An alpha whose PnL the ledger lacks is left out."""
    by_id, chosen = {entry.id: entry for entry in entries}, []
    for region in dict.fromkeys(entry.region for entry in by_id.values()):
        active = [(entry, pnl) for entry in ledger.active(region) if (pnl := ledger.pnl(entry.id))]
        taken, own = {entry.id for entry, _ in active}, rivals(active)
        local = (entry for entry in by_id.values() if entry.region == region and entry.id not in taken)
        free = [Entry(entry.id, entry.sharpe, pnl) for entry in local if (pnl := ledger.pnl(entry.id))]
        pool, limit = own, LIMIT
        if power_pool:
            free = [entry for entry in free if not obstacle(entry, own)]
            pool, limit = rivals(active, power_pool=True), POWER_POOL_CORRELATION
        chosen += [by_id[name] for name in submission_order(free, pool, limit).admitted]
    return chosen


async def checked_best_set(
    simulator: BrainSimulator, ledger: AccountLedger, entries: Sequence[LedgerEntry], progress: Progress
) -> list[LedgerEntry]:
    """`best_set`, chosen again until BRAIN has given each member's correlation with its own pool, or gives no more."""
    power_pool, left = simulator.options.power_pool, {entry.id: entry for entry in entries}
    while True:
        chosen = best_set(ledger, left.values(), power_pool)
        try:
            for entry in reversed(chosen):
                if (entry.power_pool_correlation if power_pool else entry.prod_correlation) is None:
                    progress(f"Asking for the correlation of {entry.id}")
                    await simulator.submitter.correlation(entry.id, "power-pool" if power_pool else "prod")
                    left[entry.id] = ledger.entry(entry.id) or entry
        except PauseError as pause:
            progress(f"Not all are checked. {pause}")
            return best_set(ledger, (each for each in left.values() if not _correlates(each, power_pool)), power_pool)
        if not any(_correlates(left[entry.id], power_pool) for entry in chosen):
            return [left[entry.id] for entry in chosen]
        left = {name: entry for name, entry in left.items() if not _correlates(entry, power_pool)}


def _correlates(entry: LedgerEntry, power_pool: bool) -> bool:
    if power_pool:
        return (entry.power_pool_correlation or 0) > POWER_POOL_CORRELATION
    return (entry.prod_correlation or 0) > PROD_CORRELATION
