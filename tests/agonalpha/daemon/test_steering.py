import pytest

from agonalpha import UsageError
from tests.support.commands import events
from tests.support.toy import ToyProposer, ToySimulator, toy_search

SMALL = {"tournament": {"candidates": 2}}


async def test_each_seed_starts_one_lineage_across_resumes_and_directions_share_the_rest(tmp_path):
    steering = SMALL | {"seeds": ["rank(a)", {"expression": "rank(b)", "decay": 7}], "directions": ["value", "tone"]}
    await toy_search(tmp_path, **steering)
    assert "1 of the seeds have not been tried" in str(events(tmp_path))
    proposer = ToyProposer()
    run = await toy_search(tmp_path, proposer=proposer, nodes=25, workers=6, **steering)
    tops = [node["id"] for node in run.nodes() if node["parent"] == "root"]
    first = [run.artifact(node).report.trials[0].candidate for node in tops[:2]]
    assert [(each.expression, each.decay) for each in first] == [("rank(a)", None), ("rank(b)", 7)]
    assert [run.node(node)["steer"]["direction"] for node in tops[2:6]] == ["value", "tone", "value", "tone"]
    below = [brief for brief in proposer.briefs if brief.ancestors]
    assert {brief.steer.seeded for brief in below} == {True, False}
    for brief in below:
        top = run.node(brief.ancestors[0].report.node)["steer"]
        assert (brief.steer.direction, brief.steer.seeded, brief.steer.seed) == (top["direction"], top["seeded"], None)


async def test_a_known_alpha_is_simulated_once_and_its_near_copies_are_dropped(tmp_path):
    steering = SMALL | {"known": ["rank(h)"], "fields": {"ban": ["h"]}}
    proposer = ToyProposer({"0001": ["a", "b"]}, revising=False)
    simulator = ToySimulator({"rank(h)": 1, "a": 2, "b": 1}, alike=["rank(h)", "a"])
    await toy_search(tmp_path, simulator, proposer, **steering)
    run = await toy_search(tmp_path, simulator, proposer, nodes=2, **steering)
    report = run.artifact(1).report
    assert "with known alpha rank(h)" in report.trials[0].reason
    assert report.winner.alpha.expression == "b"
    assert simulator.started.count("rank(h)") == 1
    assert run.status()["simulations"] == len(simulator.started)


async def test_the_gate_refuses_banned_fields_and_expressions_past_the_limits(tmp_path):
    texts = ["rank(c)", "rank(rank(rank(a)))", "a + b + d", "ts_mean(ts_mean(a, 20), 20)", "ts_mean(a + b, 30)"]
    proposer, simulator = ToyProposer({"0001": texts}, revising=False), ToySimulator({texts[-1]: 1})
    limits = {"operators": 2, "fields": 2, "lookback": 30}
    run = await toy_search(tmp_path, simulator, proposer, fields={"allow": ["*"], "ban": ["C"]}, limits=limits)
    reasons = [trial.reason for trial in run.artifact(1).report.trials]
    for reason, words in zip(reasons, ['"c"', "3 operators", "3 fields", "38 days of history"], strict=False):
        assert words in reason
    assert simulator.started == [texts[-1]]
    assert "c" not in proposer.briefs[0].platform.catalogue.fields


@pytest.mark.parametrize(
    ("steering", "message"),
    [
        ({"fields": {"ban": ["aa"]}}, "fields.ban: no field or dataset is called aa"),
        ({"fields": {"ban": ["*"]}}, "no data field is left"),
        ({"seeds": ["a", "rank(z)"], "known": ["ts_mean(a)"]}, r"(?s)seeds, number 2: .*known, number 1: "),
    ],
)
async def test_steering_that_cannot_work_is_refused_before_anything_is_spent(tmp_path, steering, message):
    simulator = ToySimulator()
    with pytest.raises(UsageError, match=message):
        await toy_search(tmp_path / "run", simulator, **steering)
    assert not simulator.started
    assert not (tmp_path / "run").exists()


async def test_a_reflection_whose_minus_sign_passes_the_limit_does_not_win(tmp_path):
    proposer = ToyProposer({"0001": ["rank(a)", "b"]}, revising=False)
    run = await toy_search(tmp_path, ToySimulator({"rank(a)": -2, "b": -1}), proposer, limits={"operators": 1})
    assert run.node(1)["expression"] == "-b"
    assert "2 operators" in run.artifact(1).report.trials[0].reason
