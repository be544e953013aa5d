import asyncio
from collections import Counter
from dataclasses import replace

from agonalpha import Candidate, RepairError, Result
from agonalpha.verify.reexecute import reexecute
from tests.support.runs import problems
from tests.support.toy import ToyProposer, ToySimulator, toy_search


async def held(folder, candidates, simulator, **config):
    """The report of one pass over these candidates."""
    run = await toy_search(folder, simulator, ToyProposer({"0001": candidates}, revising=False), **config)
    return run.artifact(1).report


def fates(report):
    return {trial.candidate.expression: trial.fate for trial in report.trials}


async def test_a_tournament_halves_from_sixteen_and_revises_the_best(tmp_path):
    simulator = ToySimulator()
    run = await toy_search(tmp_path, simulator)
    report = run.artifact(1).report
    assert Counter(trial.pass_number for trial in report.trials) == {1: 16, 2: 8, 3: 4, 4: 2, 5: 1}
    first = sorted(report.trials[:16], key=lambda trial: -trial.evidence.record.score)
    assert [trial.revises for trial in report.trials[16:24]] == [trial.id for trial in first[:8]]
    assert report.score == max(trial.evidence.record.score for trial in report.trials)
    assert run.status()["simulations"] == len(simulator.started) <= 32


async def test_ties_go_to_the_earlier_slot(tmp_path):
    report = await held(tmp_path, ["b", "a"], ToySimulator({"a": 1, "b": 1}), tournament={"candidates": 2})
    assert fates(report) == {"b": "advanced", "a": "eliminated"}
    assert report.winner.alpha.expression == "b"


async def test_a_negative_scorer_is_reflected_and_simulated_only_if_it_wins(tmp_path):
    simulator = ToySimulator({"a": -2, "b": -1.5, "c": 1})
    report = await held(tmp_path, ["a", "b", "c"], simulator)
    assert [trial.evidence.origin for trial in report.trials] == ["reflected", "reflected", "simulated"]
    assert simulator.started == ["a", "b", "c", "-a"]
    assert (report.winner.alpha.expression, report.score, report.winner.evidence.origin) == ("-a", 2, "simulated")


async def test_the_best_that_passes_the_checks_wins_and_a_degenerate_book_never_does(tmp_path):
    simulator = ToySimulator({"a": 187, "b": 3, "c": 1}, degenerate=["a"], failing=["b"])
    report = await held(tmp_path, ["a", "b", "c"], simulator)
    assert (fates(report)["a"], report.winner.alpha.expression) == ("dropped", "c")


async def test_a_refused_candidate_goes_back_twice_and_costs_nothing(tmp_path):
    bad = ["rank(vwap)", "ts_mean(a)", "RANK( a )", "-rank(a)"]
    bad += [Candidate(expression="b", neutralization="NONE"), Candidate(expression="c", decay=-1)]
    simulator, proposer = ToySimulator({"rank(a)": 1}), ToyProposer({"0001": ["rank(a)", *bad]}, revising=False)
    trials = (await toy_search(tmp_path, simulator, proposer)).artifact(1).report.trials[1:]
    assert simulator.started == ["rank(a)"]
    assert len(proposer.refusals) == 2 * len(bad)
    words = ["vwap", "lookback", "tried already", "negation", "MARKET, SECTOR", "decay"]
    assert all(trial.fate == "refused" and word in trial.reason for trial, word in zip(trials, words, strict=True))


async def test_what_the_simulator_will_not_trust_or_run_is_reported_and_never_scored(tmp_path):
    class Wary(ToySimulator):
        async def vet(self, alpha):
            if alpha.expression == "a":
                raise RepairError("depends on the price level")

        async def result(self, handle):
            if '"b"' in handle:
                raise RepairError("withdrawn field")
            return await super().result(handle)

    run = await toy_search(tmp_path, Wary(), ToyProposer({"0001": ["a", "b"]}))
    report = run.artifact(1).report
    assert [(trial.fate, trial.reason) for trial in report.trials] == [
        ("refused", "depends on the price level"),
        ("rejected", "withdrawn field"),
    ]
    assert (report.winner, run.node(1)["score"], run.node(1)["status"]) == (None, 0, "done")
    assert "most often: depends on the price level" in run.node(1)["objection"]


async def test_a_near_duplicate_of_the_library_is_dropped_after_reflection(tmp_path):
    simulator = ToySimulator({"a": 2, "b": -3, "c": 1}, alike=["a", "b"])
    run = await toy_search(
        tmp_path,
        simulator,
        ToyProposer({"0001": ["a"], "0002": ["b", "c"]}, revising=False),
        nodes=2,
        tournament={"replace": False},
    )
    report = run.artifact(2).report
    assert report.trials[0].reason == "correlates 1.00 with 0001 in the library"
    assert (report.winner.alpha.expression, run.node(2)["objection"]) == ("c", "does not beat its ancestor 0001 (2.00)")
    assert list(run.library.index) == ["0001"]


async def test_a_copy_of_an_earlier_winner_is_answered_from_the_record_and_cannot_win(tmp_path):
    simulator = ToySimulator({"a": 2, "b": 1}, failing=["a", "b"])
    run = await toy_search(
        tmp_path, simulator, ToyProposer({"0001": ["a"], "0002": ["A", "b"]}, revising=False), nodes=2
    )
    copy = run.artifact(2).report.trials[0]
    assert (copy.evidence.origin, copy.evidence.source) == ("cached", "0001/pass1/slot1/simulate")
    assert (copy.reason, run.node(2)["expression"]) == ("a copy of the winner of 0001", "b")
    assert simulator.started == ["a", "b"]


async def test_two_pipelines_that_find_one_idea_at_once_are_not_both_accepted(tmp_path):
    simulator = ToySimulator({"a": 2, "b": 2}, alike=["a", "b"])
    proposer = ToyProposer({"0001": ["a"], "0002": ["b"]}, revising=False)
    run = await toy_search(tmp_path, simulator, proposer, nodes=2, workers=2)
    assert [(row["score"], row["accepted"]) for row in run.nodes()[1:]] == [(2, True), (2, False)]


async def test_another_attempt_is_made_only_while_the_node_would_not_be_accepted(tmp_path):
    rules = {"tournament": {"attempts": 3, "candidates": 1}}
    poor = await held(tmp_path / "poor", ["a"], ToySimulator({"a": 1}, failing=["a"]), **rules)
    good = await held(tmp_path / "good", ["a"], ToySimulator({"a": 1}), **rules)
    assert [trial.id for trial in poor.trials] == ["pass1/slot1", "attempt2/pass1/slot1", "attempt3/pass1/slot1"]
    assert len(good.trials) == 1


async def test_pnl_is_fetched_only_for_contenders_and_the_tree_is_the_same(tmp_path):
    class Sparing(ToySimulator):
        fetched = 0

        async def result(self, handle):
            return replace(await super().result(handle), pnl=None)

        async def details(self, record):
            self.fetched += 1
            return Result(record, (await super().result(record.alpha.model_dump_json())).pnl)

    sparing = Sparing()
    lazy, eager = await toy_search(tmp_path / "a", sparing, nodes=4), await toy_search(tmp_path / "b", nodes=4)
    assert lazy.nodes() == eager.nodes()
    assert sparing.fetched < 0.6 * len(sparing.started)


async def test_a_better_version_replaces_one_member_but_no_known_alpha_also_after_a_resume(tmp_path):
    script = {"0001": ["a"], "0002": ["b", "c"], "0003": ["d"], "0004": ["e"]}
    scores = {"a": 2, "b": -3, "c": 1.5, "d": 4, "e": 5, "f": 1}
    for nodes, known in ((2, []), (3, []), (4, ["f"])):
        simulator, proposer = ToySimulator(scores, alike=scores), ToyProposer(script, revising=False)
        run = await toy_search(tmp_path, simulator, proposer, nodes=nodes, known=known)
    assert fates(run.artifact(2).report) == {"b": "advanced", "c": "dropped"}
    assert [row["objection"] for row in run.nodes()[1:4]] == [
        "replaced by its better version 0002",
        "replaced by its better version 0003",
        None,
    ]
    assert fates(run.artifact(4).report) == {"e": "dropped"}
    assert (list(run.library.index), run.status()["accepted"]) == (["0003"], 1)
    assert await asyncio.to_thread(problems, tmp_path) == []
    assert await reexecute(tmp_path) == (4, None)
