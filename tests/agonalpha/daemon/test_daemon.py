import asyncio
import hashlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import agonalpha
from agonalpha import PauseError, RetryError, StopError, open_run
from agonalpha.daemon import daemon
from agonalpha.store.schema import metadata
from agonalpha.verify.replay import read_log
from tests.support.commands import PATIENCE, events, frozen_files
from tests.support.runs import sql
from tests.support.toy import ToyProposer, ToySimulator, toy_search


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(daemon, "RETRY_WAITS", (0, 0))


class Failing(ToySimulator):
    def __init__(self, *faults, after=0):
        super().__init__()
        self.faults, self.after = list(faults), after

    async def result(self, handle):
        if self.faults and len(self.started) > self.after:
            raise self.faults.pop()
        return await super().result(handle)


async def test_ten_workers_run_at_once_and_their_log_replays(tmp_path):
    run = await toy_search(tmp_path, nodes=30, workers=10, tournament={"candidates": 4})
    assert [event["type"] for event in events(tmp_path)[1:11]] == ["dispatch"] * 10
    assert run.status()["nodes"] == {"done": 30, "pending": 0, "discarded": 0}
    assert (read_log(tmp_path).replay().ok, read_log(tmp_path).replay().decisions) == (True, 30)
    child = next(row for row in run.nodes() if row["depth"] == 2)
    parent_file = tmp_path / "nodes" / child["parent"] / "report.json"
    assert run.artifact(child["id"]).report.parent_hash == hashlib.sha256(parent_file.read_bytes()).hexdigest()
    assert len(run.pnl(child["id"])) == 244
    assert run.tree.loc["root", "visits"] == 30


@pytest.mark.parametrize("cap", [31, 32, 100, 333])
async def test_the_simulation_cap_is_never_passed_and_no_tournament_is_left_half_done(tmp_path, cap):
    simulator = ToySimulator()
    status = (await toy_search(tmp_path, simulator, workers=10, budget={"simulations": cap})).status()
    assert cap - 32 < status["simulations"] == len(simulator.started) <= cap
    assert (status["state"], status["nodes"]["pending"]) == ("finished", 0)
    assert "--simulations" in status["reason"]


async def test_two_workers_with_one_alpha_pay_for_one_simulation(tmp_path):
    simulator = ToySimulator({"rank(a + b)": 1}, seconds=0.05)
    proposer = ToyProposer({"0001": ["rank(a+b)"], "0002": ["rank( B + a )"]}, revising=False)
    run = await toy_search(tmp_path, simulator, proposer, nodes=2, workers=2)
    assert len(simulator.started) == run.status()["simulations"] == 1
    assert [run.artifact(node).report.trials[0].evidence.origin for node in (1, 2)] == ["simulated", "cached"]


async def test_ten_nodes_without_a_new_simulation_end_the_run(tmp_path):
    proposer = ToyProposer({f"{node:04d}": ["a"] for node in range(50)}, revising=False)
    for _ in range(2):
        status = (await toy_search(tmp_path, ToySimulator({"a": 1}), proposer, nodes=50)).status()
        assert (status["state"], status["nodes"]["done"], status["simulations"]) == ("finished", 11, 1)


@pytest.mark.parametrize("fault", [StopError("the key is wrong"), RetryError("no route"), KeyError("a bug")])
async def test_when_every_pipeline_fails_the_run_stops_with_the_cause_and_no_score(tmp_path, fault):
    with pytest.raises(agonalpha.AgonAlphaError, match=fault.args[0]):
        await toy_search(tmp_path, Failing(*[fault] * 9999), nodes=20, workers=4)
    status = open_run(tmp_path).status()
    assert status["nodes"] == {"done": 0, "pending": 4, "discarded": 0}
    assert fault.args[0] in status["reason"]
    healthy = ToySimulator()
    assert (await toy_search(tmp_path, healthy, nodes=4, workers=4)).status()["simulations"] == status[
        "simulations"
    ] + len(healthy.started)


async def test_a_pipeline_that_cannot_run_is_discarded_but_not_without_end(tmp_path):
    class Unreachable(ToyProposer):
        async def propose(self, brief, count):
            if brief.context.node != "0002":
                raise RetryError("no route")
            return await super().propose(brief, count)

    with pytest.raises(StopError, match="no route"):
        await toy_search(tmp_path, proposer=Unreachable(), nodes=20)
    assert open_run(tmp_path).status()["nodes"] == {"done": 1, "pending": 1, "discarded": 4}
    assert read_log(tmp_path).replay().ok


@pytest.mark.parametrize("fault", [RetryError("a blip"), PauseError("quota", seconds=0.01)])
async def test_a_passing_fault_changes_nothing_and_costs_nothing(tmp_path, fault):
    shaken, calm = Failing(fault, after=20), ToySimulator()
    await toy_search(tmp_path / "shaken", shaken, nodes=2)
    await toy_search(tmp_path / "calm", calm, nodes=2)
    assert not shaken.faults
    assert (shaken.started, frozen_files(tmp_path / "shaken")) == (calm.started, frozen_files(tmp_path / "calm"))


async def test_a_start_whose_reply_was_lost_is_charged_again_where_starts_are_metered(tmp_path):
    class Lossy(ToySimulator):
        async def start(self, alpha, *, urgency=0.0):
            handle = await super().start(alpha)
            if len(self.started) == 1:
                raise RetryError("connection reset")
            return handle

    simulator = Lossy({"a": 1}, metered=True)
    run = await toy_search(tmp_path, simulator, ToyProposer({"0001": ["a"]}, revising=False))
    assert (simulator.started, run.status()["simulations"]) == (["a", "a"], 2)


async def test_cancelling_stops_the_search_and_status_tells_what_workers_wait_for(tmp_path):
    simulator = ToySimulator(seconds=PATIENCE)
    task = asyncio.create_task(toy_search(tmp_path, simulator, nodes=2, workers=2))
    waiting = [{"node": node, "waiting_for": "16 simulations of pass 1"} for node in ("0001", "0002")]
    async with asyncio.timeout(PATIENCE):
        while not simulator.started or open_run(tmp_path).status()["workers"] != waiting:
            await asyncio.sleep(0.05)
    task.cancel()
    await asyncio.wait([task])
    assert (open_run(tmp_path).status()["state"], asyncio.all_tasks()) == ("stopped", {asyncio.current_task()})


@pytest.mark.parametrize(("at", "done"), [("dispatch", 2), ("end", 3)])
async def test_a_watcher_that_fails_ends_the_search_once_the_nodes_at_work_are_stored(tmp_path, at, done):
    def watch(event):
        if event["type"] == at:
            raise KeyError("a bug")

    config, simulator = {"run": tmp_path, "workers": 2, "budget": {"nodes": 3}}, ToySimulator()
    with pytest.raises(KeyError, match="a bug"):
        await agonalpha.search(
            config | {"tournament": {"candidates": 1}}, simulator=simulator, proposer=ToyProposer(), watch=watch
        )
    status = open_run(tmp_path).status()
    assert (status["nodes"]["done"], status["simulations"]) == (done, len(simulator.started))
    assert status["state"] == ("finished" if at == "end" else "stopped")


async def test_a_pipeline_that_is_cancelled_from_within_cancels_no_other(tmp_path):
    class Quitting(ToyProposer):
        async def propose(self, brief, count):
            if brief.context.node == "0001":
                raise asyncio.CancelledError
            return await super().propose(brief, count)

    run = await toy_search(tmp_path, proposer=Quitting(), nodes=2, workers=2, tournament={"candidates": 1})
    assert [run.node(node)["status"] for node in (1, 2)] == ["pending", "done"]


async def test_a_proposer_that_is_stopped_may_finish_its_cleanup(tmp_path):
    asked, cleaned = asyncio.Event(), []

    class Tidy(ToyProposer):
        async def propose(self, brief, count):
            try:
                asked.set()
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                cleaned.append(brief.context.node)

    task = asyncio.create_task(toy_search(tmp_path, proposer=Tidy()))
    await asked.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), cleaned, open_run(tmp_path).status()["state"]) == (True, ["0001"], "stopped")


async def test_a_resume_restores_the_files_that_a_crash_left_out(tmp_path):
    await toy_search(tmp_path, nodes=2)
    files, log = frozen_files(tmp_path), (tmp_path / "events.jsonl").read_bytes()
    (tmp_path / "nodes/0001/review.json").unlink()
    (tmp_path / "nodes/0002/report.json").write_bytes(b"")
    (tmp_path / "events.jsonl").write_bytes(log[: len(log) // 2])
    await toy_search(tmp_path, nodes=2)
    assert frozen_files(tmp_path) == files
    assert (tmp_path / "events.jsonl").read_bytes().startswith(log)


async def test_a_run_with_a_proposer_of_ones_own_does_not_fall_back_to_the_built_in_one(tmp_path):
    await toy_search(tmp_path)
    with pytest.raises(StopError, match="proposer of your own"):
        await agonalpha.search({"run": tmp_path}, simulator=ToySimulator())


async def test_the_migrations_build_the_schema_and_a_newer_run_is_refused_untouched(tmp_path):
    (await toy_search(tmp_path)).close()
    engine = create_engine(f"sqlite:///{tmp_path / 'run.db'}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    engine.dispose()
    sql(tmp_path, "UPDATE alembic_version SET version_num = '9999'")
    before = (tmp_path / "run.db").read_bytes()
    with pytest.raises(StopError, match="newer"):
        await toy_search(tmp_path, nodes=2)
    assert (tmp_path / "run.db").read_bytes() == before
