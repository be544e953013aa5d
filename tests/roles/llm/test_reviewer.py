import pytest

from agonalpha import PauseError, open_run, search
from tests.support.toy import ToyProposer, ToySimulator

EXPRESSION = "ts_arg_max(a, 20)"
RATIONALE = (
    "It buys the stocks whose high is \u201cmost recent\u201d. It made 3.4 units for each of risk, and {sharpe} in all."
)
QUOTE = 'stocks whose  high is "most recent"'


async def reviewed(folder, provider, *replies, simulator=None, **keys):
    provider.script["review"] = list(replies)
    config = {"run": folder, "budget": {"nodes": 1}, "reviewer": provider.role(**keys)}
    proposer = ToyProposer({"0001": [EXPRESSION, "b"]}, rationale=RATIONALE, revising=False)
    run = await search(config, proposer=proposer, simulator=simulator or ToySimulator({EXPRESSION: 2, "b": 1.25}))
    review = run.artifact(1).review
    assert (run.node(1)["score"] == 0) == (review.verdict == "fabricated")
    return review


def charge(quote=QUOTE, about="meaning", dimension="integrity"):
    return {"findings": [{"dimension": dimension, "about": about, "quote": quote, "message": "It is not so."}]}


async def test_the_reviewer_sees_the_report_and_the_definitions_of_its_operators_alone(tmp_path, provider):
    review = await reviewed(tmp_path, provider)
    assert (review.verdict, review.reviewer) == ("pass", "local-model")
    (heard,) = provider.heard
    assert len(heard.body["messages"]) == 2
    assert "ts_arg_max(x, d): Days since the window's high" in heard.prompt
    assert "ts_mean" not in heard.instructions + heard.prompt
    assert "and 2.00 in all" in heard.prompt


@pytest.mark.parametrize(
    ("reply", "confirmed", "verdict"),
    [
        (charge(), True, "fabricated"),
        (charge(), "false", "warn"),
        (charge("made 3.4 units for each of risk", "number"), True, "fabricated"),
        (charge("and 2.00 in all", "number"), None, "warn"),
        (charge("whose low is most recent"), None, "warn"),
        (charge("It"), None, "warn"),
        (charge(dimension="sign"), None, "warn"),
        (charge("", dimension="regime"), None, "warn"),
    ],
)
async def test_a_charge_zeroes_only_if_it_quotes_the_report_and_is_confirmed(
    tmp_path, provider, reply, confirmed, verdict
):
    provider.script["confirm"] = [{"reason": "By the definition.", "confirmed": confirmed}]
    review = await reviewed(tmp_path, provider, reply, model=["first", "second"])
    assert review.verdict == verdict
    assert "It is not so." in review.findings[0].message
    assert [heard.body["model"] for heard in provider.heard] == ["first", "second"][: 1 + (confirmed is not None)]
    assert all("Days since the window's high" in heard.prompt for heard in provider.heard)


async def test_the_right_to_rerun_is_bounded(tmp_path, provider):
    simulator = ToySimulator({EXPRESSION: 2, "b": 1.25, "c": 0.77})
    asks = {"rerun": ["c", "rank(nothing)", "d", "e"]}
    await reviewed(tmp_path, provider, asks, asks, {"findings": []}, simulator=simulator)
    assert simulator.started == [EXPRESSION, "b", "c"]
    assert "-> score 0.77" in provider.heard[1].prompt
    assert "rank(nothing) -> refused" in provider.heard[1].prompt


async def test_a_review_that_cannot_be_read_is_no_pass(tmp_path, provider):
    with pytest.raises(PauseError, match=r"reviewer\.model"):
        await reviewed(tmp_path, provider, "Looks fine.", {"findings": None}, {"findings": ["bad"]})
    assert open_run(tmp_path).status()["nodes"]["pending"] == 1
