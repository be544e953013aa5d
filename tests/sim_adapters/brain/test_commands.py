"""`sim serve`, `brain login`, `brain sync`, `submit` and `submit: true`, as users run them."""

import json
import logging
import traceback
from urllib.parse import urlsplit

import httpx
import pytest
import wqb

from agonalpha.config.loading import load_config
from agonalpha.store.folder import locked
from sim_adapters.brain.replies import request_of
from sim_adapters.errors import AgonAlphaError, StopError, UsageError
from sim_adapters.records import Alpha, Settings
from tests.support.commands import events, finish, launch
from tests.support.stage import EMAIL, PASSWORD, answer, drop, invoke
from tests.support.toy import ToyProposer

PASSING = "rank(cashflow_op / cap) + rank((cashflow_op - income) / assets) + rank(-ts_sum(returns, 5))"


def three_nodes():
    """Each is the root's child in a run of three workers. The last fails its checks."""
    return ToyProposer({"0001": ["rank(d)"], "0002": ["rank(h)"], "0003": ["rank(returns)"]}, revising=False)


async def test_a_client_that_we_did_not_write_logs_in_simulates_checks_and_submits(monkeypatch):
    server = launch(
        "sim", "serve", "--port", 0, "--end", "2022-05-25", "--json", env={"AGONALPHA_SIM_LOGIN": f"{EMAIL}:{PASSWORD}"}
    )
    try:
        url = json.loads(server.stdout.readline())["url"]
        assert urlsplit(url).hostname == "127.0.0.1"
        for name in [name for name in vars(wqb.wqb_session) if name.startswith("URL_")]:
            monkeypatch.setattr(wqb.wqb_session, name, url + urlsplit(getattr(wqb.wqb_session, name)).path)
        session = wqb.WQBSession((EMAIL, PASSWORD), logger=logging.getLogger("wqb"))
        session.trust_env, session.adapters = False, {url: session.adapters["http://"]}  # it can reach nothing else
        assert session.auth_request().status_code == 201
        assert httpx.post(f"{url}/authentication", auth=(EMAIL, "wrong"), trust_env=False).status_code == 401

        pages = session.search_fields("USA", 1, "TOP1000", type="GROUP", limit=2)
        assert "sector" in {field["id"] for page in pages for field in page.json()["results"]}
        simulation = await session.simulate(request_of(Alpha(expression=PASSING, settings=Settings(universe="ALL"))))
        alpha = simulation.json()["alpha"]
        assert {check["result"] for check in (await session.check(alpha)).json()["is"]["checks"]} == {"PASS"}
        assert session.patch_properties(alpha, name="mine", tags=["one"], color="RED").status_code == 200
        assert (await session.submit(alpha)).status_code == 200
        sharpe = wqb.FilterRange.from_str("[1.25, inf)")
        (page,) = session.filter_alphas(status="ACTIVE", sharpe=sharpe, tag="one", order="-dateCreated")
        assert [(found["id"], found["name"]) for found in page.json()["results"]] == [(alpha, "mine")]
        assert session.filter_alphas_limited(status="UNSUBMITTED").json()["count"] == 0
    finally:
        server.terminate()
        assert PASSWORD not in "".join(finish(server))


async def test_login_leads_through_a_face_check_and_sync_says_what_the_account_has(stage):
    stage.fault("POST /authentication", answer(401, WWW_Authenticate="persona", Location="/authentication/persona?i=1"))
    login = {"user": {"id": "XY1"}, "token": {"expiry": 14400.0}, "permissions": ["AGONALPHA_LOCAL"]}
    stage.fault("POST /authentication/persona", answer(201, login, Set_Cookie=f"t={stage.account.log_in(99)}"))
    unattended = await invoke("brain", "login", "--url", stage.url)
    assert (f"{stage.url}/authentication/persona?i=1" in unattended.stderr, type(unattended.exception)) == (
        True,
        StopError,
    )
    for typed in ("\n", ""):
        assert (await invoke("brain", "login", "--url", stage.url, typed=typed)).stdout.endswith(" as XY1.\n")
    found = json.loads((await invoke("brain", "sync", "--url", stage.url, "--universe", "top200", "--json")).stdout)
    assert (found["universe"], found["fields"], found["regions"]["USA"]["delay"]) == ("TOP200", 18, [1, 0])
    assert stage.count("POST /authentication.*") == 2


async def test_nothing_is_submitted_unless_asked_and_confirmed_even_while_the_run_is_served(stage, tmp_path):
    folder = (await stage.search(tmp_path / "run", three_nodes(), nodes=3, workers=3)).path
    with locked(folder):
        stage.heard.clear()
        unattended = await invoke("submit", 1, "--run", folder, "--idea", "Mine.")
        assert ("add --yes" in str(unattended.exception), stage.count(".*")) == (True, 0)
        for typed in ("", "n\n"):
            declined = await invoke("submit", 1, "--run", folder, typed=typed)
            assert (declined.exit_code, "SELF_CORRELATION" in declined.stderr, stage.submitted) == (1, True, {})
        assert "no node 0009" in str((await invoke("submit", 1, 9, "--yes", "--run", folder)).exception)
        assert (await invoke("submit", 1, "--run", folder, typed="y\n")).exit_code == 0
        rest = await invoke("submit", 3, 2, 1, "--run", folder, "--yes", "--json")
    states = [(each["node"], each["state"]) for each in json.loads(rest.stdout)["submissions"]]
    assert states == [("0002", "submitted"), ("0003", "refused"), ("0001", "already submitted")]
    assert (rest.exit_code, stage.count("POST .*/submit")) == (1, 2)
    found = json.loads((await invoke("alphas", "--run", folder, "--json")).stdout)
    ids = {each["node"]: each["alpha"] for each in json.loads(rest.stdout)["submissions"]}
    assert {row["node"]: (row["alpha_id"], row["submitted"]) for row in found["alphas"]} == {
        node: (alpha, node != "0003") for node, alpha in ids.items()
    }
    assert found["order"] == []
    assert f"BRAIN's alpha {ids['0001']}, submitted." in (await invoke("show", 1, "--run", folder)).stdout


async def test_submit_true_submits_each_accepted_node_once_also_those_from_before_a_resume(stage, tmp_path):
    await stage.search(tmp_path / "run", three_nodes(), nodes=3, workers=3)
    for _ in range(2):
        stage.heard.clear()
        run = await stage.search(tmp_path / "run", three_nodes(), nodes=3, workers=3, submit=True)
    assert (stage.submitted, stage.count(".* /alphas/.*")) == ({"rank(d)": 1, "rank(h)": 1}, 0)
    submissions = [(event["node"], event["state"]) for event in events(run.path) if event["type"] == "submission"]
    assert submissions == [("0002", "submitted"), ("0001", "submitted")]


async def test_the_password_and_the_cookie_stay_out_of_the_run_the_logs_and_errors(stage, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    stage.fault("GET /operators", drop)
    run = await stage.search(tmp_path / "run", three_nodes(), submit=True)
    secrets, client = [PASSWORD, EMAIL, *stage.account.tokens], stage.client()
    told = [repr(client.session.login), repr(vars(client.session))]
    for fault in (answer(401, {"detail": f"{PASSWORD} is wrong"}), answer(201, {"user": PASSWORD}), drop):
        stage.fault("POST /authentication", fault)
        with pytest.raises(AgonAlphaError) as raised:
            await client.session.sign_in(refresh=True)
        told += traceback.format_exception(raised.value)
    written = [file.read_bytes().decode("latin-1") for file in run.path.rglob("*") if file.is_file()]
    assert not [secret for secret in secrets if secret in "".join([*written, *told, caplog.text])]
    assert not [file for file in (tmp_path / "state").rglob("*.json") if PASSWORD.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"kind": "brain", "url": "http://127.0.0.1:1", "market": "x"}, "kind: brain has no use for market"),
        ({"slots": 3}, "kind: local has no use for slots"),
        ({"kind": "brain", "url": "http://server.invalid"}, "plain http"),
        ({"kind": "brain", "url": f"https://me:{PASSWORD}@server.invalid"}, "does not belong in the URL"),
        ({"kind": "brain", "url": "127.0.0.1:8600"}, "give a scheme and a host"),
        ({"kind": "brain", "url": "http://127.0.0.1:1", "password_env": PASSWORD}, "password_env"),
    ],
)
def test_a_simulator_section_that_makes_no_sense_is_refused(tmp_path, section, words):
    with pytest.raises(UsageError, match=words) as raised:
        load_config({"run": tmp_path, "simulator": section})
    assert PASSWORD not in str(raised.value)


async def test_the_server_answers_bad_requests_with_400s(stage):
    good = request_of(stage.alpha("a"))
    values = (None, [], {}, "x", -1, 1e99, True, 2.5)
    bodies = [json.dumps(good | {"settings": good["settings"] | {"decay": value}}) for value in values]
    bodies += [json.dumps(good | {key: value}) for key in ("settings", "type") for value in values]
    bodies += ["", "{", "NaN", "[" * 100_000, json.dumps(good | {"regular": "a" * 60_001})]
    async with httpx.AsyncClient(base_url=stage.url, trust_env=False) as http:
        await http.post("/authentication", auth=(EMAIL, PASSWORD))
        assert {(await http.post("/simulations", content=body)).status_code for body in bodies} == {400}
        queries = ("limit=x", "limit=101", "offset=-1", "?")
        assert {(await http.get(f"/users/self/alphas?{query}")).status_code for query in queries} == {400}
        assert (await http.get("/operators", headers={"Host": "rebound.invalid"})).status_code == 400
