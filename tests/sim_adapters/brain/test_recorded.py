"""Real replies of BRAIN: the client reads each, and the server's have the same shapes."""

import asyncio
import json

import httpx
import pytest

from sim_adapters.brain import replies
from sim_adapters.brain.session import FaceCheckError
from sim_adapters.errors import LostError, PauseError, RepairError, StopError
from tests.support.stage import EMAIL, PASSWORD, answer

ALPHAS = {
    "alpha-unsubmitted": (0.82, "INFERIOR", ["LOW_FITNESS"]),
    "alpha-active": (2.56, "SPECTACULAR", []),
    "alpha-consultant-active": (0.83, "INFERIOR", ["LOW_FITNESS", "CONCENTRATED_WEIGHT", "LOW_2Y_SHARPE"]),
    "alpha-consultant-test-period": (
        -0.05,
        "INFERIOR",
        ["LOW_SHARPE", "LOW_FITNESS", "CONCENTRATED_WEIGHT", "LOW_SUB_UNIVERSE_SHARPE", "LOW_2Y_SHARPE"],
    ),
}


@pytest.fixture(scope="module")
def recorded(shared):
    files = (shared / "brain/recorded/replies").iterdir()
    return {file.stem: json.loads(file.read_text(encoding="utf-8")) for file in files}


@pytest.fixture(scope="module")
def short(recorded):
    return {reply["name"]: reply for reply in recorded["short-replies"]}


async def test_the_client_reads_every_long_reply(recorded, stage):
    left = dict(recorded)
    for name, expected in ALPHAS.items():
        data = left.pop(name)
        alpha = replies.alpha_of(data)
        whole = alpha.model_copy(update={"settings": alpha.settings.model_copy(update={"test_period": None})})
        record = replies.record_of(data, whole)
        assert (record.score, record.grade, record.failed_checks) == expected
        assert record.degenerate is None
    pnl = replies.pnl_of(left.pop("recordset-pnl"))
    assert (str(pnl.dates[0]), pnl.values[:2].tolist(), pnl.values.sum(dtype=float)) == (
        "2018-01-22",
        [-2079, -32296],
        4122584,
    )
    years = replies.yearly_of(left.pop("recordset-yearly-stats"))
    assert ([year.year for year in years], years[0].fitness, years[0].long_count) == ([*range(2014, 2024)], 4.56, 1533)
    assert {check.result for check in replies.checks_of(left.pop("submit-200-accepted"))} == {"PASS"}
    refusal = left.pop("submit-403-self-correlation")
    assert [(c.name, c.value) for c in replies.checks_of(refusal) if c.result == "FAIL"] == [
        ("SELF_CORRELATION", 0.7238)
    ]

    stage.fault("POST /authentication", answer(201, left.pop("short-replies")[0]["body"], Set_Cookie="t=1"))
    stage.fault("OPTIONS /simulations", answer(200, left.pop("options-simulations")))
    stage.fault("GET /operators", answer(200, left.pop("operators-items")))
    stage.fault("GET /data-sets", answer(200, {"count": 1, "results": [left.pop("data-sets-item")]}))
    stage.fault("GET /data-fields", answer(200, {"count": 1, "results": [left.pop("data-fields-item")]}))
    stage.fault("GET /users/self/alphas", answer(200, {"count": 1, "results": [recorded["alpha-active"]]}))
    stage.fault("GET .*/pnl", answer(200, recorded["recordset-pnl"]))
    platform = await stage.client().describe()
    assert (platform.name, platform.settings.universe, platform.settings.end_date) == (
        "WorldQuant BRAIN",
        "TOP3000",
        None,
    )
    assert platform.neutralizations == ("MARKET", "SECTOR", "INDUSTRY", "SUBINDUSTRY")
    assert platform.catalogue.operators == {"add", "sqrt"}
    assert platform.catalogue.fields["accrued_liabilities_total"].coverage == 0.44
    assert [name for name, _ in platform.library] == ["al000002"]
    assert left == {}


async def test_the_client_acts_on_every_short_reply(short, recorded, serve, monkeypatch):
    stage = await serve(multi=True)
    left, kept = dict(short), stage.account.alphas
    made = (await stage.record(stage.client(), "rank(a)")).id
    kept.stored["al000000"], kept.delay = kept[made], 0.002

    async def meeting(request, *names, action=None, **options):
        """What a new client makes of those replies: its answer, or the kind of its error."""
        client = stage.client(**options)
        await client.describe()
        client.ledger.forget(None)
        monkeypatch.setattr(client.session, "keep_pace", lambda seconds: None)
        given = [short[name] for name in names]
        for reply in given:
            left.pop(reply["name"], None)
        hurried = {"Retry-After": "0.001"}
        headers = [{name: hurried.get(name, value) for name, value in each["headers"].items()} for each in given]
        stage.script.clear()
        stage.fault(
            request, *(answer(each["status"], each["body"], **h) for each, h in zip(given, headers, strict=True))
        )
        try:
            return await (action(client) if action else stage.record(client, "rank(a)"))
        except (LostError, PauseError, RepairError, StopError) as error:
            return type(error)

    def pair(client):
        alphas = (
            stage.record(client, "rank(close)", universe="TOP3000", neutralization="NONE", truncation=0.0),
            stage.record(client, "b"),
        )
        return asyncio.gather(*alphas, return_exceptions=True)

    start, poll = "POST /simulations", r"GET /simulations/\w+"
    assert (await meeting(start, "token-rejected", "slots-full", "request-rate")).id == made
    assert await meeting(start, "daily-quota") is PauseError
    assert await meeting(start, "simulation-blank") is RepairError
    for name in ("simulation-bad-choice", "simulation-missing-key", "simulation-unknown-key"):
        assert await meeting(start, name) is StopError
    assert await meeting(poll, "simulation-running", "simulation-error") is RepairError
    assert await meeting(poll, *["simulation-expired"] * 4) is LostError
    assert (await meeting(f"{start}|{poll}", "simulation-created", "simulation-complete-child")).id == made

    def submit(client):
        return client.submit(made)

    check, posting = r"GET /alphas/\w+/check", r"POST /alphas/\w+/submit"
    assert (await meeting(check, "not-ready", "check-already-submitted", action=submit)).state == "already submitted"
    for name in ("submit-throttled", "submit-unknown-alpha", "submit-started"):
        assert (await meeting(posting, name, action=submit)).state == "unsettled"
    assert (
        await meeting("GET /users/self/alphas", "alpha-list-too-deep", action=lambda c: c.account.submitted("USA"))
        is StopError
    )
    assert (
        await meeting("GET /data-fields", "fields-missing-parameter", action=lambda c: c.sync(refresh=True))
        is StopError
    )
    assert replies.rows_of(left.pop("self-correlation-empty")["body"]) == []

    done, _ = await meeting(
        f"{start}|{poll}",
        "simulation-created",
        "simulation-complete-parent",
        "simulation-complete-child",
        "simulation-error",
        action=pair,
        slots=1,
    )
    assert done.id == made
    cancelled, bad = await meeting(
        f"{start}|{poll}",
        "simulation-created",
        "simulation-error-parent",
        "simulation-cancelled-sibling",
        "simulation-error",
        action=pair,
        slots=1,
    )
    assert (cancelled.cause, "(line 1, column 6)" in str(bad)) == ("cancelled", True)
    good, bad = await meeting(start, "multi-bad-second-item", action=pair, slots=1)
    assert (good.alpha.expression, type(bad)) == ("rank(close)", StopError)

    def log_in(client):
        return client.session.sign_in(refresh=True)

    logins = {"login-persona": FaceCheckError, "login-locked": StopError, "login-biometrics-throttled": PauseError}
    assert "MULTI_SIMULATION" in (await meeting("POST /authentication", "login", action=log_in)).permissions
    for name, error in logins.items():
        stage.client().session.folder.remove("login")
        assert await meeting("POST /authentication", name, action=log_in) is error
    assert left == {}


def mismatches(ours, real, path="", optional=()):
    """Where two replies differ in keys or types. A null fits any type, and the first items stand for their lists."""
    if isinstance(real, dict) and isinstance(ours, dict):
        yield from (f"{path}.{key}" for key in {*ours} ^ {*real} if key not in optional)
        for key in {*ours} & {*real}:
            yield from mismatches(ours[key], real[key], f"{path}.{key}", optional)
    elif isinstance(real, list) and isinstance(ours, list):
        for pair in zip(ours, real, strict=False) if path.endswith("]") else zip(ours[:1], real[:1], strict=False):
            yield from mismatches(*pair, f"{path}[]", optional)
    elif None not in (ours, real) and type(ours) is not type(real) and {type(ours), type(real)} != {int, float}:
        yield path


async def test_the_servers_replies_have_the_shapes_of_the_real_ones(recorded, short, serve):
    stage = await serve(multi=True, slots=1, quota=50, latency=0.001)
    async with httpx.AsyncClient(base_url=stage.url, trust_env=False) as http:

        def alike(reply, name, optional=()):
            real = short.get(name) or {"status": reply.status_code, "headers": {}, "body": recorded[name]}
            assert reply.status_code == real["status"], name
            assert not {header.lower() for header in real["headers"]} - {*reply.headers}, name
            assert not [*mismatches(reply.json() if reply.content else "", real["body"], name, optional)]
            return reply.json() if reply.content else None

        async def polled(path):
            while "Retry-After" in (reply := await http.get(path)).headers:
                await asyncio.sleep(0.002)
            return reply

        def request(text, **settings):
            asked = replies.request_of(stage.alpha(text))
            return asked | {"settings": {k: v for k, v in (asked["settings"] | settings).items() if v is not None}}

        async def finished(body):
            return await polled((await http.post("/simulations", json=body)).headers["Location"])

        alike(await http.post("/simulations"), "token-rejected")
        alike(await http.post("/authentication", auth=(EMAIL, PASSWORD)), "login")
        bad = {
            "simulation-bad-choice": request("a", universe="TOP999999"),
            "simulation-missing-key": request("a", region=None),
            "simulation-unknown-key": request("a", enabled=True),
            "simulation-blank": request(""),
            "multi-bad-second-item": [request("a"), request("a", universe="NOT_A_UNIVERSE")],
        }
        for name, body in bad.items():
            assert alike(await http.post("/simulations", json=body), name) == short[name]["body"]
        stage.account.sticks = lambda job: job is stage.account.jobs[0]
        alike(created := await http.post("/simulations", json=request("a")), "simulation-created")
        alike(await http.get(created.headers["Location"]), "simulation-running")
        alike(await http.post("/simulations", json=request("a")), "slots-full")
        assert (await http.delete(created.headers["Location"])).status_code == 204
        alike(await http.get("/simulations/unknown"), "simulation-expired")
        alike(await finished(request("rank(nothing)")), "simulation-error")
        parent = alike(await finished([request("a"), request("nothing")]), "simulation-error-parent")
        alike(await http.get(f"/simulations/{parent['children'][0]}"), "simulation-cancelled-sibling")
        parent = alike(await finished([request("rank(a)"), request("2 * rank(a)")]), "simulation-complete-parent")
        children = [await http.get(f"/simulations/{child}") for child in parent["children"]]
        first, twin = (f"/alphas/{alike(child, 'simulation-complete-child')['alpha']}" for child in children)
        alike(await http.get(first), "alpha-unsubmitted")
        tested = (await finished(request("rank(b)", testPeriod="P0Y3M"))).json()["alpha"]
        consultants = ("investabilityConstrained", "osmosisPoints", "maxPosition")
        content = alike(await http.get(f"/alphas/{tested}"), "alpha-consultant-test-period", consultants)
        assert content["train"]["pnl"] + content["test"]["pnl"] == pytest.approx(content["is"]["pnl"], abs=1)
        for name in ("pnl", "yearly-stats"):
            table = alike(await polled(f"{first}/recordsets/{name}"), f"recordset-{name}")
            assert table["schema"] == recorded[f"recordset-{name}"]["schema"]
        alike(await http.get(f"{first}/correlations/self"), "not-ready")
        assert (await polled(f"{first}/correlations/self")).json() == short["self-correlation-empty"]["body"]
        alike(await http.post(f"{first}/submit"), "submit-started")
        alike(accepted := await polled(f"{first}/submit"), "submit-200-accepted")
        alike(await http.get(first), "alpha-active", ["origin"])
        assert (
            alike(await polled(f"{first}/check"), "check-already-submitted") == short["check-already-submitted"]["body"]
        )
        await http.post(f"{twin}/submit")
        alike(refused := await polled(f"{twin}/submit"), "submit-403-self-correlation")
        assert (accepted.status_code, refused.status_code) == (200, 403)
        alike(await http.post("/alphas/unknown/submit"), "submit-unknown-alpha")
        alike(await http.get("/users/self/alphas?offset=1100"), "alpha-list-too-deep")
        alike(await http.get("/data-fields?region=EUR&universe=TOP2500&limit=3"), "fields-missing-parameter")
        alike(await http.get("/operators"), "operators-items")
        for name in ("data-sets", "data-fields"):
            page = (await http.get(f"/{name}?instrumentType=EQUITY&region=USA&delay=1&universe=ALL")).json()
            assert not [*mismatches(page["results"][0], recorded[f"{name}-item"])]
        options, real = (await http.options("/simulations")).json(), recorded["options-simulations"]
        of_other_types = ("selectionHandling", "selectionLimit", "maxTrade", "maxPosition")
        assert not [*mismatches(replies.settings_of(options), replies.settings_of(real), "", of_other_types)]
        stage.account.spent = 50
        alike(await http.post("/simulations", json=request("a")), "daily-quota")
