import re

import pytest

from agonalpha import LocalSimulator, PauseError, open_run
from agonalpha.verify.reexecute import reexecute
from tests.roles.llm.provider import model_search
from tests.support.markets import market_with_later_days
from tests.support.toy import ToySimulator


def found(heard):
    return heard.prompt.partition("## What your tools found\n")[2].partition("\n\n## ")[0]


async def test_the_tools_describe_the_search_period_alone_and_cost_no_simulation(tmp_path, provider):
    tools = {
        "describe": ["slow", "nothing"],
        "operators": ["ts_arg_max", "skewness"],
        "lint": ["rank(slow)", "ts_mean(slow)"],
        "correlate": ["rank(returns)", "-zscore(returns)", "rank(slow)"],
    }
    for seed in (0, 1):
        provider.script["propose"] = [tools, {"candidates": ["rank(slow)"]}]
        simulator = LocalSimulator(market_with_later_days(seed), threads=1)
        run = await model_search(
            tmp_path / str(seed), provider.role(), simulator, candidates=1, known=["rank(-returns)"]
        )
        assert run.status()["simulations"] <= 3  # the known alpha, the candidate, and perhaps its negation
    text, on_other_later_days = map(found, provider.asked("propose")[1::2])
    assert text == on_other_later_days
    assert re.search(
        r"describe slow:.*on 67% of stock-days.* 50% -?0\.\d+, .*changes once in (5|4\.9|5\.0)", text, re.DOTALL
    )
    assert "describe nothing:\nRefused: " in text
    assert "ts_arg_max(x, d): Days since" in text
    assert "skewness:\nts_skewness(x, d)" in text
    assert re.search(r"lint rank\(slow\):\nFine.\nlint ts_mean\(slow\):\nRefused: .*lookback", text)
    assert "#1 rank(returns): 1.00 with known alpha" in text
    assert re.search(r"#3 rank\(slow\): 0\.[012]\d with.*\nThe closest pairs: #1 and #2 0\.9", text)
    assert await reexecute(tmp_path / "0") == (1, None)


async def test_without_data_at_hand_only_what_was_simulated_is_correlated(tmp_path, provider):
    provider.script = {
        "propose": [{"candidates": ["a", "b"]}],
        "revise": [{"correlate": ["pass1/slot1", "b", "c"], "describe": ["a"]}],
    }
    simulator = ToySimulator({"a": 1, "b": 2}, alike=["a", "b"])
    await model_search(tmp_path, provider.role(), simulator)
    text = found(provider.asked("revise")[1])
    assert "#1 and #2 1.00" in text
    assert "#3 c: This platform gives profit only for what has been simulated." in text
    assert "does not show values" in text
    assert "c" not in simulator.started


@pytest.mark.parametrize("rounds", [0, 2])
async def test_a_model_that_calls_tools_for_ever_is_stopped(tmp_path, provider, rounds):
    provider.model = {"lint": [f"ts_mean(a, {days})" for days in range(1, 300)]}
    with pytest.raises(PauseError, match="No use of tools is left"):
        await model_search(tmp_path, provider.role(tool_rounds=rounds))
    assert ["## Tools" in heard.prompt for heard in provider.heard] == [True] * rounds + [False] * 3
    assert provider.heard[-1].prompt.count("\nFine.") == 16 * rounds
    assert list(provider.heard[-1].body["response_format"]["json_schema"]["schema"]["properties"]) == [
        "hypothesis",
        "candidates",
    ]
    assert open_run(tmp_path).status()["simulations"] == 0


async def test_tool_rounds_stay_within_the_cap_on_tokens(tmp_path, provider):
    provider.model = {"operators": ["window", "group"]}
    run = await model_search(tmp_path, provider.role(tool_rounds=10, max_tokens=200), budget={"tokens": 25_000})
    assert "budget.tokens" in run.status()["reason"]
    assert 2 < len(provider.heard) < 11
    assert sum(sum(heard.billed) for heard in provider.heard) <= 25_000
