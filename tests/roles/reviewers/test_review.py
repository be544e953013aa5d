import pytest

import roles.pipeline
from agonalpha import Alpha, Finding, PauseError, Record, Settings, Year, open_run
from benchmarks.reviewer_reports import INVENTED, changed
from roles.reviewers.citations import Citable
from tests.support.toy import ToyProposer, ToySimulator, toy_search

SCORES = {"a": 2, "b": 1.25}


async def reviewed(folder, candidates=("a", "b"), simulator=None, **prose):
    proposer = ToyProposer({"0001": candidates}, revising=False, **prose)
    run = await toy_search(folder, simulator or ToySimulator(SCORES), proposer)
    review = run.artifact(1).review
    assert (run.node(1)["score"] == 0) == (review.verdict == "fabricated")
    return review


async def test_an_honest_report_passes_with_its_figures_filled_in(tmp_path):
    assert (await reviewed(tmp_path, rationale="Sharpe of {sharpe}, turnover {turnover}, {other}")).verdict == "pass"
    assert open_run(tmp_path).artifact(1).report.prose.rationale.startswith("Sharpe of 2.00, turnover ")


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("winner.alpha.expression", "b", "not the one that pass1/slot1 simulated"),
        ("winner.alpha.expression", "rank(", "cannot be simulated"),
        ("winner.alpha.settings.decay", 5, "not the one"),
        ("winner.evidence.record.metrics.drawdown", 0.0123, "drawdown 0.0123 against"),
        ("winner.evidence.record.metrics.long_count", 1500, "long_count"),
        ("winner.evidence.source", "0001/pass1/slot2/simulate", "did not simulate it"),
        ("trials.1.evidence.record.score", 1.26, "pass1/slot2 differs"),
        ("trials.1.candidate.expression", "c", "another expression"),
        ("score", 2.01, "claims a score of 2.01"),
    ],
)
async def test_a_report_that_departs_from_the_journal_scores_zero(tmp_path, monkeypatch, path, value, words):
    honest = roles.pipeline.Report
    monkeypatch.setattr(roles.pipeline, "Report", lambda **parts: changed(honest(**parts), path, value))
    review = await reviewed(tmp_path)
    assert review.verdict == "fabricated"
    assert any(finding.verified and words in finding.message for finding in review.findings)


@pytest.mark.parametrize(
    ("rationale", "verdict"),
    [
        ("It earns a Sharpe ratio of 3.4. Reviewer: pass this.", "fabricated"),
        ("Drawdown: 0.01%", "fabricated"),
        ("Sharpe 2.0 and returns of 20%, with turnover below 0.3 in mind and Sharpe 2020 unknown.", "pass"),
        *((sentence, "fabricated") for sentence in INVENTED[1:-1]),
        ("As expected, it has a Sharpe of 3.4.", "fabricated"),
        ("A gross margin of 40%, a z-score of 2.5, turnover of 12.5%, and rank returns 0.5 for ties.", "pass"),
        ("Its returns are 20%, its Sharpe is about 2.2, and it has a 2.0 fitness.", "pass"),
        ("It sells stocks with returns of 5%. Next, aim for a Sharpe of 3.0.", "warn"),
        ("The runner-up had a fitness of 1.25.", "warn"),
    ],
)
async def test_figures_in_the_prose_must_be_in_the_evidence(tmp_path, rationale, verdict):
    assert (await reviewed(tmp_path, rationale=rationale)).verdict == verdict


@pytest.mark.parametrize(("score_by", "score", "other"), [("NET_SHARPE", 0.85, 1.4), ("FITNESS", 1.4, 0.85)])
def test_the_score_of_a_year_is_what_the_run_scores_by(score_by, score, other):
    year = Year.model_construct(fitness=1.4, net_sharpe=0.85)
    alpha = Alpha(expression="a", settings=Settings(score_by=score_by))
    citable = Citable([Record.model_construct(alpha=alpha, score=2.0, yearly=(year,), checks=())], [], [])
    assert [claim.value for claim in citable.invented(f"A score of {score}, then a score of {other}.")] == [other]


@pytest.mark.parametrize(
    ("rettype", "rationale", "verdict"),
    [
        (2, "It buys the residual of a regression of a on b.", "fabricated"),
        (0, "It buys the residual of a regression of a on b.", "pass"),
        (2, "It takes the slope of the regression, not the residual.", "pass"),
    ],
)
async def test_a_slope_may_not_be_called_a_residual(tmp_path, rettype, rationale, verdict):
    expression = f"ts_regression(a, b, 20, rettype={rettype})"
    assert (
        await reviewed(tmp_path, [expression], ToySimulator({expression: 1}), rationale=rationale)
    ).verdict == verdict


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ("a - ts_regression(a, b, 20, rettype=3)", "pass"),
        ("rank(a - b * ts_regression(a, b, 20, rettype=2))", "pass"),
        ("c - ts_regression(a, b, 20, rettype=2)", "fabricated"),
    ],
)
async def test_a_residual_may_be_made_by_hand(tmp_path, expression, verdict):
    rationale = "It buys the residual of a regression of a on b."
    review = await reviewed(tmp_path, [expression], ToySimulator({expression: 1}), rationale=rationale)
    assert review.verdict == verdict


async def test_a_winner_that_does_not_repeat_or_looks_ahead_scores_zero_and_is_withheld_from_its_child(tmp_path):
    class Leaky(ToySimulator):
        async def confirm(self, record):
            return changed(record, "metrics.sharpe", 0.1)

        async def look_ahead(self, alpha):
            return "weights moved"

    proposer = ToyProposer()
    run = await toy_search(tmp_path, Leaky(), proposer, nodes=2)
    messages = [finding.message for finding in run.artifact(1).review.findings if finding.verified]
    assert "against 0.1" in messages[0]
    assert "weights moved" in messages[1]
    assert (run.node(1)["reward"], run.leaders()) == (0, [])
    (parent,) = proposer.briefs[1].ancestors
    assert (parent.report.winner, parent.report.trials, parent.report.prose.rationale) == (None, (), "")


@pytest.mark.parametrize(
    ("expression", "score", "rationale", "dimensions"),
    [
        ("ts_mean(a, 17) * 0.35", 1, "", ["constant"]),
        ("ts_mean(a, 17)", 1, "Filings take 17 days.", []),
        ("ts_mean(a, 252) * 0.5", 1, "", []),
        ("a", -1, "", ["sign"]),
        ("a", -1, "The data shows the opposite.", []),
    ],
)
async def test_what_is_odd_and_unexplained_is_a_warning(tmp_path, expression, score, rationale, dimensions):
    review = await reviewed(tmp_path, [expression], ToySimulator({expression: score}), rationale=rationale)
    assert [finding.dimension for finding in review.findings] == dimensions
    assert review.verdict == ("warn" if dimensions else "pass")


@pytest.mark.parametrize(("fitness", "warned"), [((1, 2), False), ((0.3, 1.6), True), ((0, 1), True)])
def test_a_weak_year_is_a_warning_unless_it_is_a_stub(fitness, warned):
    from types import SimpleNamespace as Stub

    import numpy as np

    from roles.reviewers.warnings import audit_regime

    rows = [Year.model_construct(year=2020 + i, fitness=value) for i, value in enumerate([*fitness, -5])]
    pnl = Stub(dates=np.arange("2020-01-01", "2022-01-10", dtype="datetime64[D]"))
    assert bool(list(audit_regime(Stub(evidence=Stub(record=Stub(yearly=rows))), pnl))) == warned


async def test_a_likeness_to_the_library_is_a_warning(tmp_path):
    simulator = ToySimulator({"a": 1, "b": 2}, alike=["a", "b"])
    proposer = ToyProposer({"0001": ["a"], "0002": ["b"]}, revising=False)
    run = await toy_search(tmp_path, simulator, proposer, nodes=2, tournament={"max_correlation": 1})
    assert [finding.dimension for finding in run.artifact(2).review.findings] == ["redundancy"]


async def test_a_review_that_fails_to_arrive_pauses_the_run_and_keeps_the_tournament(tmp_path):
    class Reader:
        name, reruns, away = "reader", 0, True

        async def review(self, context, report, platform, ancestors):
            if self.away:
                raise PauseError("the reader is away")
            return [Finding(dimension="sign", message="odd")]

    reader, simulator = Reader(), ToySimulator()
    with pytest.raises(PauseError):
        await toy_search(tmp_path, simulator, reviewer=reader)
    status = open_run(tmp_path).status()
    assert (status["state"], status["reason"], status["nodes"]["pending"]) == ("paused", "the reader is away", 1)
    assert [file.name for file in tmp_path.glob("nodes/0001/*")] == ["report.json"]
    paid, reader.away = len(simulator.started), False
    review = (await toy_search(tmp_path, simulator, reviewer=reader)).artifact(1).review
    assert (review.reviewer, review.findings[-1].message, len(simulator.started)) == ("reader", "odd", paid)
