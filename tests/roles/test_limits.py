import pytest

from agonalpha import Config
from sim_adapters.catalogue import Catalogue
from sim_adapters.fastexpr import parse
from tests.support.toy import ToyProposer, ToySimulator, toy_search

KNOWN = "rank(ts_mean(a, 20) + ts_delta(b, 5))"


@pytest.mark.parametrize(
    ("limits", "expression", "words"),
    [
        ({"constants_per_operator": 0.5}, "0.3 * a + 0.7", "uses 1 constants per operator, and this run allows 0.5"),
        ({"constants_per_operator": 0.5}, "0.3 * rank(a)", None),
        ({"constants_per_operator": 0}, "winsorize(ts_mean(a, 17), std=3) / b - 1", None),
        ({"constants_per_operator": 0}, "2 * rank(a) + 2 * rank(b)", "uses 0.4 constants"),
        ({"shared_subtree": 4}, "c * (ts_delta(B, 5) + ts_mean(a, 20))", "uses 5 operators, fields and numbers in one"),
        ({"shared_subtree": 5}, "c * (ts_delta(b, 5) + ts_mean(a, 20))", None),
        ({"shared_subtree": 1}, "ts_mean(a, 20) + ts_delta(b, 6)", "Change ts_mean(a, 20)."),
        ({"shared_subtree": 1}, "ts_mean(a, 21)", None),
    ],
)
def test_constants_and_parts_shared_with_a_known_alpha_are_counted(limits, expression, words):
    breach = Config(limits=limits, known=[KNOWN]).limits.breach(parse(expression), Catalogue({}, frozenset()))
    assert breach is None if words is None else words in breach


async def test_a_search_refuses_a_variant_of_a_known_alpha_unsimulated(tmp_path):
    simulator, proposer = ToySimulator({"c": 1}), ToyProposer({"0001": [f"{KNOWN} * c", "c"]}, revising=False)
    run = await toy_search(tmp_path, simulator, proposer, known=[KNOWN], limits={"shared_subtree": 5})
    assert [trial.fate for trial in run.artifact(1).report.trials] == ["refused", "advanced"]
    assert len(simulator.started) == 2
