import random
import re

import numpy as np
import pytest

from sim_adapters.fastexpr import is_level_free, level_advice, ordered, parse, render
from tests.sim_adapters.fastexpr.programs import FIELDS, expression, fill, program
from tests.support.calls import CALLS
from tests.support.panels import assert_identical, evaluate, random_fields

DAYS, STOCKS = 12, 7


def market(factors=1):
    """Gaps, ties and both signs, with each stock's prices multiplied by its factor and its volumes divided."""
    one, two = random_fields(1, DAYS, STOCKS), random_fields(2, DAYS, STOCKS)
    factors = np.broadcast_to(factors, STOCKS)
    prices = {"close": np.abs(one["x"]) * factors, "open": one["y"] * factors, "targets": one["v"] * factors[:, None]}
    return prices | {"volume": np.abs(one["z"]) / factors, "returns": two["x"], "sector": one["g"]}


PLAIN, RESCALED = market(), market(4.0 ** np.array([-3, 2, 0, 3, -1, 1, -2]))


def moves(text, nan_handling=False):
    before, after = (evaluate(text, fields, nan_handling=nan_handling) for fields in (PLAIN, RESCALED))
    return not np.allclose(before, after, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "text",
    [
        "rank(returns)",
        "rank(ts_delta(close, 5) / close)",
        "rank(close * volume)",
        "group_rank(ts_corr(close, volume, 5), sector)",
        "rank(ts_zscore(close, 5))",
        "close > open ? volume / ts_mean(volume, 5) : 0",
        "rank(log(close / ts_delay(close, 1)))",
        "rank(ts_std_dev(log_diff(volume), 5))",
        "sqrt(close * open) / vec_avg(targets)",
        "ts_regression(close, open, 5, rettype=2)",
    ],
)
def test_usual_ways_of_cancelling_the_level_pass(text):
    assert level_advice(parse(text), FIELDS) is None
    assert not moves(text)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("close", "close"),
        ("returns * rank(ts_delta(close, 5))", "ts_delta(close, 5)"),
        ("returns / (close + 1) * close", "close"),
        ("volume > 1", "volume"),
        ("rank(close) - rank(open)", "close"),
        ("close / group_mean(close, 1, sector)", "close"),
        ("log(close) / log(open)", "close"),
        ("rank(abs(log(close * close) - 2 * log(close)))", "close * close"),
        ("multiply(close, volume, filter=true)", "close"),
        ("ts_count_nans(left_tail(close, maximum=1), 5)", "close"),
        ("is_nan(close ^ 30)", "close"),
        ("ts_mean(ts_delay(log(close), 3), 2) - log(close)", "close"),
    ],
)
def test_an_alpha_that_sees_the_level_fails_with_the_part_at_fault(text, part):
    assert level_advice(parse(text), FIELDS).startswith(f'"{part}" depends on the level')
    assert moves(text, nan_handling=True)


def test_no_operator_is_thought_to_cancel_a_level_that_it_keeps():
    """Each call on each mix of scales, and then each way of undoing the scale that the analysis might believe in."""
    mixes = [
        ("close", "open", "close"),
        ("open", "volume", "returns"),
        ("returns", "close", "open"),
        ("close", "0", "0"),
    ]
    endings = ["", " / close", " * close", " / close ^ 2", " / close ^ 3", " / sqrt(close)"]
    texts = [fill(call, *mix, window=5) + ending for call in CALLS for mix in mixes for ending in endings]
    free = [text for text in texts if is_level_free(parse(text), FIELDS)]
    assert len(free) > 300
    assert [text for text in free if moves(text, nan_handling=True)] == []


def test_random_expressions_called_free_do_not_move_on_the_engine():
    rng, leaves = random.Random(3), ["close", "open", "volume", "close", "returns", "0", "2", "nan"]
    texts = [expression(rng, rng.choice([2, 3]), leaves) for _ in range(1500)]
    free = [text for text in texts if re.search("close|open|volume", text) and is_level_free(parse(text), FIELDS)]
    assert len(free) > 100
    assert [text for text in free if moves(text, nan_handling=rng.random() < 0.5)] == []
    assert sum(map(moves, texts[:100])) > 20


def test_the_canonical_order_changes_no_value_on_the_engine():
    rng = random.Random(4)
    for text in (program(rng) for _ in range(60)):
        assert_identical(evaluate(render(ordered(parse(text))), PLAIN), evaluate(text, PLAIN), text)
