"""Spending the quota: repeats are free, only what can be finished is begun, and sweeps resume."""

import asyncio
import json
import time

import pytest

from agonalpha import Config, open_run
from agonalpha.cli.progress import progress
from agonalpha.consultant.grid import Grid
from agonalpha.consultant.sweep import Sweep
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.errors import PauseError, StopError, UsageError
from sim_adapters.records import Settings
from sim_adapters.templates import read_template
from tests.support.commands import events
from tests.support.stage import GATEWAY, invoke, invoke_json, losses, proposing, running, until

KINDS = {"x": "MATRIX", "v": "VECTOR", "g": "GROUP"}
CATALOGUE = Catalogue({name: Field(name, kind, "news1") for name, kind in KINDS.items()}, frozenset())


async def test_a_second_run_spends_nothing_on_repeats_and_grows_the_same_tree(stage, tmp_path):
    first = await stage.search(tmp_path / "first", candidates=4)
    posted, second = len(stage.account.posted), await stage.search(tmp_path / "second", candidates=4)
    assert (len(stage.account.posted), second.nodes()) == (posted, first.nodes())
    assert any(f"had {posted} of the alphas" in event.get("message", "") for event in events(second.path))
    names = [stored.json["name"] for stored in stage.account.alphas.stored.values()]
    listed = (await invoke_json("brain", "alphas", "--url", stage.url))["alphas"]
    assert sorted(each["name"] for each in listed) == sorted(set(names))
    assert len(listed) == posted > 4


async def test_two_clients_that_want_the_same_alphas_at_once_pay_once(stage):
    spellings = zip((stage.client(), stage.client()), ("rank(a + b)", "rank( B + a )"), strict=True)
    asked = [stage.record(client, text, decay=decay) for client, text in spellings for decay in range(5)]
    records = await asyncio.gather(*asked)
    assert (len(stage.account.posted), [r.id for r in records[:5]]) == (5, [r.id for r in records[5:]])
    assert records[5].alpha.expression == "rank( B + a )"


async def test_an_alpha_that_is_gone_or_from_an_earlier_window_is_simulated_again(stage, tmp_path):
    client = stage.client()
    gone, old = [await stage.record(client, text) for text in ("rank(a)", "rank(b)")]
    del stage.account.alphas.stored[gone.id]
    run = await stage.search(tmp_path / "run", proposing("rank(a)"))
    assert (losses(run), run.status()["simulations"]) == (["cancelled"], 1)
    client.ledger.update(old.id, end_date="2001-12-31", created=0)
    await stage.record(client, "rank(b)")
    assert stage.account.posted == ["rank(a)", "rank(b)"] * 2


async def test_history_makes_alphas_from_elsewhere_free_and_a_damaged_ledger_says_so(stage):
    client = stage.client()
    await asyncio.gather(*(stage.record(client, text) for text in ("rank(a)", "rank(b)")))
    await client.aclose()
    client.ledger.path.write_text("not a database" * 100, encoding="utf-8")
    with pytest.raises(StopError, match="move it away"):
        client.ledger.entry("x")
    client.ledger.path.unlink()
    await invoke_json("brain", "sync", "--url", stage.url, "--history")
    await asyncio.gather(*(stage.record(stage.client(), text) for text in ("rank(a)", "rank(b)")))
    assert len(stage.account.posted) == 2


@pytest.mark.parametrize(("quota", "cap"), [(20, None), (None, 20)])
async def test_only_nodes_that_the_day_can_finish_are_begun(clock, serve, tmp_path, capsys, quota, cap):
    stage, folder = await serve(multi=True, slots=8, quota=quota), tmp_path / "run"
    with progress(Config()) as watch:
        client = stage.client(slots=8, daily_simulations=cap)
        async with running(stage.search(folder, client=client, candidates=4, nodes=10, workers=10, watch=watch)):
            await until(lambda: any(event["type"] == "wait" for event in events(folder)))
    with open_run(folder) as run:
        assert run.status()["nodes"] == {"done": 2, "pending": 0, "discarded": 0}
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "waits" in line]
    assert line.endswith(f"{time.strftime('%Z', time.localtime(clock.now))}.")
    assert " min: " in line


async def test_the_daily_cap_holds_across_clients_and_its_message_is_told_once(clock, stage, capsys):
    asked = [stage.record(stage.client(daily_simulations=3), "a", decay=decay) for decay in range(5)]
    pauses = [each for each in await asyncio.gather(*asked, return_exceptions=True) if isinstance(each, PauseError)]
    assert (len(stage.account.posted), len(pauses)) == (3, 2)
    with progress(Config()) as watch:
        for pause in pauses:
            watch({"type": "wait", "node": "0001", "reason": str(pause), "seconds": 7260})
    assert capsys.readouterr().err.count("waits 2 h 1 min: The daily cap of 3 simulations is spent.") == 1


async def test_a_sweep_shows_its_count_asks_fills_the_slots_and_stops_at_the_quota(serve):
    stage = await serve(multi=True, slots=3, quota=12)
    command = "brain", "simulate", "--url", stage.url, "rank({dataset:other})", "rank(nope)", "--decay", "{0, 5}"
    declined = await invoke(*command)
    assert "18 alphas, 2 refused free of charge: 16 to simulate." in declined.stderr
    assert (declined.exit_code, (await invoke(*command, "--dry-run")).exit_code, stage.account.jobs) == (1, 0, [])
    stage.account.spent = 0
    first = await invoke_json(*command, "--yes", status=1)
    assert (len(first["alphas"]), first["left"]) == (12, 4)
    stage.account.spent = 0
    second = await invoke_json(*command, "--yes", status=1)
    assert (second["known"], second["new"], len(second["alphas"]), len(stage.account.posted)) == (12, 4, 16, 16)
    assert max(len(job.requests) for job in stage.account.jobs) > 3
    assert "no neutralization SLOW" in str((await invoke(*command, "--neutralization", "MARKET,SLOW")).exception)


async def test_a_sweep_that_was_killed_takes_up_what_was_running(stage):
    released, alphas = asyncio.Event(), [stage.alpha(f"rank({name})") for name in "abcde"]
    stage.account.take_time = lambda job: released.wait()
    killed = stage.client()
    async with running(Sweep(killed, None, print).run(alphas)):
        await until(lambda: len({each for each in stage.heard if each.startswith("GET /simulations/")}) == 3)
    await killed.aclose()
    released.set()
    await (sweep := Sweep(stage.client(), None, print)).run(alphas)
    assert (len(sweep.done), len(stage.account.posted)) == (5, 5)


async def test_a_sweep_blames_no_alpha_for_lost_replies(stage):
    stage.fault("POST /simulations", *[GATEWAY] * 4)
    await (sweep := Sweep(stage.client(), None, print)).run([stage.alpha("rank(a)")])
    assert (len(sweep.done), sweep.refused, stage.count("POST /simulations")) == (1, {}, 5)


@pytest.mark.parametrize("others", ["", "bc"])
async def test_a_sweep_gives_up_an_alpha_that_fails_twice(stage, others):
    stage.account.endings["rank(a)"] = [{"status": "FAIL"}] * 99
    alphas = [stage.alpha(f"rank({name})") for name in "a" + others]
    await (sweep := Sweep(stage.client(slots=1), None, print)).run(alphas)
    assert (list(sweep.refused), set(sweep.done)) == (alphas[:1], set(alphas[1:]))
    assert stage.account.posted.count("rank(a)") == 2


@pytest.mark.parametrize("wait", [False, True])
async def test_an_outage_stops_a_sweep_or_is_waited_out_and_spares_the_quota(stage, monkeypatch, wait):
    monkeypatch.setattr("sim_adapters.losses.FIRST_REST", 0.1 if wait else 1000.0)
    alphas = [stage.alpha(f"ts_mean(a, {days})") for days in range(2, 22)]
    stage.account.endings = {alpha.expression: [{"status": "FAIL"}] * 99 for alpha in alphas}
    sweep = Sweep(stage.client(slots=1), None, lambda _: stage.account.endings.clear(), wait)
    await sweep.run(alphas)
    assert (len(sweep.done), len(sweep.left), sweep.refused) == (20 * wait, 20 * (not wait), {})
    assert wait or ("in a row were lost" in str(sweep.stopped) and len(stage.account.posted) <= 8)


async def test_flip_simulates_the_opposite_of_what_loses_well(stage):
    found = await invoke_json("brain", "simulate", "--url", stage.url, "{-rank(a), rank(b)}", "--flip", "--yes")
    assert sorted(each["expression"] for each in found["alphas"]) == ["-rank(a)", "rank(a)", "rank(b)"]


def test_halving_finds_the_best_of_a_large_template_for_a_fifth_of_its_cost():
    fields = ", ".join(f"x{number}" for number in range(300))
    grid = Grid(read_template(f"{{p, q, r, s}}({{{fields}}}, {{5, 20, 60}})", None), [Settings()])
    rounds, tried = grid.halving(), []
    alphas = next(rounds)
    with pytest.raises(StopIteration):
        while True:
            tried += [alpha.expression for alpha in alphas]
            alphas = rounds.send([("x123," in a.expression) + len(a.expression) % 3 / 9 for a in alphas])
    assert len(set(tried)) == len(tried) <= grid.halved_size < 3600 / 5
    assert sum("x123," in text for text in tried) == 12


@pytest.mark.parametrize(
    ("template", "expressions"),
    [
        ("f({a, g(b, 1)}, {1,2})", ["f(a, 1)", "f(a, 2)", "f(g(b, 1), 1)", "f(g(b, 1), 2)"]),
        ("{-,}{a, f({b, c})}", ["-a", "-f(b)", "-f(c)", "a", "f(b)", "f(c)"]),
        ("f({ Dataset: NEWS* })", ["f(x)", "f(vec_avg(v))"]),
        ("{vec_sum, vec_max}({dataset:news1})", ["vec_sum(v)", "vec_max(v)"]),
        ('f(a, range={"0,1", "{2"}) # {x', ['f(a, range="0,1") # {x', 'f(a, range="{2") # {x']),
    ],
)
def test_a_template_stands_for_each_of_its_choices(template, expressions):
    assert read_template(template, CATALOGUE).expand() == expressions


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("f({a", "pair up"),
        ("a}", "pair up"),
        ("{" * 999, "pair up"),
        ("{dataset:new1}", "news1"),
        ("{0,1}" * 40, "limit"),
    ],
)
def test_a_template_that_makes_no_sense_is_refused(template, words):
    with pytest.raises(UsageError, match=words):
        read_template(template, CATALOGUE).expand()


async def test_a_template_seeds_several_to_a_node_and_goes_on_after_a_resume(stage, tmp_path):
    seeds = ["rank({dataset:other})"]
    for nodes in (1, 2):
        run = await stage.search(tmp_path / "run", candidates=4, nodes=nodes, seeds=seeds)
    openings = [trial.candidate.expression for node in (1, 2) for trial in run.artifact(node).report.trials[:4]]
    assert openings == [f"rank({name})" for name in "abcdefgh"]


async def test_the_local_simulate_takes_templates_also_from_a_file(tmp_path):
    (file := tmp_path / "list.txt").write_text('{rank, zscore}(returns)\n{"expression": "{-,}cap"}\n', encoding="utf-8")
    lines = (await invoke("simulate", "--file", file, "--json")).stdout.splitlines()
    assert [json.loads(line)["expression"] for line in lines] == ["rank(returns)", "zscore(returns)", "-cap", "cap"]
