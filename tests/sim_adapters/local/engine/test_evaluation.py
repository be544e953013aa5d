"""Fusion, the cache, threads and the memory limit, none of which may change a value."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import Call, FieldRef, parse
from sim_adapters.local.engine import Engine
from sim_adapters.local.engine.nodes import OpNode
from sim_adapters.local.engine.panel_cache import PanelCache
from sim_adapters.local.engine.plan import make_plan
from tests.support.calls import CALLS
from tests.support.panels import Fields, assert_identical, evaluate, random_fields

CHAINS = ["x + y", "x - y", "x * y", "x / y", "x > y ? z : -x", "ts_delay(x, {d})", "ts_delta(x, {d})", "max(x, 0.1)"]


def random_expression(rng, depth, made):
    """Calls on calls, about half of them element-wise, and some of them used twice."""
    if made and rng.random() < 0.2:
        return rng.choice(made)
    if depth == 0:
        return FieldRef(rng.choice("xyz"))
    call = parse(rng.choice(rng.choice([CHAINS, CALLS])).format(d=rng.randint(2, 6)))
    replaced = {FieldRef(name) for name in "xyz"}
    inputs = tuple(random_expression(rng, depth - 1, made) if x in replaced else x for x in call.inputs)
    made.append(Call(call.operator, inputs, call.attributes))
    return made[-1]


def operator_by_operator(expr, fields):
    if not isinstance(expr, Call):
        return expr
    inputs = tuple(operator_by_operator(x, fields) for x in expr.inputs)
    with Engine(Fields(**fields)).evaluate(Call(expr.operator, inputs, expr.attributes)) as signal:
        fields[expr.key] = signal.copy()
    return FieldRef(expr.key)


def test_fusion_the_cache_and_other_threads_change_no_value():
    fields, rng = random_fields(1, 40, 45, gaps=0.05), random.Random(1)
    expressions = [random_expression(rng, 3, []) for _ in range(120)]
    expected = [known[operator_by_operator(expr, known).name] for expr in expressions for known in [dict(fields)]]
    assert sum(np.isfinite(values).any() for values in expected) > 80
    panel = fields["x"].nbytes
    engine = Engine(Fields(**fields), cache_bytes=8 * panel, memory_bytes=14 * panel)

    def check(i):
        for cached in (True, False, True):
            with engine.evaluate(expressions[i], cached=cached, threads=1 + i % 3) as signal:
                assert_identical(signal, expected[i], str(expressions[i]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(len(expressions))))


@pytest.mark.parametrize("shape", [(35, 61), (3, 5)])
def test_no_operator_depends_on_the_number_of_threads(shape):
    fields = random_fields(2, *shape)
    for call in CALLS:
        text = call.format(d=4)
        assert_identical(evaluate(text, fields, threads=3), evaluate(text, fields), text)


class CountedFields(Fields):
    reads = 0

    def matrix(self, name):
        self.reads += 1
        return super().matrix(name)


def test_a_revision_reuses_what_it_shares_unless_the_cache_is_off():
    source = CountedFields(**random_fields(3, 20, 20))
    engine, reads = Engine(source), []
    for text, cached in (("rank(ts_mean(x, 5))", True), ("-zscore(ts_mean(x, 5))", True), ("ts_mean(x, 5)", False)):
        with engine.evaluate(parse(text), cached=cached):
            reads.append(source.reads)
    assert reads == [1, 1, 2]


def test_a_lent_signal_is_read_only_and_outlasts_other_evaluations():
    fields = random_fields(4, 20, 20)
    engine = Engine(Fields(**fields), memory_bytes=2 * fields["x"].nbytes)
    with engine.evaluate(parse("rank(x)")) as signal:
        for window in range(2, 6):
            with engine.evaluate(parse(f"rank(ts_sum(y, {window}))")):
                pass
        assert_identical(signal, evaluate("rank(x)", fields))
        assert not signal.flags.writeable


def test_a_long_sum_and_the_cache_stay_under_the_memory_limit():
    x = np.random.default_rng(5).normal(size=(1000, 500)).astype(np.float32)
    expr = parse(" + ".join(f"ts_mean(x, {window})" for window in range(2, 30)))
    evaluate("ts_mean(x, 2) + x", {"x": x[:3]})
    engine = Engine(Fields(x=x), memory_bytes=5 * x.nbytes)
    tracemalloc.start()
    with engine.evaluate(expr):
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * x.nbytes < peak < 5.5 * x.nbytes


def test_an_expression_that_cannot_fit_is_refused():
    fields = random_fields(6, 20, 20)
    engine = Engine(Fields(**fields), memory_bytes=2 * fields["x"].nbytes)
    with pytest.raises(RepairError, match="memory limit"), engine.evaluate(parse("ts_corr(rank(x), rank(y), 5)")):
        pass


def test_a_field_of_another_shape_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="shape"):
        evaluate("x + y", {"x": np.ones((4, 9)), "y": np.ones((3, 9))})


def test_the_cache_drops_the_idle_panel_of_least_worth():
    memory = PanelCache((1, 1), memory_bytes=400, cache_bytes=12)
    nodes = {name: OpNode(print, numbers=(i,)) for i, name in enumerate("abcde")}

    def keep(name, seconds):
        buffer = memory.take()
        memory.keep(nodes[name], buffer, seconds)
        return buffer

    def is_cached(name):
        _, known = memory.admit(partial(make_plan, [nodes[name]]), True)
        for buffer in known.values():
            memory.release(buffer)
        return bool(known)

    keep("a", 1)  # the cheapest, but still held
    for name, seconds in (("b", 3), ("c", 2), ("d", 2)):
        memory.release(keep(name, seconds))
    assert is_cached("b")  # which makes it worth 2 + 3, more than d
    memory.release(keep("e", 9))
    assert [name for name in nodes if is_cached(name)] == ["a", "b", "e"]


@pytest.mark.parametrize("panels", [4, 100])
def test_a_list_gives_what_each_gives_alone_and_computes_shared_parts_once(panels):
    fields = random_fields(7, 30, 20)
    means = [f"ts_mean(x, {window})" for window in range(2, 7)]
    texts = [*(f"rank({mean})" for mean in means), "y", "2", *(f"{mean} - y" for mean in means), means[0], means[0]]
    source, results = CountedFields(x=fields["x"], y=fields["y"]), np.zeros((len(texts), 30, 20), np.float32)

    def receive(index, days, values):
        results[index, days] = values

    Engine(source, memory_bytes=panels * fields["x"].nbytes).evaluate_each(list(map(parse, texts)), receive, threads=2)
    for text, result in zip(texts, results, strict=True):
        assert_identical(result, evaluate(text, fields), text)
    assert source.reads == 11 if panels == 100 else source.reads > 11
