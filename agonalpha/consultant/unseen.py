"""A BRAIN run's look at its test period, which it takes when it ends or waits for the quota. No role reads it."""

import asyncio
from contextlib import suppress

from agonalpha.consultant.best_set import best_set, candidates, fetch_series
from agonalpha.consultant.significance import LEAST_SHARPE, discoveries, p_value
from agonalpha.journal.simulations import result_of
from agonalpha.store.ledger import AccountLedger, Filter
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, TestPeriodRecord
from roles.step_id import StepId
from sim_adapters.brain.account import UnknownAlphaError
from sim_adapters.brain.ledger import LedgerEntry
from sim_adapters.brain.simulator import BrainSimulator
from sim_adapters.protocol import Simulator


async def look_at_test_period(simulator: Simulator, reader: Reader, *, online: bool) -> TestPeriodRecord | None:
    """Test every alpha of the run, and choose what to recommend. None if it has no alpha with a test period yet.

    Unless it is `online`, only alphas whose PnL the ledger has can be recommended.
    """
    assert isinstance(simulator, BrainSimulator)
    ledger, power_pool = simulator.ledger, simulator.options.power_pool
    assert isinstance(ledger, AccountLedger)
    steps = {result.record.id: (step, result.record) for step in reader.paid_steps() if (result := result_of(step))}
    for alpha_id, (_, record) in steps.items() if online else ():
        if record.metrics.sharpe >= LEAST_SHARPE and not ledger.entry(alpha_id):  # the run has moved machines
            with suppress(UnknownAlphaError):
                simulator.account.enter([await simulator.account.alpha(alpha_id)], simulator.options.source)
    entries = {entry.id: entry for entry in ledger.entries(Filter(ids=list(steps))) if entry.test_t is not None}
    if not entries:
        return None
    found = discoveries(ledger, Filter(ids=list(entries)))
    passing = candidates(ledger, Filter(ids=list(found.levels)), power_pool)
    if online:
        await fetch_series(simulator, passing, lambda _: None)
    ids = {step.request: alpha_id for alpha_id, (step, _) in steps.items() if alpha_id in entries}
    won = {
        ids[row.winner["request"]]: row.id for row in reader.leaders() if row.winner and row.winner["request"] in ids
    }
    of_winners = [entry for entry in passing if entry.id in won]
    best, order = await asyncio.to_thread(
        lambda: [best_set(ledger, each, power_pool) for each in (passing, of_winners)]
    )

    def figures(entry: LedgerEntry) -> Json:
        test: Json = {
            "sharpe": entry.test_sharpe,
            "p_value": p_value(entry.test_t or 0),
            "level": found.levels.get(entry.id, 0),
        }
        if entry.id in found.outdone:
            test["objection"] = "a part of it did as well"
        elif (entry.train_sharpe or 0) < LEAST_SHARPE:
            test["objection"] = "it was too weak before the test period"
        whole = {"sharpe": entry.sharpe, "fitness": entry.fitness, "turnover": entry.turnover}
        failed = [] if power_pool and entry.power_pool else entry.failed
        return {"validation": test, "significant": entry.id in found.levels, "whole": whole, "failed_checks": failed}

    sample = next(iter(entries.values()))
    return {
        "first": sample.test_start or "",
        "last": sample.end_date or "",
        "tested": found.alphas,
        "significant": len(found.levels),
        "nodes": {node: figures(entries[alpha_id]) for alpha_id, node in won.items()},
        "order": [won[entry.id] for entry in order],
        "recommended": [
            {
                "id": entry.id,
                "trial": str(StepId.parse(steps[entry.id][0].source).with_action("")),
                "expression": entry.expression,
            }
            | figures(entry)
            for entry in best
        ],
    }
