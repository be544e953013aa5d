from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sim_adapters.records import Pnl
from sim_adapters.scoring.self_correlation import Entry, obstacle
from sim_adapters.scoring.submission_order import submission_order

DATES = np.arange("2020-01-01", "2020-03-01", dtype="datetime64[D]")
TURN = np.linspace(0, 2 * np.pi, len(DATES), endpoint=False)


def entry(name, sharpe, degrees):
    """Two entries correlate by the cosine of the angle between them."""
    return Entry(name, sharpe, Pnl(DATES, np.cos(TURN + np.radians(degrees)).astype(np.float32)))


def admitted(order, pool):
    pool = list(pool)
    for each in order:
        pool += [] if obstacle(each, pool) else [each]
    return pool


def test_the_weaker_of_two_alike_alphas_goes_first():
    a, b = entry("A", 1.5, 0), entry("B", 1.7, 37)
    assert submission_order([b, a]).admitted == ("A", "B")
    assert submission_order([a], [b]).blocked == {
        "A": "it correlates 0.80 with B, and its Sharpe of 1.50 is not a tenth above 1.70"
    }


def test_exactly_a_tenth_higher_is_enough_and_of_two_that_clash_the_better_is_kept():
    assert submission_order([entry("A", 1.5, 0), entry("B", 1.65, 0)]).admitted == ("A", "B")
    assert submission_order([entry("A", 1.5, 0), entry("B", 1.64, 0)]).admitted == ("B",)


def test_the_best_is_left_out_if_it_would_block_two():
    order = submission_order([entry("left", 1.5, -40), entry("best", 1.6, 0), entry("right", 1.52, 40)])
    assert (order.admitted, list(order.blocked)) == (("left", "right"), ["best"])


@given(st.lists(st.tuples(st.integers(125, 175), st.integers(0, 150)), min_size=1, max_size=6))
def test_no_other_order_admits_more(figures):
    submitted, *candidates = [entry(str(n), sharpe / 100, angle) for n, (sharpe, angle) in enumerate(figures)]
    order = [candidates[int(name) - 1] for name in submission_order(candidates, [submitted]).admitted]
    assert admitted(order, [submitted]) == [submitted, *order]
    assert len(order) + 1 == max(len(admitted(each, [submitted])) for each in permutations(candidates))
