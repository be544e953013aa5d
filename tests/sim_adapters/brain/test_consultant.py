"""A consultant's account: what its checks mean, and what may be submitted."""

import asyncio
import json
import re
import shlex
from datetime import date

import httpx
import pytest
import yaml

from sim_adapters.brain import datasets, replies, submission
from sim_adapters.brain.checks import judge
from sim_adapters.brain.description import HEADINGS
from sim_adapters.brain.settings import AllowedSettings
from sim_adapters.eligibility import datasets_of, power_pool_breach
from sim_adapters.errors import PauseError, UsageError
from sim_adapters.fastexpr import fields_of, parse
from sim_adapters.importer.open import open_market
from tests.sim_adapters.brain.test_recorded import mismatches
from tests.support.commands import ROOT
from tests.support.stage import EMAIL, PASSWORD, answer, invoke, invoke_json, proposing
from tests.test_docs import blocks

CHECK, SUBMIT = r"GET /alphas/\w+/check", r"POST /alphas/\w+/submit"
WEAK = "rank(g) + 2.5 * rank(ts_delay(h, 60))"
"""A Sharpe between the Power Pool's 1 and a consultant's 1.58."""


@pytest.fixture(scope="module")
def recorded(shared):
    files = (shared / "brain/recorded/consultant").glob("*.json")
    return {file.stem: json.loads(file.read_text(encoding="utf-8")) for file in files}


@pytest.fixture
async def stage(serve):
    stage = await serve(consultant=True, multi=True, slots=8, production=("rank(f)",))
    stage.account.alphas.delay = 0.002
    return stage


def failing(data, **route):
    return [check.name for check in judge(replies.checks_of(data), **route) if check.result == "FAIL"]


def options_of(rows):
    """The recorded choices, nested again as in `OPTIONS /simulations`."""

    def regional(values_of):
        regions = {row["Region"]: [{"value": value} for value in values_of(row["Region"], row)] for row in rows}
        return {"choices": {"instrumentType": {"EQUITY": {"region": regions}}}}

    return {
        "region": {"choices": [{"value": name} for name in dict.fromkeys(row["Region"] for row in rows)]},
        "universe": regional(lambda _, row: row["Universe"]),
        "neutralization": regional(lambda _, row: row["Neutralization"]),
        "delay": regional(lambda name, _: [row["Delay"] for row in rows if row["Region"] == name]),
        "testPeriod": {"type": "string", "maxValue": "P6Y0M0D"},
        **{name: {"choices": [{"value": "ON"}, {"value": "OFF"}]} for name in ("maxTrade", "maxPosition")},
    }


async def test_the_client_reads_every_recorded_reply(recorded, stage):
    left, client = dict(recorded), stage.client()
    kept, lost = left.pop("check-power-pool-kept"), left.pop("check-power-pool-lost")
    misses = ["LOW_SHARPE", "LOW_FITNESS", "LOW_2Y_SHARPE"]
    assert (failing(kept), failing(kept, power_pool=True)) == (misses, [])
    assert (failing(lost), failing(lost, power_pool=True)) == (misses, [*misses, "POWER_POOL_CORRELATION"])
    assert failing({"is": left.pop("checks-cluster-high-turnover")}) == []

    candidate = replies.entry_of(left.pop("alpha-power-pool-candidate"), None, None)
    assert (candidate.failed, candidate.power_pool) == (["LOW_SHARPE", "LOW_FITNESS", "CONCENTRATED_WEIGHT"], True)
    assert (candidate.pyramids, candidate.multiplier, candidate.themes) == (["EUR/D1/OTHER"], 1.7, [])
    active = replies.entry_of(left.pop("alpha-regular-active"), None, None)
    assert (active.status, active.failed, active.prod_correlation, active.tags) == ("ACTIVE", [], 0.6594, ["tag-1"])
    page = left.pop("super-selection-page")
    pure = replies.entry_of(page["results"][0], None, None)
    assert [each.name for each in submission.rivals([(active, None), (pure, None)])] == [active.id]
    assert [each.name for each in submission.rivals([(active, None), (pure, None)], power_pool=True)] == [pure.id]

    data = left.pop("alpha-super-test-period")
    mix, seen = replies.entry_of(data, None, None), replies.record_of(data, replies.alpha_of(data))
    assert (mix.selection, mix.expression, mix.sharpe, mix.test_sharpe) == ("turnover < 0.3", "1", 5.92, 6.16)
    assert (seen.metrics.sharpe, seen.score, seen.degenerate[-16:]) == (5.82, 6.82, "733 of 2250 days")
    assert [(check.name, check.value, check.limit) for check in seen.checks] == [
        ("LOW_SHARPE", 5.82, 1.58),
        ("LOW_FITNESS", 6.82, 1.0),
        ("LOW_TURNOVER", 0.1468, 0.02),
        ("HIGH_TURNOVER", 0.1468, 0.4),
    ]

    for pool, highest in (("prod", 0.7896), ("power-pool", 0.5561)):
        stage.fault(f"GET .*/correlations/{pool}", answer(200, left.pop(f"correlation-{pool}")))
        assert await client.submitter.correlation("al1", pool) == highest
    stage.fault("GET /simulations/super-selection", answer(200, page))
    assert await client.account.count_selected("1", stage.alpha("a").settings) == 10_000
    stage.fault("GET /data-fields/x", answer(200, left.pop("data-field-detail")))
    field, places = await datasets.field_details(client.session, "x")
    assert (field.dataset, field.type, {region for region, _ in places}) == (
        "model109",
        "MATRIX",
        {*["USA", "EUR", "ASI", "JPN", "GLB"]},
    )
    stage.fault("GET .*/pyramid-multipliers", answer(200, left.pop("pyramid-multipliers")))
    pyramids = await datasets.list_pyramids(client.session, date(2026, 8, 1))
    assert (len(pyramids), pyramids[0].name, pyramids[0].multiplier) == (117, "USA/D0/PV", 1.5)

    allowed = AllowedSettings(options_of(left.pop("settings-by-region")["instrument_options"]))
    korea, europe = allowed.resolve({"region": "kor"}), allowed.resolve({"region": "EUR", "max_position": True})
    assert (korea.universe, korea.test_period, korea.extras) == ("TOP600", "P2Y", (("maxTrade", "ON"),))
    assert (europe.universe, europe.extras) == ("TOP2500", (("maxPosition", "ON"),))
    for wrong in ({"region": "GLB", "delay": 0}, {"region": "MEA", "neutralization": "FAST"}, {"testPeriod": "7Y"}):
        with pytest.raises(UsageError):
            allowed.resolve(wrong)
    assert left == {}


async def test_the_servers_replies_have_the_shapes_of_the_recorded_ones(recorded, stage):
    client, alphas = stage.client(), stage.account.alphas
    regular, weak = [(await stage.record(client, text)).id for text in ("rank(a)", WEAK)]
    unmodelled = ("investabilityConstrained", "riskNeutralized", "osmosisPoints", "origin", "maxPosition", "message")
    async with httpx.AsyncClient(base_url=stage.url, trust_env=False) as http:
        await http.post("/authentication", auth=(EMAIL, PASSWORD))

        async def alike(path, name):
            while "Retry-After" in (reply := await http.get(path)).headers:
                pass
            ours, real = reply.json(), recorded[name]
            assert not [*mismatches(ours, real, name, unmodelled)]
            theirs = {check["name"]: check for check in reversed(real.get("is", {}).get("checks", ()))}
            for check in ours.get("is", {}).get("checks", ()):
                twin = theirs.get(check["name"], check)
                assert twin["result"] != check["result"] or not [*mismatches(check, twin, check["name"], ["value"])]
            return ours

        await alike(f"/alphas/{weak}", "alpha-power-pool-candidate")
        assert "LOW_SHARPE" in [
            c["name"]
            for c in (await alike(f"/alphas/{weak}/check", "check-power-pool-lost"))["is"]["checks"]
            if c["result"] == "FAIL"
        ]
        assert (await client.submit(regular)).state == "submitted"
        await alike(f"/alphas/{regular}", "alpha-regular-active")
        await alike("/simulations/super-selection", "super-selection-page")
        assert (await stage.client(power_pool=True).standing(weak)).state == "ready"
        assert not failing(await alike(f"/alphas/{weak}/check", "check-power-pool-kept"), power_pool=True)
        assert (await stage.client(power_pool=True).submit(weak)).state == "submitted"
        for pool in ("prod", "power-pool"):
            table = await alike(f"/alphas/{regular}/correlations/{pool}", f"correlation-{pool}")
            assert (table["schema"], bool(table["records"])) == (recorded[f"correlation-{pool}"]["schema"], True)
        await alike("/data-fields/close", "data-field-detail")
        await alike("/users/self/activities/pyramid-multipliers", "pyramid-multipliers")
        await invoke_json("brain", "super", "--url", stage.url, "--selection", "turnover < 0.9", "--yes")
        await alike(f"/alphas/{[*alphas.stored][-1]}", "alpha-super-test-period")


async def test_a_miss_that_reads_warning_is_neither_accepted_nor_submitted_unless_the_power_pool_is_asked_for(
    stage, tmp_path
):
    run = await stage.search(tmp_path / "run", proposing(WEAK), submit=True)
    (stored,) = stage.account.alphas.stored.values()
    assert stored.json["is"]["checks"][0] | {"value": 0} == {
        "name": "LOW_SHARPE",
        "result": "WARNING",
        "limit": 1.58,
        "value": 0,
    }
    assert (run.node(1)["accepted"], run.node(1)["objection"][:16]) == (False, "fails LOW_SHARPE")
    refused = await invoke("submit", stored.id, "--url", stage.url, "--yes")
    assert (refused.exit_code, "--power-pool" in refused.stdout, stage.count(SUBMIT)) == (1, True, 0)
    await invoke_json(
        "submit",
        stored.id,
        "--url",
        stage.url,
        "--yes",
        "--power-pool",
        "--tag",
        "PowerPoolSelected",
        "--idea",
        "Mine.",
    )
    lines = stored.json["regular"]["description"].split("\n")
    assert (stored.active, stored.json["tags"]) == (True, ["PowerPoolSelected"])
    assert [line[: len(heading)] for line, heading in zip(lines, HEADINGS, strict=True)] == [*HEADINGS]
    assert (lines[0][:11], "g; h." in lines[1], "ts_delay(x, d)" in lines[2]) == ("Idea: Mine.", True, True)


async def test_limits_come_from_the_accounts_own_alphas(stage):
    assert (await stage.client().describe()).check_limits["LOW_SHARPE"] == 1.58
    record = await stage.record(stage.client(), "rank(a)")
    stage.account.alphas[record.id].json["is"]["checks"][0]["limit"] = 1.7
    assert (await stage.client().describe()).check_limits["LOW_SHARPE"] == 1.7


async def test_a_pending_production_correlation_is_asked_for_and_the_cluster_test_never_blocks(stage, monkeypatch):
    client = stage.client()
    own, copied = [(await stage.record(client, text)).id for text in ("rank(a)", "2 * rank(f)")]
    results = {"SELF_CORRELATION": "PASS", "PROD_CORRELATION": "PENDING", "CLUSTER_TEST": "ERROR"}
    checks = [{"name": name, "result": result} for name, result in results.items()]
    stage.fault(CHECK, answer(200, {"is": {"checks": checks}}), always=True)
    stage.fault("GET .*/correlations/prod", answer(429, {"detail": "THROTTLED"}))
    assert [(await client.standing(each)).state for each in (own, own, copied)] == ["unsettled", "ready", "refused"]
    monkeypatch.setattr(submission, "CORRELATIONS_AN_HOUR", 3)
    stage.heard.clear()
    assert (await stage.client().submit(own)).state == "unsettled"
    with pytest.raises(PauseError, match="Try again in 60 min"):
        await client.submitter.correlation(own, "prod")
    assert (stage.count("GET .*/correlations/prod"), stage.count(SUBMIT)) == (0, 0)


async def test_the_local_self_correlation_keeps_to_the_region(stage):
    client = stage.client()
    home, abroad = [await stage.record(client, "rank(a)", region=region) for region in ("USA", "EUR")]
    await client.submit(home.id)
    stage.fault(CHECK, answer(200, Retry_After="1.0"), always=True)
    standing = await client.standing(abroad.id)
    assert (standing.state, [c.value for c in standing.checks if c.name == "SELF_CORRELATION"]) == ("ready", [0.0])
    assert (await stage.client(settings={"region": "EUR"}).describe()).library == ()


async def test_a_listing_tells_settings_apart_and_offers_the_power_pool_no_twin_of_a_submitted_alpha(stage):
    account = "--url", stage.url
    swept = await invoke_json("brain", "simulate", *account, "rank(a)", "--set", "maxTrade=ON,OFF", "--yes")
    done = await invoke_json("submit", *account, *(each["id"] for each in swept["alphas"]), "--yes", status=1)
    assert [each["state"] for each in done["submissions"]] == ["submitted", "refused"]
    listing = (await invoke("brain", "alphas", *account)).stdout
    assert (listing.count("maxTrade=ON"), "truncation" in listing, "Power Pool only" in listing) == (1, False, False)


async def test_a_slow_reply_does_not_use_up_the_wait_for_a_correlation(stage):
    client = stage.client()
    record = await stage.record(client, "rank(f)")

    async def slowly(*exchange):
        await asyncio.sleep(2 * submission.CHECK_PACES * client.session.transport.pace)
        await answer(200, Retry_After="0.001")(*exchange)

    client.session.transport.pace = 0.001
    stage.fault(r"GET /alphas/\w+/correlations/prod", slowly, answer(200, {"max": 0.4}))
    assert await client.submitter.correlation(record.id, "prod") == 0.4


async def test_the_best_set_is_submitted_by_id_up_to_the_daily_limit_and_then_mixed(stage):
    account = "--url", stage.url
    swept = await invoke_json(
        "brain", "simulate", *account, "{1, 2} * rank({a, b, c, d, e, f, h})", "--yes", "--test-period", "none"
    )
    assert not (await invoke_json("brain", "alphas", *account, "--best"))["alphas"]
    best = (await invoke_json("brain", "alphas", *account, "--best", "--unproven", "--check"))["alphas"]
    fields = {each["fields"][0] for each in swept["alphas"] if not each["failed"]}
    assert sorted(each["fields"][0] for each in best) == sorted(fields - {"f"})
    assert "f" in fields
    assert len(best) > 5
    stage.heard.clear()
    done = await invoke_json("submit", *account, *(each["id"] for each in best), "--yes", status=1)
    assert [each["state"] for each in done["submissions"]] == ["submitted"] * 4 + ["unsettled"] * (len(best) - 4)
    assert (stage.count(SUBMIT), stage.count(f".*/alphas/{best[-1]['id']}/check")) == (4, 0)

    mixed = await invoke(
        "brain", "super", *account, "--selection", "turnover < 0.9", "--combo", "{1, 1 / turnover}", typed="y\n"
    )
    assert "selects 4 alphas" in mixed.stderr
    (mix, _) = (await invoke_json("brain", "alphas", *account, "--source", "super"))["alphas"]
    assert mix["sharpe"] > max(each["sharpe"] for each in best)
    await invoke_json("submit", *account, mix["id"], "--yes")
    pyramids = (await invoke_json("brain", "pyramids", *account, "--region", "usa", "--delay", 1))["pyramids"]
    assert sum(each["alphas"] for each in pyramids) == 4


async def test_the_rows_of_a_list_bring_their_own_settings_and_flags_overrule_them(stage, tmp_path):
    file, sent = tmp_path / "list.csv", {"region": "EUR", "decay": 4, "visualization": False}
    command = "brain", "simulate", "--url", stage.url, "--file", file, "--yes"
    rows = [
        "type,Settings,regular,Decay,truncation,selection,combo,sharpe",
        f'REGULAR,"{sent}",rank(a)',
        'REGULAR,"{""maxTrade"": ""ON""}","rank({b, c})","7,0",0.01,,,1.5',
        "type,Settings,regular",
    ]
    file.write_text("\n".join(rows), encoding="utf-8")
    await invoke_json(*command, "--truncation", 0.05)
    requests = [request for job in stage.account.jobs for request in job.requests]
    assert {
        (x["regular"], *map(x["settings"].get, ("region", "decay", "maxTrade", "truncation"))) for x in requests
    } == {
        ("rank(a)", "EUR", 4, None, 0.05),
        ("rank(b)", "USA", 7, "ON", 0.05),
        ("rank(c)", "USA", 7, "ON", 0.05),
    }
    for row, cause in (
        (",,rank(d),fast", "rank(d): The setting decay is fast"),
        (",USA,rank(d)", "should be an object"),
        ("SUPER,,,,,,1", "needs a selection"),
    ):
        file.write_text("\n".join([*rows, row]), encoding="utf-8")
        done = await invoke(*command)
        assert cause in f"{done.exception} {done.stderr}"
    assert len(stage.account.posted) == 3


async def test_a_winner_is_tried_in_other_regions_with_the_settings_that_they_need(stage, tmp_path):
    folder = (await stage.search(tmp_path / "run", proposing("rank(a)"), client=stage.client(tags=["mine"]))).path
    found = await invoke_json("brain", "simulate", "--run", folder, "--like", 1, "--region", "each", "--yes")
    assert (found["known"], found["new"]) == (1, 2)
    assert {(each["region"], each["settings"].get("maxTrade"), *each["tags"]) for each in found["alphas"]} == {
        ("USA", None, "mine"),
        ("EUR", None),
        ("ASI", "ON"),
    }
    edited = await invoke_json(
        "brain", "edit", found["alphas"][0]["id"], "--run", folder, "--tag", "x", "--untag", "mine"
    )
    tagged = await invoke_json("brain", "alphas", "--run", folder, "--tag", "X")
    assert tagged["alphas"][0]["id"] == edited["alphas"][0]["id"]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"simulator": {"region": "MARS"}}, "no region MARS"),
        ({"simulator": {"settings": {"max_trad": True}}}, "maxTrade"),
        ({"fields": {"allow": ["nothing"]}}, "no field or dataset is called nothing"),
    ],
)
async def test_ping_refuses_what_serve_would(stage, tmp_path, more, words):
    config = more | {"simulator": {"kind": "brain", "url": stage.url, **more.get("simulator", {})}}
    (file := tmp_path / "brain.yaml").write_text(json.dumps(config | {"run": "run"}), encoding="utf-8")
    checks = (await invoke_json("check", file, "--ping", status=1))["checks"]
    assert [words in check["message"] for check in checks if check["status"] == "problem"] == [True]


async def test_datasets_and_fields_are_searched_filtered_and_sorted(stage):
    client = stage.client()
    await client.submit((await stage.record(client, "rank(a)")).id)
    found = (await invoke_json("brain", "datasets", "--url", stage.url, "--sort", "alphas"))["datasets"]
    assert [(each["id"], each["alpha_count"], each["value_score"]) for each in found] == [
        ("pv", 0, 5),
        ("groups", 0, 5),
        ("other", 1, 4),
    ]
    unused = await invoke_json("brain", "fields", "--url", stage.url, "--dataset", "other", "--max-alphas", 0)
    assert [each["id"] for each in unused["fields"]] == [*"bcdefgh"]
    assert "Closing price" in (await invoke("brain", "fields", "--url", stage.url, "--search", "closing")).stdout
    assert "other" in str((await invoke("brain", "fields", "--url", stage.url, "--dataset", "othre")).exception)


async def test_the_guide_leads_from_login_to_a_submission_on_a_new_dataset(serve, tmp_path, monkeypatch):
    stage, guide = await serve(open_market(), consultant=True, multi=True, slots=8), ROOT / "docs/brain.md"
    config = yaml.safe_load(blocks(guide, "yaml")[0])
    config["simulator"]["url"], config["tournament"] = stage.url, {"candidates": 4}
    (tmp_path / "brain.yaml").write_text(json.dumps(config), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # commands run in a thread

    async def run(line):
        for inner in re.findall(r"\$\((.*)\)", line):
            line = line.replace(f"$({inner})", await run(inner))
        done = await invoke(*shlex.split(line)[1:], typed="y\n" * 9)
        assert done.exit_code == 0, (line, done.exception, done.output)
        return done.stdout

    for line in "".join(blocks(guide, "shell")).splitlines():
        await run(line)
    assert stage.submitted
    assert all("nws_sentiment" in expression for expression in stage.account.posted)


@pytest.mark.parametrize("memory", [True, False])
async def test_a_search_keeps_to_its_dataset_and_to_the_power_pool(stage, tmp_path, memory):
    limits = {"dataset": "OTH*", "power_pool": True, "single_dataset": memory}
    run = await stage.search(
        tmp_path / "run", client=stage.client(power_pool=True), candidates=8, limits=limits, memory=memory
    )
    exprs, catalogue = [parse(text) for text in stage.account.posted], stage.account.catalogue.platform.catalogue
    assert len(exprs) >= 15
    assert not any(map(power_pool_breach, exprs))
    assert all("other" in datasets_of(expr, catalogue) for expr in exprs)
    assert run.node(1)["accepted"]
    if memory:
        assert sorted(stage.account.posted[:8]) == [f"rank({name})" for name in "abcdefgh"]
        assert any(len(fields_of(expr)) > 1 for expr in exprs)
        assert all(datasets_of(expr, catalogue) == ["other"] for expr in exprs)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("x = rank(a + b); x * x + group_rank(ts_backfill(c, 5), sector) + 1", None),
        ("x = rank(a + b); x * x * x + 1", "9 operators"),
        ("a + b + c + d", "4 fields"),
    ],
)
def test_the_power_pool_counts_repeats_and_spares_backfills_and_groups(expression, words):
    breach = power_pool_breach(parse(expression))
    assert words in breach if words else breach is None


@pytest.mark.parametrize("power_pool", [False, True])
async def test_a_refusal_outlasts_reading_the_alpha_again_until_the_check_passes(stage, power_pool):
    client = stage.client()
    first, twin = [(await stage.record(client, text)).id for text in ("rank(a)", "rank(a) + 0.01 * rank(b)")]
    await client.submit(first)
    client = stage.client(power_pool=power_pool)
    assert (await client.standing(twin)).state == "refused"
    refused = client.ledger.entry(twin)
    assert "SELF_CORRELATION" in refused.failed
    client.account.enter([await client.account.alpha(twin)])
    assert (client.ledger.entry(twin).failed, client.ledger.entry(twin).power_pool) == (refused.failed, False)
    checks = [{"name": name, "result": "PASS"} for name in {*refused.failed, "PROD_CORRELATION"}]
    checks += [{"name": "POWER_POOL_CORRELATION", "result": "PASS"}] * power_pool
    stage.fault(CHECK, answer(200, {"is": {"checks": checks}}), always=True)
    assert (await client.standing(twin)).state == "ready"
    assert client.ledger.entry(twin).failed == []


async def test_a_configuration_that_is_not_named_is_pointed_out(stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agonalpha.yaml").touch()
    assert "is not read unless you name it" in (await invoke("brain", "login", "--url", stage.url)).stderr
