"""Who gets a slot, and what becomes of simulations that the platform cannot finish."""

import asyncio

import pytest

from agonalpha import open_run
from sim_adapters.errors import PauseError, RepairError, StopError, UsageError
from sim_adapters.fastexpr import check
from tests.support.commands import events
from tests.support.stage import altered, answer, losses, proposing, until

HEAVY = {"status": "ERROR", "message": "Your simulation probably took too much resource <linkToCommonErrorMessages>"}


async def test_the_most_urgent_get_the_next_slot_and_the_limit_is_kept(stage):
    client = stage.client(slots=1)
    await client.describe()
    urgencies = {"a": 0.2, "b": 0.8, "c": 0.2, "d": 1.0}
    await asyncio.gather(*(client.start(stage.alpha(name), urgency=urgency) for name, urgency in urgencies.items()))
    assert (stage.account.posted, stage.account.most_at_once) == (["d", "b", "a", "c"], 1)


async def test_batches_are_spread_over_the_slots_and_kept_within_the_quota(serve):
    stage = await serve(multi=True, quota=16)
    client = stage.client()
    await client.describe()
    await asyncio.gather(*(stage.record(client, "a", decay=decay) for decay in range(12)))
    assert [len(job.requests) for job in stage.account.jobs] == [4, 4, 4]
    more = await asyncio.gather(*(stage.record(client, "b", decay=n) for n in range(12)), return_exceptions=True)
    assert sum(isinstance(each, PauseError) for each in more) == 8


async def test_a_batch_that_comes_back_in_another_order_gives_each_its_own_result(serve):
    stage = await serve(multi=True)
    backwards = altered(
        lambda content: content | {"children": content["children"][::-1]} if "children" in content else content
    )
    stage.fault(r"GET /simulations/\w+", backwards, always=True)
    client = stage.client(slots=1)
    await client.describe()
    variants = {}, {"decay": 5}, {"nan_handling": "ON"}
    for record in await asyncio.gather(*(stage.record(client, "a", **variant) for variant in variants)):
        assert stage.account.alphas[record.id].record.alpha == record.alpha


async def test_a_400_fails_only_its_own_item_and_never_blames_a_candidate_for_the_runs_settings(serve):
    stage = await serve(multi=True)
    client = stage.client(slots=1)
    await client.describe()
    good, blank = await asyncio.gather(stage.record(client, "a"), stage.record(client, " "), return_exceptions=True)
    assert (good.alpha.expression, type(blank)) == ("a", RepairError)
    stage.fault("POST /simulations", answer(400, {"settings": {"universe": ['"ALL" is not a valid choice.']}}))
    with pytest.raises(StopError, match="brain sync"):
        await stage.record(client, "b")


async def test_settings_that_the_account_lacks_cost_nothing(stage):
    with pytest.raises(UsageError, match=r"no universe TOP77 in USA\. Choose from ALL, TOP3000"):
        await stage.client(settings={"universe": "TOP77"}).describe()
    with pytest.raises(RepairError, match="no neutralization SLOW"):
        await stage.record(stage.client(), "a", neutralization="SLOW")
    assert stage.count("POST /simulations") == 0


async def test_an_operator_that_only_the_account_knows_is_checked_by_its_signature(stage):
    novel = {"name": "ts_novel", "scope": ["REGULAR"], "definition": "ts_novel(x, d, k = 2)"}
    stage.fault("GET /operators", altered(lambda known: [novel, *(x for x in known if x["name"] != "rank")]))
    catalogue = (await stage.client().describe()).catalogue
    assert [check(text, catalogue).ok for text in ("ts_novel(a, 5, k=3)", "ts_novel(a)", "rank(a)")] == [1, 0, 0]


async def test_fields_and_pnl_come_from_the_cache_and_submitted_alphas_head_the_library(stage, tmp_path):
    client = stage.client()
    await client.describe()
    record = await stage.record(client, "rank(a)")
    await client.submit(record.id)
    stage.heard.clear()
    run = await stage.search(tmp_path / "run", proposing("2 * rank(a)"))
    assert stage.count(f"GET /data-fields|GET /alphas/{record.id}/recordsets/pnl") == 0
    assert f"with {record.id} in the library" in run.artifact(1).report.trials[0].reason


async def test_pnl_is_fetched_only_for_those_that_could_survive_and_the_review_simulates_nothing(stage, tmp_path):
    texts = "rank(a)", "rank(returns)", "rank(ts_delay(returns, 7))", "rank(b)"
    run = await stage.search(tmp_path / "run", proposing(*texts), candidates=4)
    assert (stage.count(r"GET .*/pnl"), len(stage.account.posted)) == (2, 4)
    assert "re-execution" in run.artifact(1).review.audits


async def test_a_correlation_check_that_fails_later_is_no_evidence_against_a_record(stage):
    client = stage.client()
    record = await stage.record(client, "rank(a)")
    content = stage.account.alphas[record.id].json["is"]
    content["checks"][-1]["result"] = "FAIL"
    assert await client.confirm(record) == record
    content["sharpe"], content["checks"][0]["result"] = 0.5, "FAIL"
    fresh = await client.confirm(record)
    assert (fresh.metrics.sharpe, fresh.failed_checks) == (0.5, ["LOW_SHARPE"])


@pytest.mark.parametrize(("failures", "fate"), [(1, "advanced"), (99, "rejected")])
async def test_a_fault_of_the_platform_is_worth_one_more_try(stage, tmp_path, failures, fate):
    stage.account.endings["rank(d)"] = [HEAVY] * failures
    run = await stage.search(tmp_path / "run", proposing("rank(d)", "rank(h)"), client=stage.client(slots=1))
    assert (run.artifact(1).report.trials[0].fate, stage.account.posted.count("rank(d)")) == (fate, 2)
    assert losses(run) == ["failed"] * min(failures, 2)


async def test_an_outage_pauses_the_run_and_becomes_no_score(stage, tmp_path, monkeypatch):
    monkeypatch.setattr("sim_adapters.losses.FIRST_REST", 0.1)
    texts = "rank(a)", "rank(b)"
    stage.account.endings = {text: [{"status": "FAIL"}] * 99 for text in texts}
    searching = asyncio.create_task(stage.search(tmp_path / "run", proposing(*texts), client=stage.client(slots=1)))
    await until(lambda: any("in a row were lost" in event.get("reason", "") for event in events(tmp_path / "run")))
    with open_run(tmp_path / "run") as run:
        assert run.status()["nodes"] == {"done": 0, "pending": 1, "discarded": 0}
    stage.account.endings.clear()
    run = await searching
    assert all(trial.evidence for trial in run.artifact(1).report.trials)
    assert run.status()["simulations"] == len(stage.account.posted)
