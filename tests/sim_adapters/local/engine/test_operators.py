import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import LOCAL_OPERATORS, parse
from sim_adapters.local.engine.definitions import DEFINITIONS
from tests.sim_adapters.local.engine.reference import reference
from tests.support.calls import CALLS
from tests.support.panels import evaluate, random_fields


def test_the_table_the_kernels_and_these_tests_cover_the_same_operators():
    assert set(DEFINITIONS) == LOCAL_OPERATORS
    assert {parse(call.format(d=5)).operator for call in CALLS} == LOCAL_OPERATORS


@pytest.mark.parametrize("call", CALLS)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 14), st.integers(1, 20)),
    window=st.integers(1, 16),
    gaps=st.sampled_from([0, 0.2, 0.7]),
    ties=st.sampled_from([0, 0.3, 0.9]),
    nan_handling=st.booleans(),
)
@example(seed=1, shape=(17, 19), window=5, gaps=0.2, ties=0.3, nan_handling=False)
@example(seed=2, shape=(5, 130), window=2, gaps=0.2, ties=0.3, nan_handling=True)
def test_each_operator_agrees_with_a_plain_reference(call, seed, shape, window, gaps, ties, nan_handling):
    text, fields = call.format(d=window), random_fields(seed, *shape, gaps, ties)
    universe = np.random.default_rng(seed + 1).random(shape) >= gaps
    actual = evaluate(text, fields, universe, nan_handling=nan_handling)
    np.testing.assert_allclose(actual, reference(parse(text), fields, universe, nan_handling), rtol=2e-6, atol=2e-6)


def _example_fields(case):
    inputs = {name: values for name, values in case["inputs"].items() if name != "in_universe"}
    if case["axis"] == "vector":
        longest = max(map(len, inputs["v"]))
        return {"v": np.array([[events + [np.inf] * (longest - len(events))] for events in inputs["v"]])}
    fields = {name: np.atleast_2d(np.array(values, float)) for name, values in inputs.items()}
    fields = {name: np.where(np.isinf(values), np.nan, values) for name, values in fields.items()}  # as on import
    if case["operator"] == "hump":  # the published limit takes a second stock, which brings the book to 15
        return {"x": np.column_stack([fields["x"][0], [13, 13]])}
    if case["axis"] == "time":
        return {name: values.T for name, values in fields.items()}
    return dict(zip(fields, np.broadcast_arrays(*fields.values()), strict=True))


def test_every_published_example_gives_its_recomputed_value(shared):
    document = json.loads((shared / "fastexpr" / "operator-examples.json").read_text(encoding="utf-8"))
    cases = next(value for value in document.values() if isinstance(value, list))
    assert len(cases) > 80
    for case in cases:
        members = case["inputs"].get("in_universe")
        result = evaluate(case["call"], _example_fields(case), members and np.array([members], bool))
        actual = {"every_day": result[:, 0], "per_day": result[:, 0], "last_day": result[-1, 0]}.get(
            case["output_is"], result[-1]
        )
        np.testing.assert_allclose(actual, np.array(case["recomputed"], float), rtol=1e-6, err_msg=case["call"])


@pytest.mark.parametrize(
    ("text", "cause"), [("ts_target_tvr_hump(x)", "does not publish"), ("ts_theilsen(x, y, 250)", "at most 60")]
)
def test_what_cannot_be_computed_goes_back_to_the_proposer(text, cause):
    with pytest.raises(RepairError, match=cause):
        evaluate(text, random_fields(0, 3, 3))
