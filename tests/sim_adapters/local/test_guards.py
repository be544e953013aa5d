import tracemalloc
from contextlib import aclosing, contextmanager
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

import agonalpha
from sim_adapters.errors import RepairError, StopError, UsageError
from sim_adapters.local.backtester import Backtester
from sim_adapters.local.engine import Engine
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.market import Market
from sim_adapters.records import Alpha
from tests.sim_adapters.local.markets import DAYS, STOCKS, alpha, backtester, noise, result_of, small_market
from tests.support.commands import frozen_files
from tests.support.markets import market_of, random_panels


def only(stocks, values=1.0):
    return np.where(np.arange(STOCKS) < stocks, values, np.nan)


def test_a_book_held_for_three_days_keeps_brains_fitness_but_not_its_score():
    x = np.full((DAYS, STOCKS), np.nan)
    x[200:203] = small_market().matrix("returns")[202:205]
    record = result_of("x", small_market(x=x)).record
    assert record.metrics.fitness > 50
    assert record.score < record.metrics.fitness / 20
    assert "no position on 237 of 240 days" in record.degenerate


@pytest.mark.parametrize(("empty", "dropped"), [(120, False), (121, True)])
def test_a_book_is_degenerate_when_empty_on_over_half_the_days(empty, dropped):
    x = noise()
    x[78 : 78 + empty] = np.nan
    assert bool(result_of("x", small_market(x=x)).record.degenerate) == dropped


@pytest.mark.parametrize("truncation", [0, 0.08])
def test_a_book_of_a_few_stocks_is_degenerate(truncation):
    market = small_market(two=only(2, noise()), many=only(40, noise()))
    assert "effectively holds" in result_of("two", market, truncation=truncation).record.degenerate
    assert result_of("many", market, truncation=truncation).record.degenerate is None


def test_many_tiny_positions_do_not_hide_a_few_large_ones():
    x = noise() * np.where(np.arange(STOCKS) < 3, 1e4, 1)
    assert "effectively holds" in result_of("x", small_market(x=x), truncation=0).record.degenerate


def test_a_neutral_book_that_truncation_tilts_is_degenerate():
    market = small_market(x=np.where(np.arange(STOCKS) == 1, 1e3, noise()))
    assert "net long or short" in result_of("x", market).record.degenerate
    assert "net long or short" in result_of("-x", market).record.degenerate


async def vetted(expression, market):
    async with aclosing(LocalSimulator(market)) as simulator:
        await simulator.vet(Alpha(expression=expression, settings=(await simulator.describe()).settings))


@pytest.mark.parametrize("expression", ["rank(-close)", "rank(volume)", "close - open", "returns * (close < 30)"])
async def test_an_alpha_of_price_levels_is_refused_with_a_mend_where_prices_are_back_adjusted(expression):
    with pytest.raises(RepairError, match=r"moves the weights by .* divide it by something of the same scale"):
        await vetted(expression, small_market())
    await vetted(expression, small_market(back_adjusted=False))
    with pytest.warns(UserWarning, match="Rescaling each stock's prices"):
        agonalpha.simulate(expression, small_market())


@pytest.mark.parametrize(
    "expression",
    [
        "rank(close * volume)",
        "ts_zscore(close, 9)",
        "rank(ts_delta(log(close), 5))",
        "(close - open) / (open + 0.000001)",
    ],
)
@pytest.mark.filterwarnings("ignore:Incompatible unit")
async def test_an_alpha_that_rescaling_does_not_move_passes(expression):
    await vetted(expression, small_market())
    assert "Rescaling" not in str(agonalpha.simulate(expression, small_market()).record.warnings)


def test_a_vector_field_of_prices_is_rescaled_with_them():
    demo = agonalpha.open_market().contents
    name = next(name for name, field in demo.fields.items() if field.kind == "VECTOR")
    fields = {**demo.fields, name: replace(demo.fields[name], price_power=1)}
    tester = backtester(Market(replace(demo, fields=fields, back_adjusted=True)))
    assert tester.level_dependence(alpha(f"rank(vec_avg({name}))"))
    assert tester.level_dependence(alpha(f"rank(log(abs(vec_avg({name}))) - log(close))")) is None


@pytest.mark.parametrize("universe", ["ALL", "TOP30"])
@pytest.mark.parametrize("expression", ["group_rank(ts_corr(close, volume, 20), sector)", "hump(zscore(returns))"])
def test_an_honest_alpha_shows_no_look_ahead(expression, universe):
    request = alpha(expression, universe=universe, decay=4, neutralization="SECTOR")
    assert backtester(small_market()).look_ahead(request) is None


@pytest.mark.parametrize(
    ("late", "expression", "settings"),
    [
        ("x", "rank(x)", {}),
        ("sector", "returns", {"neutralization": "SECTOR"}),
        ("volume", "returns", {"universe": "TOP30"}),
    ],
)
def test_the_data_is_not_cut_before_what_an_alpha_needs_begins(late, expression, settings):
    panels = random_panels(STOCKS, DAYS) | {"x": noise()}
    panels[late][:260] = np.nan
    assert backtester(market_of(panels)).look_ahead(alpha(expression, **settings)) is None


@pytest.mark.parametrize(
    "leak",
    [lambda x: x - np.nan_to_num(x).mean(axis=0), lambda x: np.vstack([x[1:], x[-1:]])],
    ids=["a mean of all days", "tomorrow's value"],
)
@pytest.mark.parametrize("universe", ["ALL", "TOP30"])
def test_cutting_the_data_short_catches_an_engine_that_reads_later_days(monkeypatch, leak, universe):
    evaluate = Engine.evaluate

    @contextmanager
    def leaky(*arguments, **options):
        with evaluate(*arguments, **options) as values:
            yield leak(values)

    monkeypatch.setattr(Engine, "evaluate", leaky)
    market = small_market()
    finding = backtester(market).look_ahead(alpha("ts_mean(returns, 3)", universe=universe))
    assert f"Without the data after {market.dates[200]}, the weights differ" in finding


async def test_confirming_goes_past_a_cache_that_is_wrong():
    async with aclosing(LocalSimulator(small_market())) as simulator:
        request = Alpha(expression="ts_mean(returns, 5)", settings=(await simulator.describe()).settings)
        handle = await simulator.start(request)
        true = (await simulator.result(handle)).record
        prepared = simulator._backtester.prepare(request)
        with prepared.view.signal(prepared.expr, prepared.settings) as kept:
            spoiled = kept.view()
            spoiled.flags.writeable = True
            spoiled *= -1
        false = (await simulator.result(handle)).record
        assert false.metrics.pnl == -true.metrics.pnl != 0
        assert await simulator.confirm(false) == true


async def test_a_search_is_the_same_whatever_follows_its_period(tmp_path):
    panels, other = random_panels(STOCKS, DAYS), random_panels(STOCKS, DAYS, seed=1)
    stop = market_of(panels).periods().search.stop
    replaced = {name: np.vstack([panels[name][:stop], other[name][stop:]]) for name in panels}
    for name, market in (("real", panels), ("noise", replaced)):
        config = {"run": tmp_path / name, "workers": 1, "budget": {"nodes": 3}}
        await agonalpha.search(config, simulator=LocalSimulator(market_of(market)))
    assert len(frozen_files(tmp_path / "real")) == 6
    assert frozen_files(tmp_path / "real") == frozen_files(tmp_path / "noise")


async def test_a_search_learns_nothing_of_a_field_or_a_stock_that_comes_later():
    late = np.where(np.arange(DAYS)[:, None] >= 300, noise(), np.nan)
    panels = random_panels(STOCKS, DAYS)
    panels["close"][:300, -1] = np.nan
    without = market_of({name: np.ascontiguousarray(x[:, :-1]) for name, x in panels.items()})
    async with (
        aclosing(LocalSimulator(market_of(panels | {"late": late.astype(np.float32)}))) as first,
        aclosing(LocalSimulator(without)) as second,
    ):
        a, b = await first.describe(), await second.describe()
        assert (a.fingerprint, a.catalogue.fields) == (b.fingerprint, b.catalogue.fields)
        result = await first.result(await first.start(alpha("returns")))
    assert result.pnl.dates[[0, -1]].tolist() == [first.periods.search.first, first.periods.search.last]


def test_simulate_stops_with_the_search_period_unless_given_a_later_end_and_then_says_so():
    market = small_market()
    assert agonalpha.simulate("returns", market).pnl.index[-1] == market.dates[market.periods().search.stop - 1]
    with pytest.warns(UserWarning, match=f"reads the hold-out, which starts on {market.holdout_start}"):
        assert agonalpha.simulate("returns", market, end=market.holdout_start).pnl.index[-1] == market.dates[320]
    with pytest.raises(UsageError, match="stops where the search period ends"):
        agonalpha.simulate("returns", market, start=market.holdout_start)


def test_a_market_too_large_for_the_memory_limit_is_no_fault_of_the_alpha():
    with pytest.raises(StopError, match="needs a memory limit of 6 MB"):
        agonalpha.simulate("rank(returns)", small_market(stocks=1000), memory_mb=1)


@pytest.mark.parametrize(("universe", "limit_mb"), [("ALL", 40), ("TOP1200", 64)])
def test_a_simulation_and_its_guards_stay_within_a_tight_memory_limit(universe, limit_mb):
    request = alpha("ts_corr(rank(open), rank(volume), 9) + rank(high - low)", universe=universe)
    backtester(small_market()).simulate(alpha(request.expression))  # compiles and imports
    tester = Backtester(market_of(random_panels(1400, 1000), date.max), None, limit_mb)
    tracemalloc.start()
    try:
        tester.simulate(request)
        assert tester.level_dependence(request)
        assert tester.look_ahead(request) is None
        assert limit_mb / 2 < tracemalloc.get_traced_memory()[1] / 2**20 < limit_mb
    finally:
        tracemalloc.stop()
