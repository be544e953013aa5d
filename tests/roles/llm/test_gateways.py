"""What OpenRouter, Ollama and other compatible servers do beyond OpenAI's format, as their docs describe it."""

import pytest

from agonalpha import PauseError, StopError, open_run
from tests.roles.llm.provider import Raw, calls, model_search, sensible
from tests.support.commands import events

PRICE = {"input": 3, "output": 15}


def error(code, message="Upstream error", **metadata):
    return {"code": code, "message": message, "metadata": metadata}


def broken_off(usage):
    choice = {"message": {"role": "assistant", "content": '{"cand'}, "finish_reason": "error", "error": error(502)}
    return Raw(200, {"id": "1", "model": "m", "choices": [choice], "usage": usage})


async def test_passing_errors_inside_a_200_and_a_full_in_flight_budget_are_waited_out(tmp_path, provider, monkeypatch):
    monkeypatch.setattr("roles.llm.backends.failures.BUSY_WAIT", 0.01)
    in_flight = error(402, "Insufficient credits", reason="in_flight_budget_exhausted", headers={"Retry-After": "0.02"})
    provider.script = {
        "propose": [Raw(200, {"error": error(429)}), Raw(200, {"error": error(502)}), broken_off({"cost": 0})],
        "revise": [Raw(402, {"error": in_flight})] * 3,
    }
    run = await model_search(tmp_path, provider.role("openrouter", price=PRICE))
    assert run.node(1)["status"] == "done"
    assert 0.02 in [event["seconds"] for event in events(tmp_path) if event["type"] == "wait"]
    assert run.status()["spend"]["tokens"] == sum(sum(heard.billed) for heard in provider.heard)


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (Raw(200, {"error": error(402, "Add credits")}), PauseError, "balance or quota .*Add credits"),
        (Raw(403, {"error": error(403, "Budget limit exceeded")}), PauseError, "balance or quota"),
        (Raw(200, {"error": error(401, "No such key")}), StopError, "refused the key .*No such key"),
    ],
)
async def test_a_lasting_error_ends_the_run_with_its_own_words(tmp_path, provider, reply, kind, words):
    provider.model = reply
    with pytest.raises(kind, match=words):
        await model_search(tmp_path, provider.role("openrouter"))
    assert len(provider.heard) == 1


@pytest.mark.parametrize(
    ("usage", "usd"),
    [({"cost": 0.5}, 0.5), ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21)],
)
async def test_what_was_billed_is_booked_also_for_an_answer_that_broke_off(tmp_path, provider, usage, usd):
    provider.usage = usage
    provider.script["explain"] = [broken_off({"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.03})]
    run = await model_search(
        tmp_path, provider.role("openrouter", price=PRICE), candidates=1, budget={"nodes": 1, "usd": 999}
    )
    assert [call.usage.usd for call in calls(tmp_path)] == pytest.approx([usd, 0.03, usd])
    assert run.status()["spend"]["usd"] == pytest.approx(2 * usd + 0.03)
    (system,) = provider.heard[0].body["messages"][0]["content"]
    assert (system["text"], system["cache_control"]) == (provider.heard[0].instructions, {"type": "ephemeral"})


async def test_a_cap_holds_when_the_bill_is_far_above_the_known_price(tmp_path, provider):
    provider.usage = {"cost": 0.5}
    await model_search(tmp_path, provider.role(price=PRICE, max_tokens=500), budget={"usd": 2.3})
    assert 0 < 0.5 * len(provider.heard) <= 2.3
    assert isinstance(provider.heard[0].body["messages"][0]["content"], str)


@pytest.mark.parametrize(
    ("usage", "output"),
    [
        ({"total_tokens": 3950}, 950),
        ({"total_tokens": 3050, "completion_tokens_details": {"reasoning_tokens": 900}}, 950),
        ({"total_tokens": 3050, "completion_tokens_details": {"reasoning_tokens": 30}}, 50),
    ],
)
async def test_thinking_is_counted_once_wherever_it_is_reported(tmp_path, provider, usage, output):
    provider.usage = {"prompt_tokens": 3000, "completion_tokens": 50} | usage
    await model_search(tmp_path, provider.role(price=PRICE), candidates=1)
    used = calls(tmp_path)[0].usage
    assert (used.output_tokens, used.usd) == (output, pytest.approx((3 * 3000 + 15 * output) / 1e6))


async def test_a_reply_is_kept_whose_server_counts_cached_tokens_apart_from_the_prompt(tmp_path, provider):
    provider.usage = {"prompt_tokens": 100, "total_tokens": 0, "prompt_tokens_details": {"cached_tokens": 2000}}
    await model_search(tmp_path, provider.role("openai"), candidates=1)
    used = calls(tmp_path)[0].usage
    assert (used.input_tokens, used.cached_tokens, used.usd > 0) == (2100, 2000, True)


async def test_ollama_is_asked_for_room_and_for_an_error_in_place_of_a_cut(tmp_path, provider):
    provider.script["propose"] = [Raw(400, {"error": "the input length exceeds the context length"})]
    run = await model_search(tmp_path, provider.role("ollama", thinking=False), candidates=1)
    first, second, _ = provider.heard
    assert first.body["options"] == {"num_ctx": 32768, "num_predict": 8192}
    assert [first.body[key] for key in ("model", "truncate", "shift", "think")] == ["qwen3:8b", False, False, False]
    assert "candidates" in first.body["format"]["properties"]
    assert len(second.instructions + second.prompt) < len(first.instructions + first.prompt)
    assert run.status()["spend"]["tokens"] == sum(sum(heard.billed) for heard in provider.heard)
    provider.model = Raw(404, {"error": "model not found"})
    with pytest.raises(StopError, match=r"does not know ollama:qwen3:8b .*model not found"):
        await model_search(tmp_path, provider.role("ollama"), nodes=2)
    provider.close()
    with pytest.raises(StopError, match="Cannot reach"):
        await model_search(tmp_path, provider.role("ollama"), nodes=2)


@pytest.mark.parametrize(("read", "extra"), [(4096, {"system_fingerprint": "fp_ollama"}), (1023, {})])
async def test_an_answer_to_a_prompt_that_the_server_cut_is_never_used(tmp_path, provider, read, extra):
    provider.usage, provider.extra = {"prompt_tokens": read, "total_tokens": 0}, extra
    with pytest.raises(StopError, match=f"cut the prompt to {read:,} tokens.*ollama:NAME.*proposer.context_tokens"):
        await model_search(tmp_path, provider.role(), candidates=1)
    assert open_run(tmp_path).status()["simulations"] == 0
    provider.usage = {}
    assert (await model_search(tmp_path, provider.role(), candidates=1)).node(1)["status"] == "done"
    assert len(provider.asked("propose")) == 2


async def test_a_call_in_flight_is_shown_as_reserved_and_not_as_spent(tmp_path, provider):
    seen = []

    def watching(heard):
        with open_run(tmp_path) as run:
            seen.append(run.status())
        return sensible(heard)

    provider.model = watching
    await model_search(tmp_path, provider.role(price=PRICE), candidates=1)
    first, second = calls(tmp_path)
    spend, cap = seen[1]["spend"], seen[1]["budget"]["usd"]
    assert spend["usd"] == cap["spent"] == pytest.approx(first.usage.usd, abs=1e-6)
    assert spend["reserved"]["usd"] == pytest.approx(second.request.bound.usd, abs=1e-6)
    assert spend["roles"]["proposer"]["calls"] == 1
