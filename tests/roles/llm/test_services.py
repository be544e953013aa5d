"""The providers' real SDKs against a loopback server."""

import asyncio
import json
import logging
import traceback

import pytest

from agonalpha import AgonAlphaError, PauseError, StopError, UsageError, open_run
from tests.roles.llm.provider import FORMATS, HANG_UP, KEY, Cut, Raw, calls, model_search, refusal, sensible
from tests.support.commands import events

both = pytest.mark.parametrize("wire", ["compatible", "anthropic"])


@pytest.mark.parametrize("wire", FORMATS)
async def test_a_node_takes_seven_calls_which_are_journaled_in_full(tmp_path, provider, wire):
    role = provider.role(wire, temperature=0.5, thinking=False) if wire == "compatible" else provider.role(wire)
    run = await model_search(tmp_path, role, candidates=16, reviewer=role)
    assert [heard.task for heard in provider.heard] == ["propose", *["revise"] * 4, "explain", "review"]
    artifact, first = run.artifact(1), provider.heard[0]
    assert (len(artifact.report.trials), artifact.report.proposer) == (31, FORMATS[wire])
    assert f"Sharpe of {artifact.score:.2f}" in artifact.report.prose.rationale
    assert len({heard.instructions for heard in provider.heard[:5]}) == 1
    for call, heard in zip(calls(tmp_path), provider.heard, strict=True):
        usage, bound = call.reply.usage, call.request.bound
        assert (call.request.instructions, call.request.prompt) == (heard.instructions, heard.prompt)
        assert (json.loads(call.reply.text), usage.input_tokens, usage.output_tokens) == (
            sensible(heard),
            *heard.billed,
        )
        assert usage.input_tokens <= bound.input_tokens
        assert usage.usd is None if wire == "compatible" else 0 < usage.usd < bound.usd
    assert KEY in json.dumps(first.headers)
    if wire == "anthropic":
        assert first.body["system"][-1]["cache_control"]["type"] == "ephemeral"
        assert usage.cached_tokens == len(heard.instructions) // 4
    elif wire == "openai":
        assert usage.usd == pytest.approx((2.5 * usage.input_tokens + 10 * usage.output_tokens) / 1e6)
    else:
        assert (first.body["max_tokens"], first.body["reasoning_effort"]) == (16000, "none")
        assert (first.body["temperature"], first.body["response_format"]["type"]) == (0.5, "json_schema")


@both
async def test_an_unreadable_answer_is_asked_again_with_the_error_and_then_pauses_the_run(tmp_path, provider, wire):
    provider.script["revise"] = ['{"candidates": [{"expression": "a" "decay": 3}]}', "Sorry.", "No.", "Still no."]
    with pytest.raises(PauseError, match="3 answers in a row"):
        await model_search(tmp_path, provider.role(wire))
    assert len(provider.asked("revise")) == 3
    assert "Expecting ',' delimiter" in provider.asked("revise")[1].prompt
    run = await model_search(tmp_path, provider.role(wire))
    assert (run.node(1)["status"], len(provider.asked("propose")), len(provider.asked("revise"))) == ("done", 1, 5)


@both
async def test_empty_replies_are_met_with_a_wait_and_another_try(tmp_path, provider, wire):
    provider.script = {"propose": ["", Raw(200, {"id": "1", "choices": [], "content": []})], "explain": [Raw(200, "")]}
    run = await model_search(tmp_path, provider.role(wire))
    assert (run.node(1)["status"], len(provider.asked("propose")), len(provider.asked("explain"))) == ("done", 3, 2)
    assert calls(tmp_path)[0].reply.usage.input_tokens == provider.heard[0].billed[0]


async def test_an_output_mode_that_is_refused_gives_way_to_the_next_for_good(tmp_path, provider):
    def plain_only(heard):
        return refusal(400, "This type is unavailable") if "response_format" in heard.body else sensible(heard)

    provider.model = plain_only
    await model_search(tmp_path, provider.role())
    modes = [heard.body.get("response_format", {}).get("type") for heard in provider.heard]
    assert modes == ["json_schema", "json_object", None, None, None]


@both
async def test_answers_that_are_cut_off_name_the_limit_and_go_on_once_it_is_raised(tmp_path, provider, wire):
    provider.script["propose"] = [Cut('{"hypothesis": "x", "candidates": [{"expression": "a"}, {"expr')] * 3
    with pytest.raises(PauseError, match=r"cut off at 64 tokens. Raise proposer.max_tokens \(64\)"):
        await model_search(tmp_path, provider.role(wire, max_tokens=64))
    assert (await model_search(tmp_path, provider.role(wire, max_tokens=640))).node(1)["status"] == "done"


@both
async def test_a_rate_limit_is_waited_out_for_as_long_as_the_provider_says(tmp_path, provider, wire, monkeypatch):
    waits, sleep = [], asyncio.sleep

    async def hurried(seconds):
        waits.append(seconds)
        await sleep(0 if seconds > 1 else seconds)

    monkeypatch.setattr(asyncio, "sleep", hurried)
    limited = [refusal(429, "Slow down", "rate_limit_error", **{"Retry-After": seconds}) for seconds in (7, 300)]
    provider.script = {"propose": limited, "revise": [refusal(529, "Overloaded"), refusal(500, "Oops")]}
    assert (await model_search(tmp_path, provider.role(wire))).node(1)["status"] == "done"
    assert [seconds for seconds in waits if seconds > 1] == [7, 300]
    assert [event["seconds"] for event in events(tmp_path) if event["type"] == "wait"] == [300]


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("openai", refusal(429, "You exceeded your current quota", "insufficient_quota")),
        ("compatible", refusal(402, "Insufficient Balance")),
        ("anthropic", refusal(400, "Your credit balance is too low to access the API")),
    ],
)
async def test_an_empty_balance_ends_the_run_with_that_reason_and_loses_nothing(tmp_path, provider, wire, reply):
    provider.script["revise"] = [reply]
    with pytest.raises(PauseError):
        await model_search(tmp_path, provider.role(wire))
    assert "balance or quota" in open_run(tmp_path).status()["reason"]
    assert (await model_search(tmp_path, provider.role(wire))).node(1)["status"] == "done"
    assert [heard.task for heard in provider.heard] == ["propose", "revise", "revise", "explain"]


@both
async def test_a_reply_that_is_lost_is_charged_at_its_bound(tmp_path, provider, wire):
    provider.script["propose"] = [HANG_UP]
    await model_search(tmp_path, provider.role(wire))
    lost = next(event for event in events(tmp_path) if event["type"] == "call")
    assert (lost["input_tokens"], lost["output_tokens"]) == (calls(tmp_path)[0].request.bound.input_tokens, 16000)


async def test_a_server_that_reports_no_usage_still_spends_the_budget(tmp_path, provider):
    message = {"role": "assistant", "content": '{"hypothesis": "h", "candidates": ["a"]}'}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    provider.script["propose"] = [
        Raw(200, {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": choices})
    ]
    await model_search(tmp_path, provider.role())
    assert calls(tmp_path)[0].reply.usage.input_tokens > len(provider.heard[0].instructions) / 4


async def test_a_server_that_is_down_or_lacks_the_model_stops_the_run_with_the_cause(tmp_path, provider):
    provider.model = refusal(404, "No such model")
    with pytest.raises(StopError, match=r"does not know local-model .*No such model"):
        await model_search(tmp_path, provider.role())
    provider.close()
    with pytest.raises(StopError, match=f"Cannot reach {provider.url}"):
        await model_search(tmp_path, provider.role())
    assert open_run(tmp_path).status()["nodes"] == {"done": 0, "pending": 1, "discarded": 0}


@both
@pytest.mark.parametrize("status", [401, 400, 500])
async def test_a_key_is_nowhere_even_if_the_provider_echoes_it(tmp_path, provider, wire, status, caplog, capfd):
    caplog.set_level(logging.INFO)
    provider.script["propose"] = [{"hypothesis": f"Your key is {KEY}.", "candidates": ["a", "b"]}]
    provider.model = refusal(status, f"Incorrect key {KEY}")
    with pytest.raises(AgonAlphaError, match=r"Incorrect key \[TEST_MODEL_KEY\]") as raised:
        await model_search(tmp_path, provider.role(wire))
    written = [file.read_bytes().decode("latin-1") for file in tmp_path.rglob("*") if file.is_file()]
    shown = [*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()]
    assert "Your key is" in "".join(written)
    assert KEY not in "".join([*written, *shown, *(json.dumps(heard.body) for heard in provider.heard)])


@pytest.mark.parametrize("wire", FORMATS)
async def test_a_providers_own_key_goes_to_no_other_url(tmp_path, provider, wire, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, KEY)
    await model_search(tmp_path, provider.role(wire, api_key_env=None), candidates=1)
    assert KEY not in json.dumps(provider.heard[0].headers)


async def test_a_missing_key_or_a_money_cap_without_a_price_is_refused_at_the_start(tmp_path, provider):
    with pytest.raises(StopError, match="reviewer: local-model needs UNSET_KEY"):
        await model_search(tmp_path, provider.role(), reviewer=provider.role(api_key_env="UNSET_KEY"))
    with pytest.raises(UsageError, match=r"price of local-model is not known.*`price`.*budget.tokens"):
        await model_search(tmp_path, provider.role(), budget={"usd": 5})
    assert not provider.heard


async def test_several_models_take_turns_by_node(tmp_path, provider):
    await model_search(tmp_path, provider.role(model=["one", provider.role("anthropic")]), nodes=3, candidates=1)
    assert [heard.body["model"] for heard in provider.asked("explain")] == ["one", "claude-sonnet-5-5", "one"]


async def test_thinking_stays_within_the_bound_and_a_local_server_is_reached_past_a_proxy(
    tmp_path, provider, monkeypatch
):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    role = provider.role("anthropic", model="anthropic:claude-haiku-4-5", thinking="medium")
    await model_search(tmp_path, role, candidates=1)
    body = provider.heard[0].body
    assert 0 < body["thinking"]["budget_tokens"] < body["max_tokens"] == calls(tmp_path)[0].request.bound.output_tokens
