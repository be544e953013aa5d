"""What goes wrong on BRAIN, each with its right outcome."""

import asyncio
import stat
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from sim_adapters.brain import account, slots
from sim_adapters.brain.session import FaceCheckError
from sim_adapters.errors import PauseError, StopError
from tests.support.commands import events
from tests.support.stage import GATEWAY, after, altered, answer, drop, losses, proposing, running, until

LOGIN, START, POLL = "POST /authentication", "POST /simulations", r"GET /simulations/\w+"
SUBMIT, VERDICT, CHECK = r"POST /alphas/\w+/submit", r"GET /alphas/\w+/submit", r"GET /alphas/\w+/check"
REJECTED = answer(401, {"detail": "Incorrect authentication credentials."})
NOT_FOUND = answer(404, {"detail": "Not found."})


async def test_a_token_that_dies_is_renewed_once_for_all_tasks_and_processes(stage):
    clients = [stage.client(), stage.client()]
    await asyncio.gather(*(client.describe() for client in clients))
    stage.account.tokens.clear()
    records = await asyncio.gather(*(stage.record(clients[n % 2], "rank(a)", decay=n) for n in range(6)))
    assert len({record.id for record in records}) == len(stage.account.posted) == 6
    assert stage.account.logins == 2


async def test_a_token_is_renewed_before_it_expires(stage, monkeypatch):
    client = stage.client()
    await client.session.signed_in()
    nearly = time.time() + 14400 - 200
    monkeypatch.setattr(time, "time", lambda: nearly)
    await client.session.get("/operators")
    assert stage.heard == [LOGIN, LOGIN, "GET /operators"]


async def test_a_login_outlives_a_restart_in_a_private_file(stage):
    await stage.client().describe()
    restarted = stage.client(password=None)
    await restarted.describe()
    assert stage.account.logins == 1
    modes = {stat.S_IMODE(file.stat().st_mode) for file in restarted.session.folder.path.iterdir()}
    assert modes == {0o600} or sys.platform == "win32"


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (answer(401, {"detail": "INVALID_CREDENTIALS"}), StopError, "Correct the email or BRAIN_PASSWORD"),
        (answer(401, {"detail": "No.", "recaptcha": ["This field is required."]}), StopError, "website"),
        (answer(403, {"detail": "LOCKED"}), StopError, "LOCKED"),
        (answer(429, {"detail": "BIOMETRICS_THROTTLED"}), PauseError, "BIOMETRICS_THROTTLED"),
    ],
)
async def test_a_refused_login_is_not_tried_again_even_after_a_restart(stage, reply, error, words):
    stage.fault(LOGIN, reply)
    for _ in range(2):
        with pytest.raises(error, match=words):
            await stage.client().describe()
    assert stage.heard == [LOGIN]
    if error is StopError:
        await stage.client(password="corrected").describe()


async def test_a_face_check_waits_for_the_person_and_is_finished_with_its_own_cookies(stage):
    inquiry, cookies = "/authentication/persona?inquiry=inq_1", []

    async def finished(app, scope, receive, send):
        cookies.append((dict(scope["headers"]).get(b"cookie"), scope["query_string"]))
        await app(scope | {"path": "/authentication", "headers": [(b"authorization", b"Basic YTpi")]}, receive, send)

    stage.fault(LOGIN, answer(401, WWW_Authenticate="persona", Location=inquiry, Set_Cookie="jar=1"))
    stage.fault("POST /authentication/persona", answer(403, {"detail": "INQUIRY_INCOMPLETE"}), finished)
    daemon, person = stage.client(), stage.client()
    for _ in range(3):
        with pytest.raises(FaceCheckError) as raised:
            await daemon.describe()
    assert (raised.value.url, stage.heard) == (stage.url + inquiry, [LOGIN])
    with pytest.raises(StopError, match="not count the face check as done"):
        await person.session.finish_face_check()
    await person.session.finish_face_check()
    await daemon.describe()
    assert cookies == [(b"jar=1", b"inquiry=inq_1")]
    assert stage.count(LOGIN) == 1


async def test_401s_that_a_fresh_login_does_not_cure_bring_a_pause_and_no_more_logins(clock, stage):
    client = stage.client()
    await client.session.signed_in()
    stage.fault("GET /operators", *[REJECTED] * 4)
    for _ in range(3):
        with pytest.raises(PauseError, match="burst") as raised:
            await client.session.get("/operators")
    assert raised.value.seconds
    assert await client.session.get("/operators")
    assert stage.account.logins == 2


async def test_an_empty_reply_is_waited_out_by_its_decimal_header_and_zero_means_finished(stage):
    stage.fault(POLL, answer(200, Retry_After="0.001"), answer(200), altered(Retry_After=lambda _: "0"))
    stage.fault(r"GET .*/pnl", answer(200, Retry_After="0.0015"), altered(Retry_After=lambda _: "0.0"))
    client = stage.client()
    result = await client.details(await stage.record(client, "rank(a)"))
    assert round(result.pnl.values.sum(dtype=float)) == result.record.metrics.pnl
    stage.fault(r"GET .*/pnl", answer(200, Retry_After="1000.0"), always=True)
    with pytest.raises(PauseError, match="not yet prepared"):
        await client.details(await stage.record(client, "rank(b)"))


async def test_links_to_another_origin_are_followed_on_the_configured_one_alone(stage, serve):
    other = await serve()
    elsewhere = altered(location=lambda link: link.replace(stage.url, other.url))
    stage.fault(f"{START}|{SUBMIT}", elsewhere, always=True)
    stage.fault("GET /users/self/alphas", altered(lambda page: page | {"next": f"{other.url}/users/self/alphas"}))
    client = stage.client()
    assert (await client.submit((await stage.record(client, "rank(a)")).id)).state == "submitted"
    stage.fault("GET /operators", answer(302, Location=f"{other.url}/operators"))
    with pytest.raises(StopError, match="HTTP 302"):
        await client.session.get("/operators")
    assert other.heard == []


async def test_a_resume_takes_up_what_was_running_and_pays_nothing_for_what_was_queued(stage, tmp_path):
    released, fields = asyncio.Event(), [f"rank({name})" for name in "abcdefgh"]
    stage.account.take_time = lambda job: released.wait()
    async with running(stage.search(tmp_path / "run", proposing(*fields), candidates=8)):
        await until(lambda: len(stage.account.jobs) == 3)
    released.set()
    run = await stage.search(tmp_path / "run", proposing(*fields), candidates=8)
    assert (sorted(stage.account.posted), run.status()["simulations"], losses(run)) == (fields, 8, [])


@pytest.mark.parametrize("fault", [drop, GATEWAY])
async def test_a_start_whose_reply_is_lost_is_journaled_charged_and_keeps_its_slot(serve, tmp_path, fault):
    stage, waited = await serve(slots=1), []

    async def when_free(app, *exchange):
        waited.append(time.monotonic() - stage.account.jobs[0].began)
        await until(lambda: not stage.account.running)
        await app(*exchange)

    stage.fault(START, after(fault), when_free)
    client = stage.client(slots=1)
    await client.describe()
    client.session.transport.pace = 0.03
    run = await stage.search(tmp_path / "run", proposing("rank(a)"), client=client)
    assert (stage.count(START), run.status()["simulations"], losses(run)) == (2, 2, ["reply"])
    assert waited[0] >= 12 * 0.03
    assert run.node(1)["accepted"]


async def test_a_stuck_simulation_is_cancelled_at_its_deadline_and_started_again(serve, tmp_path):
    stage = await serve(slots=1)
    stage.account.sticks = lambda job: job is stage.account.jobs[0]

    async def in_time(app, *exchange):
        await until(lambda: all(map(stage.account.sticks, stage.account.running.values())))
        await app(*exchange)

    stage.fault(POLL, in_time, always=True)
    run = await stage.search(tmp_path / "run", proposing("rank(a)"), client=stage.client(deadline_minutes=0.001))
    assert stage.account.finished[stage.account.jobs[0].id]["status"] == "CANCELLED"
    assert (run.status()["simulations"], losses(run), run.node(1)["accepted"]) == (2, ["deadline"], True)


@pytest.mark.parametrize(("polls", "lost"), [(slots.MISSING_POLLS - 1, []), (slots.MISSING_POLLS, ["expired"])])
async def test_a_few_404s_are_allowed_and_then_the_alpha_is_simulated_again(stage, tmp_path, polls, lost):
    stage.fault(POLL, *[NOT_FOUND] * polls)
    run = await stage.search(tmp_path / "run", proposing("rank(a)"))
    assert (losses(run), run.status()["simulations"], len(stage.account.alphas.stored)) == (lost, 1 + len(lost), 1)


async def test_gateway_errors_and_resets_repeat_the_poll_and_never_the_start(stage, tmp_path):
    stage.fault(POLL, *[GATEWAY, drop, answer(502, "<html>Bad Gateway</html>")] * 3)
    run = await stage.search(tmp_path / "run", proposing("rank(a)"))
    assert (stage.count(START), run.status()["simulations"], run.node(1)["accepted"]) == (1, 1, True)
    assert any("Cannot get an answer" in event.get("reason", "") for event in events(run.path))


async def test_a_simulation_with_a_warning_keeps_its_alpha(stage):
    record = await stage.record(stage.client(), "rank(close + volume)")
    assert [job["status"] for job in stage.account.finished.values()] == ["WARNING"]
    assert record.warnings[0].startswith("Incompatible unit")
    assert ("UNITS", "WARNING") in {(check.name, check.result) for check in record.checks}


async def test_the_siblings_of_a_bad_expression_are_started_again_free_of_charge(serve, tmp_path):
    stage = await serve(multi=True, slots=1)
    client = stage.client(slots=1)
    (await client.describe()).catalogue.fields["withdrawn"] = account.Field("withdrawn")
    texts = "rank(a)", "rank(withdrawn)", "rank(b)", "rank(never_listed)"
    run = await stage.search(tmp_path / "run", proposing(*texts), client=client, candidates=4)
    assert [len(job.requests) for job in stage.account.jobs] == [3, 2]
    assert (losses(run), run.status()["simulations"]) == (["cancelled"] * 2, 3)
    trials = run.artifact(1).report.trials
    assert [(trial.fate, trial.reason[:41]) for trial in trials[1::2]] == [
        ("rejected", 'Attempted to use unknown variable "withdr'),
        ("refused", 'Attempted to use unknown variable "never_'),
    ]


@pytest.mark.parametrize(
    "content", [{"detail": "CONCURRENT_SIMULATION_LIMIT_EXCEEDED"}, {"message": "API rate limit exceeded"}]
)
async def test_a_429_for_slots_or_rate_is_waited_out_free_of_charge(stage, tmp_path, content):
    stage.fault(START, *[answer(429, content)] * 3)
    run = await stage.search(tmp_path / "run", proposing("rank(a)"))
    assert (stage.count(START), run.status()["simulations"]) == (4, 1)
    assert not {"wait", "lost"} & {event["type"] for event in events(run.path)}


async def test_a_429_for_the_day_pauses_the_run_until_the_reset_free_of_charge(clock, stage, tmp_path):
    def watch(event):
        clock.now += event["type"] == "wait"

    spent = {"detail": "DAILY_SIMULATION_LIMIT_EXCEEDED"}
    stage.fault(START, answer(429, spent, X_Ratelimit_Remaining="0", X_Ratelimit_Reset="0.2"))
    run = await stage.search(
        tmp_path / "run", proposing("rank(a)", "rank(b)"), client=stage.client(slots=1), watch=watch
    )
    (wait, *_) = [event for event in events(run.path) if event["type"] == "wait"]
    assert "for today are spent" in wait["reason"]
    assert (stage.count(START), run.status()["simulations"]) == (3, 2)

    stage.fault(START, answer(429, spent))
    with pytest.raises(PauseError) as raised:
        await stage.record(stage.client(), "rank(c)")
    assert clock.now + raised.value.seconds == pytest.approx(slots.quota_reset(clock.now), abs=1e-3)


@pytest.mark.parametrize(
    ("now", "reset"),
    [
        ("2026-07-01T23:30-04:00", "2026-07-02T00:00-04:00"),
        ("2026-03-08T01:00-05:00", "2026-03-09T00:00-04:00"),
        ("2026-07-02T00:01-04:00", "2026-07-02T00:02-04:00"),
    ],
)
def test_the_quota_is_reset_at_midnight_in_new_york_or_a_little_late(now, reset):
    assert slots.quota_reset(datetime.fromisoformat(now).timestamp()) == datetime.fromisoformat(reset).timestamp()


async def test_a_429_for_submissions_puts_the_submission_off(stage):
    client = stage.client()
    record = await stage.record(client, "rank(a)")
    stage.fault(SUBMIT, answer(429, {"detail": "THROTTLED"}))
    assert [(await client.submit(record.id)).state for _ in range(2)] == ["unsettled", "submitted"]


async def test_a_duplicate_never_renames_an_older_alpha(stage, tmp_path):
    kept = stage.account.alphas.stored
    named, old = [kept[(await stage.record(stage.client(), text)).id].json for text in ("rank(a)", "rank(b)")]
    (stage.client().session.folder.path / "server.json").unlink()  # so the ledger forgets them, as if made elsewhere
    named["name"], old["dateCreated"] = "mine", "2026-01-05T09:00:00-05:00"
    await stage.search(tmp_path / "run", proposing("rank(a)", "rank(b)", "rank(c)"), candidates=4)
    assert [each.json["name"] for each in kept.values()] == ["mine", None, f"0001-1-rank-c-{[*kept][-1]}"]


async def test_a_201_is_no_success_and_a_refusal_is_kept_whole(stage):
    client = stage.client()
    first, twin = [await stage.record(client, text) for text in ("rank(a)", "2 * rank(a)")]
    stage.fault(CHECK, answer(200, {"is": {"checks": [{"name": "SELF_CORRELATION", "result": "PASS"}]}}), always=True)
    accepted, refused = await asyncio.gather(client.submit(first.id), client.submit(twin.id))
    assert (accepted.state, refused.state, refused.message) == ("submitted", "refused", "It fails SELF_CORRELATION.")
    assert refused.reply["is"]["selfCorrelated"]["records"][0][0] == first.id


@pytest.mark.parametrize(
    ("request_", "fault", "state"),
    [
        (SUBMIT, after(drop), "submitted"),
        (SUBMIT, after(answer(503)), "submitted"),
        (SUBMIT, after(answer(303, Location="/ignored")), "submitted"),
        (SUBMIT, answer(503), "unsettled"),
        (SUBMIT, answer(200, {"is": {"checks": [{"name": "LOW_SHARPE", "result": "PASS"}]}}), "unsettled"),
        (SUBMIT, answer(403, {"is": {"checks": [{"name": "SELF_CORRELATION", "result": "ERROR"}]}}), "unsettled"),
        (VERDICT, NOT_FOUND, "submitted"),
    ],
)
async def test_doubt_about_a_submission_is_settled_by_reading_the_alpha(stage, request_, fault, state):
    client = stage.client()
    record = await stage.record(client, "rank(a)")
    stage.account.alphas.delay = 0.002
    stage.fault(request_, fault)
    assert (await client.submit(record.id)).state == state
    assert (stage.count(SUBMIT), bool(stage.submitted)) == (1, state == "submitted")


async def test_a_submission_that_was_under_way_at_a_crash_is_not_sent_again(stage):
    client = stage.client()
    record = await stage.record(client, "rank(a)")
    stage.account.alphas.delay = 0.02
    crashing = asyncio.create_task(client.submit(record.id))
    await until(lambda: stage.account.alphas[record.id].submission)
    crashing.cancel()
    assert (await stage.client().submit(record.id)).state == "submitted"
    assert (await stage.client().submit(record.id)).state == "already submitted"
    assert stage.count(SUBMIT) == 1


async def test_pending_checks_are_not_waited_for(stage):
    client = stage.client()
    record = await stage.record(client, "rank(-a)")
    standing = await client.submit(record.id)
    assert record.checks[-1].result == standing.checks[-1].result == "PENDING"
    assert "SELF_CORRELATION" not in record.failed_checks
    assert (standing.state, stage.count(SUBMIT), stage.count(r"GET .*/pnl")) == ("refused", 0, 0)


async def test_a_correlation_that_stays_empty_is_computed_locally_and_anew_after_each_submission(stage):
    client = stage.client()
    first, twin = [await stage.record(client, text) for text in ("rank(a)", "2 * rank(a)")]
    stage.fault(CHECK, answer(200, Retry_After="1.0"), always=True)
    assert (await client.standing(twin.id)).state == "ready"
    await client.submit(first.id)
    standing = await client.submit(twin.id)
    assert (standing.state, standing.checks[-1].value, stage.count(SUBMIT)) == ("refused", 1.0, 1)


async def test_a_listing_of_over_a_thousand_alphas_is_read_whole(stage):
    client = stage.client()
    model = stage.account.alphas[(await stage.record(client, "rank(a)")).id]
    for number in range(1130):
        created = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number // 7)).astimezone(slots.EASTERN)
        content = {"id": f"al{number}", "stage": "OS", "dateCreated": created.isoformat()}
        status = "ACTIVE" if number in (0, 128, 129, 130, 131, 1129) else "DECOMMISSIONED"
        stage.account.alphas.stored[content["id"]] = replace(model, json=model.json | content | {"status": status})
    assert {entry.id for entry, _ in await client.account.submitted("USA")} == {
        f"al{n}" for n in (0, 128, 129, 130, 131, 1129)
    }


async def test_fields_past_the_depth_of_a_listing_are_read_by_data_set_and_type(stage, monkeypatch):
    for module in ("sim_adapters.brain.datasets", "agonalpha.brain_server.app"):
        monkeypatch.setattr(f"{module}.DEEPEST_FIELD", 100)
    catalogue = stage.account.catalogue.platform.catalogue
    extra = {f"f{n}": account.Field(f"f{n}", "VECTOR" if n % 2 else "MATRIX", f"set{n // 150}") for n in range(220)}
    catalogue = replace(catalogue, fields={**catalogue.fields, **extra})
    stage.account.catalogue.platform = replace(stage.account.catalogue.platform, catalogue=catalogue)
    platform = await stage.client().describe()
    assert (set(platform.catalogue.fields), platform.notes) == (set(catalogue.fields), ())


async def test_nulls_new_values_and_new_keys_are_allowed(stage):
    def strange(alpha):
        checks = [{"name": "NEW", "result": "SOMEDAY", "limit": "high", "more": []}]
        return alpha | {"grade": "SUPERB", "novel": 1, "is": alpha["is"] | {"margin": None, "checks": checks}}

    client = stage.client()
    empty = await stage.record(client, "a - a")
    assert (empty.score, empty.metrics.fitness, empty.grade, bool(empty.degenerate)) == (0, None, "UNKNOWN", True)
    stage.fault(r"GET /alphas/\w+", altered(strange))
    stage.fault(POLL, altered(lambda finished: finished | {"status": "SPLENDID"}))
    record = await stage.record(client, "rank(a)")
    assert (record.grade, record.metrics.margin, record.failed_checks) == ("SUPERB", 0, [])
