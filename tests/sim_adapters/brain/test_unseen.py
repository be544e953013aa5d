"""The test period: no role learns anything of it, and only what holds up there is recommended."""

import csv
import re
import shlex
from contextlib import closing
from functools import cache

import numpy as np
import pytest

from agonalpha import search
from agonalpha.consultant.significance import discoveries
from agonalpha.store.ledger import UnseenResult
from sim_adapters.brain.terms import terms_of
from sim_adapters.eligibility import data_fields
from sim_adapters.errors import RepairError, StopError
from sim_adapters.fastexpr import parse
from tests.agonalpha.web.runs import pages
from tests.roles.llm.provider import KEY, Provider
from tests.support.commands import unwrapped
from tests.support.markets import market_of, random_panels
from tests.support.stage import altered, invoke, invoke_json, planted, proposing
from tests.support.toy import ToyProposer

DAYS, STOCKS = 1100, 40


@cache
def market(noise_from=DAYS, lucky_until=0):
    """`a` and `b` foretell returns, and `c` does until a day. From another day on, everything is other noise."""
    panels, other, rng = random_panels(STOCKS, DAYS), random_panels(STOCKS, DAYS, 1), np.random.default_rng(5)
    returns = np.nan_to_num(np.diff(np.log(panels["close"]), axis=0, prepend=np.nan))
    ahead, blocks = np.add.reduceat(np.roll(returns, -2, axis=0), np.arange(0, DAYS, 10)), np.arange(DAYS) // 10
    for name, until in (("a", DAYS), ("b", DAYS), ("c", lucky_until)):
        edge = 0.22 * ahead / ahead.std() * (np.arange(len(ahead)) < until // 10)[:, None]
        panels[name] = (edge + rng.standard_normal(ahead.shape))[blocks].astype(np.float32)
        other[name] = np.random.default_rng(6).standard_normal((DAYS, STOCKS), np.float32)
    for name in ("open", "high", "low", "close"):
        other[name] = panels[name] * np.exp(0.02 * np.random.default_rng(7).standard_normal((DAYS, STOCKS), np.float32))
    for name in panels.keys() - {"sector", "industry", "volume"}:
        panels[name][noise_from:] = other[name][noise_from:]
    return market_of(panels)


def first_test_day(stage):
    start = stage.account.catalogue.test_start(
        {"settings": {"testPeriod": stage.account.catalogue.allowed.resolve({}).test_period}}
    )
    return int(market().dates.searchsorted(np.datetime64(start)))


@pytest.mark.parametrize("models", [False, True])
async def test_replacing_the_test_period_with_noise_changes_no_prompt_and_no_tree(serve, tmp_path, monkeypatch, models):
    monkeypatch.setenv("TEST_MODEL_KEY", KEY)
    real = await serve(market(), consultant=True)
    noisy, seen, unseen = await serve(market(noise_from=first_test_day(real)), consultant=True), [], []
    for name, stage in (("real", real), ("noisy", noisy)):
        with closing(Provider()) as provider:
            config = {role: provider.role() for role in ("proposer", "reviewer") if models}
            config |= {"run": tmp_path / name, "workers": 1, "budget": {"nodes": 2}, "tournament": {"candidates": 4}}
            config |= {"simulator": {"kind": "brain", "url": stage.url}, "seeds": ["rank(a)"]}
            run = stage.closing.enter_context(await search(config, simulator=stage.client(settings={})))
        trials = "".join(trial.model_dump_json() for node in (1, 2) for trial in run.artifact(node).report.trials)
        for alpha_id in stage.account.alphas.stored:  # an id is a hash of the whole market
            trials = trials.replace(alpha_id, "")
        seen.append([run.nodes(), run.members(), trials, [heard.body for heard in provider.heard]])
        unseen.append(next(row for row in run.findings()["alphas"] if row["node"] == "0001")["significant"])
        assert run.pnl(1).index[-1] == market().dates[first_test_day(stage) - 1]
    assert (seen[0], unseen) == (seen[1], [True, False])
    assert any("Sharpe of at least 1.58" in heard.instructions for heard in provider.heard) == models


async def test_the_years_that_a_role_sees_are_those_of_a_simulation_that_ends_before_the_test(serve):
    stage = await serve(market())
    client = stage.client()
    record = await stage.record(client, "rank(a)", test_period="P9M")
    seen, true = (await client.details(record)).record, stage.account.alphas[record.id].train
    assert (seen.metrics, seen.yearly[:-1]) == (true.metrics, true.yearly[:-1])
    assert seen.yearly[-1].model_dump() == pytest.approx(true.yearly[-1].model_dump(), rel=0.06)
    assert {check.name for check in seen.checks} == {"LOW_SHARPE", "LOW_FITNESS", "LOW_TURNOVER", "HIGH_TURNOVER"}
    stage.fault(r"GET /alphas/\w+", altered(lambda alpha: alpha | {"train": None, "test": None}))
    with pytest.raises(RepairError, match="lacks the test period"):
        await stage.record(client, "rank(b)", test_period="P9M")


async def test_only_what_holds_up_is_recommended_or_submitted_eliminated_trials_included(serve, tmp_path):
    stage = await serve(market(lucky_until=first_test_day(await serve(market()))))
    proposer = ToyProposer({"0001": ["rank(a)", "rank(b)"], "0002": ["rank(c)"]}, revising=False)
    run = await stage.search(
        tmp_path / "run", proposer, client=stage.client(settings={}), nodes=2, workers=2, submit=True
    )
    found = await invoke_json("alphas", "--run", run.path)
    rows = {row["node"]: row for row in found["alphas"]}
    assert [(row["accepted"], row["significant"], row["submitted"]) for row in map(rows.get, ("0001", "0002"))] == [
        (True, True, True),
        (True, False, False),
    ]
    (eliminated,) = found["recommended"]
    listing, node = await pages(run.path, "/alphas", "/nodes/1")
    assert f"Test Sharpe {eliminated['id']} {eliminated['expression']}" in listing.text
    assert all(f"BRAIN id {alpha['alpha_id']}" in listing.text for alpha in found["alphas"])
    assert ("Test Sharpe" in node.text, "simulate --run" in node.text) == (True, False)
    assert {eliminated["expression"], *stage.submitted} == {"rank(a)", "rank(b)"}
    assert "2 of the 3 alphas" in unwrapped((await invoke("alphas", "--run", run.path)).stdout)
    assert (await invoke("brain", "alphas", "--run", run.path, "--best", "--ids")).stdout == f"{eliminated['id']}\n"
    declined = unwrapped((await invoke("submit", 2, "--run", run.path, typed="n\n")).stderr)
    assert re.search(r"was \d\.\d\d before the test period and -?\d\.\d\d in it, .* not recommended", declined)
    assert not re.search(r"\.\d{5}", declined)
    assert "2007-05-16 less a test period of 1 year" in unwrapped((await invoke("status", "--run", run.path)).stdout)
    for form in ("html", "markdown", "csv"):
        assert (await invoke("export", "--run", run.path, "--format", form, "--out", tmp_path / form)).exit_code == 0
    exported = list(csv.DictReader((tmp_path / "csv").read_text(encoding="utf-8").splitlines()))
    assert [(row["simulations"], row["submitted"], row["alpha_id"]) for row in exported] == [
        ("2", "True", rows["0001"]["alpha_id"]),
        ("1", "False", rows["0002"]["alpha_id"]),
    ]
    assert int(exported[0]["long_count"]) == rows["0001"]["longCount"] > 10
    assert (await invoke("verify", "--run", run.path)).exit_code == 0

    client = stage.client(settings={})
    twin = await stage.record(client, f"2 * {eliminated['expression']}")
    assert (await client.submit(twin.id)).state == "submitted"
    assert (await invoke_json("alphas", "--run", run.path))["recommended"] == []


async def test_the_advice_is_to_submit_no_more_than_a_day_allows(serve, tmp_path):
    stage, folder = await serve(planted(100, DAYS)), tmp_path / "run"
    proposer = proposing(*map("rank({})".format, "abcdefgh"))
    await stage.search(folder, proposer, client=stage.client(settings={}), candidates=8)
    ids = [alpha["id"] for alpha in (await invoke_json("alphas", "--run", folder))["recommended"]]
    assert len(ids) > 4
    for text in ((await invoke("alphas", "--run", folder)).stdout, (await pages(folder, "/alphas"))[0].text):
        typed = re.search(r"Submit the first 4.*? agonalpha submit --run \S+ (.*)", unwrapped(text))[1].split()
        assert (typed[:4], ids[4] in typed[:5]) == (ids[:4], False)


async def test_a_page_says_why_a_sum_failed_and_knows_what_is_submitted_without_the_login(serve, tmp_path, monkeypatch):
    stage, folder = await serve(market(lucky_until=first_test_day(await serve(market())))), tmp_path / "run"
    proposer = ToyProposer({"0001": ["rank(a)"], "0002": ["rank(a) + rank(c)"]}, revising=False)
    await stage.search(folder, proposer, client=stage.client(settings={}, source=str(folder)), nodes=2, workers=1)
    [before] = await pages(folder, "/alphas")
    assert "but a part of it did as well" in before.text
    assert "Not significant: a part of it did as well" in (await invoke("alphas", "--run", folder)).stdout
    typed = shlex.split(re.search(r"agonalpha (submit --run \S+ \w+)", before.text)[1])
    assert (await invoke(*typed, "--yes")).exit_code == 0
    monkeypatch.delenv("BRAIN_EMAIL")  # as in a folder without the .env
    [after] = await pages(folder, "/alphas")
    assert (f"submitted BRAIN id {typed[-1]}" in after.text, "Recommended" in after.text) == (True, False)
    assert f"that this run simulated BRAIN id Alpha {typed[-1]} rank(a)" in after.text


async def test_submit_judges_a_node_as_it_does_its_id_by_all_that_the_account_knows(serve, tmp_path):
    stage, folder = await serve(market(lucky_until=first_test_day(await serve(market())))), tmp_path / "sum"
    for run, text in ((folder, "rank(a) + rank(c)"), (tmp_path / "part", "rank(a)")):
        await stage.search(run, proposing(text), client=stage.client(settings={}, source=str(run)))
    [row] = (await invoke_json("alphas", "--run", folder))["alphas"]
    assert row["significant"]
    for name in (1, row["alpha_id"]):
        shown = await invoke("submit", name, "--run", folder, "--yes")
        assert "no more than a part of it earned" in unwrapped(shown.stderr)


async def test_a_submitted_node_leaves_the_order_although_it_is_not_listed(serve, tmp_path):
    stage, folder = await serve(market()), tmp_path / "run"
    proposer = ToyProposer({"0001": ["rank(a)"], "0002": ["rank(a) + 0.4 * rank(b)"]}, revising=False)
    await stage.search(folder, proposer, client=stage.client(settings={}), nodes=2)
    unlisted = "alphas", "--run", folder, "--others", 0
    found = await invoke_json(*unlisted)
    assert ([row["node"] for row in found["alphas"]], found["order"]) == (["0002"], ["0001", "0002"])
    assert (await invoke("submit", 1, "--run", folder, "--yes")).exit_code == 0
    assert (await invoke_json(*unlisted))["order"] == ["0002"]


async def test_the_paper_sees_all_days_and_a_run_keeps_the_settings_that_it_began_with(serve, tmp_path):
    stage = await serve(consultant=True)
    folder, asia = tmp_path / "run", {"region": "ASI"}
    await stage.search(
        folder, proposing("rank(a)"), client=stage.client(settings=asia | {"maxTrade": "OFF"}), preset="paper"
    )
    more = ToyProposer({"0002": ["rank(b)"]}, revising=False)
    resumed = {"nodes": 2, "scheduler": {"rules": "paper"}}
    await stage.search(folder, more, client=stage.client(settings=asia), **resumed)
    sent = [request["settings"] for job in stage.account.jobs for request in job.requests]
    assert [{"testPeriod", "maxTrade"} & {*settings} for settings in sent] == [set(), set()]
    with pytest.raises(StopError, match=r"simulator\.test_period was none and is now P1M"):
        client = stage.client(settings=asia | {"testPeriod": "P1M"})
        await stage.search(folder, more, client=client, simulator={"test_period": "1m"}, **resumed)


class Listed(list):
    def tested(self, *_):
        return self


@cache
def read(text):
    return text, "USA", frozenset(data_fields(parse(text))), terms_of(parse(text))


def result(text, t, train=2.0):
    return UnseenResult(*read(text), train, t)


def test_a_sum_holds_up_only_if_it_beats_its_parts():
    alone = [result("rank(a)", 5), result("ts_rank(a, 9)", 3, train=2.5), result("rank(b)", -6, train=-2)]
    held = {"rank(a) + rank(c)": 5.5, "rank(a) - rank(b)": 8, "rank(a - n)": 4, "rank(n) + rank(m)": 4}
    outdone = {
        "rank(a) + rank(n)": 4,
        "rank(n) - rank(b)": 5.5,
        "rank(a) - rank(b) + 0.5 * rank(n)": 7,
        "trade_when(volume > 0, group_rank(zscore(a) + rank(m / n), bucket(rank(cap), range='0,1,0.1')), -1)": 4,
    }
    found = discoveries(Listed([*alone, *(result(*each) for each in (held | outdone).items())]), None)
    assert (found.levels.keys(), found.outdone) == ({"rank(a)", "ts_rank(a, 9)", *held}, outdone.keys())
    assert found.alphas == 10


def test_faint_ideas_do_not_hide_a_promising_one_and_no_promise_makes_up_for_the_test_period():
    faint = [result(f"rank(x{n})", 0, train=1.1) for n in range(200)]
    doubtful = [result("rank(a)", 2.6, train=3), result("rank(b)", 2.6, train=1.05)]
    assert discoveries(Listed(faint + doubtful), None).levels.keys() == {"rank(a)"}
    sure = [result(f"rank(x{n})", 6) for n in range(200)]
    found = discoveries(Listed([result("rank(a)", 1.5, train=5), *sure]), None).levels
    assert (found.keys(), max(found.values())) == ({alpha.id for alpha in sure}, 0.05)


def test_many_versions_of_a_real_idea_do_not_lower_the_bar_for_noise():
    rng, shares, alarms = np.random.default_rng(0), [], 0
    for _ in range(200):
        noise = [result(f"rank(x{n})", t, train=1 + n / 50) for n, t in enumerate(rng.standard_normal(100))]
        real = [result(f"ts_rank(real{n % 5}, {n + 2})", t) for n, t in enumerate(4 + rng.standard_normal(200))]
        found = discoveries(Listed(noise + real), None).levels
        ideas = {alpha.fields for alpha in noise + real if alpha.id in found}
        shares.append(1 - 5 / len(ideas))
        alarms += bool(discoveries(Listed(noise), None).levels)
    assert 0.02 < np.mean(shares) < 0.06
    assert 0 < alarms <= 16
