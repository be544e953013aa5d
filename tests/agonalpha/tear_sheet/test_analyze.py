"""Tear sheets on a small market, against the same figures worked out with pandas."""

import json
from html import unescape

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import agonalpha
from agonalpha.cli.main import app
from agonalpha.tear_sheet.estimates import estimate
from agonalpha.tear_sheet.panels import quantile_of
from agonalpha.unseen import reads_of
from sim_adapters.local.ic import rank
from tests.agonalpha.web.runs import SCRIPT, Page
from tests.support.markets import market_of, random_panels, write_market

STOCKS, DAYS = 41, 420
EXPRESSION = "ts_mean(close / open, 3)"


@pytest.fixture(scope="module")
def market():
    return market_of(random_panels(STOCKS, DAYS))


@pytest.fixture(scope="module")
def sheet(market):
    return agonalpha.analyze(EXPRESSION, market)


def frame(market, expression):
    return agonalpha.evaluate(expression, market).astype(float).iloc[: market.periods().search.stop]


def test_each_days_figures_are_those_that_pandas_gives(market, sheet):
    close, daily = frame(market, "close"), sheet.daily
    signal = frame(market, EXPRESSION).where(close.notna())
    buckets = signal.loc[daily.index[0] - pd.offsets.BDay(20) :].apply(
        lambda day: pd.qcut(day, 5, labels=False), axis=1
    )
    for horizon in (1, 20):
        forward = (close.ffill().shift(-1 - horizon) / close.ffill().shift(-1) - 1).where(signal.notna())
        excess, top = forward.sub(forward.mean(axis=1), axis=0), buckets == 4
        expected = {
            "rank_ic": signal.rank(axis=1).corrwith(forward.rank(axis=1), axis=1),
            "ic": signal.corrwith(forward, axis=1),
            "q1_returns": excess.where(buckets == 0).mean(axis=1),
            "q4_returns": excess.where(buckets == 3).mean(axis=1),
            "q5_turnover": (top & ~top.shift(horizon, fill_value=False)).sum(axis=1) / top.sum(axis=1),
            "autocorrelation": signal.rank(axis=1).corrwith(signal.rank(axis=1).shift(horizon), axis=1),
        }
        for name, series in expected.items():
            np.testing.assert_allclose(daily[f"{name}_{horizon}"], series[daily.index], atol=1e-5, err_msg=name)
        assert sheet.ic[horizon] == pytest.approx(expected["rank_ic"][daily.index].mean(), abs=1e-6)
    assert sheet.monthly.rank_ic_5["2004-09"] == pytest.approx(daily.rank_ic_5["2004-09"].mean(), abs=1e-6)


def test_the_book_is_that_of_simulate_at_every_cost_and_size(market, sheet):
    def simulated(**settings):
        return agonalpha.simulate(EXPRESSION, market, **settings).metrics

    whole = sheet.books.loc["whole"]
    assert (whole.sharpe, whole.net_sharpe, whole.traded) == (
        simulated().sharpe,
        simulated().net_sharpe,
        simulated().traded,
    )
    assert sheet.costs.net_sharpe[20] == simulated(cost_bps=20).net_sharpe
    assert sheet.capacity.net_sharpe[1e8] == simulated(capital=1e8).net_sharpe < whole.net_sharpe
    assert sheet.books.returns[["long", "short"]].sum() == pytest.approx(whole.returns, abs=2e-3)
    winner = EXPRESSION if whole.returns > 0 else f"-{EXPRESSION}"
    even = agonalpha.analyze(winner, market).figures["break_even_bps"]
    assert agonalpha.simulate(winner, market, cost_bps=even).metrics.net_returns == pytest.approx(0, abs=1e-4)


def test_no_later_day_changes_a_sheet_of_the_search_period(market, sheet):
    panels, unseen = random_panels(STOCKS, DAYS), slice(market.periods().search.stop, None)
    for name, other in random_panels(STOCKS, DAYS, seed=1).items():
        panels[name][unseen] = other[unseen]
    assert agonalpha.analyze(EXPRESSION, market_of(panels)).figures == sheet.figures
    other, last = market_of(panels), market.periods().validation.last
    with pytest.warns(UserWarning, match="days that runs are tested on"):
        later = agonalpha.analyze(agonalpha.evaluate(EXPRESSION, other), other, end=last)
    assert [read["last"] for read in reads_of(other)] == [str(last)]
    assert later.figures["period"]["days"] > sheet.figures["period"]["days"]


def test_a_style_or_a_group_is_named_and_leaves_nothing_while_an_edge_of_its_own_stays():
    panels, rng = random_panels(200, 300), np.random.default_rng(0)
    edge, by_sector = (rng.standard_normal((300, count), np.float32) for count in (200, 11))
    tilt = np.take_along_axis(by_sector, np.nan_to_num(panels["sector"]).astype(int), axis=1)
    panels["close"][2:] *= np.exp(0.004 * (edge + tilt)[:-2].cumsum(axis=0))
    market = market_of(panels | {"edge": edge, "tilt": tilt})
    own, group, style = (agonalpha.analyze(text, market) for text in ("edge", "tilt", "-ts_std_dev(returns, 63)"))
    assert (style.exposures["volatility"], style.figures["explained"]) == (-1, 1)
    assert (next(iter(group.figures["groups"].values())), group.horizons.neutral_rank_ic.isna().all()) == (1, True)
    assert max(abs(each or 0) for each in (own.exposures | own.figures["groups"]).values()) < 0.03
    assert own.horizons.neutral_rank_ic[1] == pytest.approx(own.ic[1], rel=0.25)
    assert (own.ic[1] > 0.1, own.horizons.monotonicity[1]) == (True, 1)
    assert abs(own.decay.rank_ic[2:]).max() < 0.03 < own.decay.rank_ic[1]
    assert all(Page(each.html()).find("path") for each in (group, style))


def test_returns_that_only_a_halted_stock_offers_are_not_tradable():
    panels = random_panels(STOCKS, DAYS)
    halted = np.random.default_rng(0).random((DAYS, STOCKS)) < 0.1
    panels["volume"][1:][halted[:-1]] = 0
    panels["close"][2:] *= np.exp(0.05 * halted[:-2].cumsum(axis=0, dtype=np.float32))
    tip = (halted + np.random.default_rng(1).random(halted.shape)).astype(np.float32)
    found = agonalpha.analyze("tip", market_of(panels | {"tip": tip})).horizons.loc[1]
    assert found.spread > 0.015
    assert abs(found.tradable_spread) < found.tradable_spread_margin < 0.003


def test_a_tie_on_an_edge_goes_down_but_one_that_spans_quantiles_leaves_the_rest_apart():
    values = np.array([[0, 1, 2, 2, 2, 5, 6, 7, 8, 9], [-1, *[0] * 9]], np.float32)
    on_edge, spanning = quantile_of(rank(values), 3).tolist()
    assert (on_edge, spanning) == (pd.qcut(values[0], 3, labels=False).tolist(), [0, *[1] * 9])


@pytest.mark.parametrize("overlap", [1, 20])
def test_intervals_cover_the_true_mean_as_often_as_they_say(overlap):
    noise = np.random.default_rng(0).standard_normal((500, 1000 + overlap)).cumsum(axis=1)
    found = [estimate(series, overlap) for series in noise[:, overlap:] - noise[:, :-overlap]]
    assert np.mean([abs(mean) < margin for mean, margin in found]) == pytest.approx(0.95, abs=0.025)


def test_scores_give_the_same_sheet_in_any_form_and_weekly_ones_are_held(market, sheet, tmp_path):
    wide = agonalpha.evaluate(EXPRESSION, market)
    long = wide.stack().dropna().rename_axis(["datetime", "instrument"])
    file = tmp_path / "my scores.csv"
    table = long.rename("Factor").reset_index().assign(label=0.5, instrument=lambda rows: rows.instrument.str.lower())
    table.iloc[::-1].to_csv(file, sep=";", decimal=",", index=False, date_format="%d.%m.%Y")
    for source in (wide, long, file):
        assert agonalpha.analyze(source, market).figures | {"name": EXPRESSION} == sheet.figures
    weekly = wide.iloc[::5]
    assert (
        agonalpha.analyze(weekly, market).ic == agonalpha.analyze(weekly.reindex(wide.index, method="ffill"), market).ic
    )


def test_scores_that_do_not_fit_are_refused_or_doubted(market):
    wide = agonalpha.evaluate(EXPRESSION, market)
    long = wide.stack().dropna().rename("a").reset_index()
    refused = {
        "has none of them": wide.add_suffix(".X"),
        "Name others with --start": wide.iloc[-30:],
        "two values for R00000": pd.concat([long, long.head(1).assign(a=9.0)]),
        "Name the signal with": long.assign(b=1.5),
    }
    for cause, table in refused.items():
        with pytest.raises(agonalpha.StopError, match=cause):
            agonalpha.analyze(table, market)
    with pytest.warns(UserWarning, match="seems to know the future"):
        agonalpha.analyze(agonalpha.evaluate("returns", market).shift(-2), market)
    for options, cause in (({"quantiles": 1}, "2 to 20"), ({"horizons": [0]}, "whole number"), ({"dealy": 1}, "dealy")):
        with pytest.raises(agonalpha.UsageError, match=cause):
            agonalpha.analyze("close", market, **options)


def test_the_command_prints_writes_and_goes_on_past_a_bad_expression(sheet, tmp_path):
    def analyze(*words):
        return CliRunner().invoke(app, ["analyze", "--market", str(tmp_path / "market"), *map(str, words)])

    write_market(tmp_path / "market", STOCKS, DAYS)
    text, page, daily = f"{EXPRESSION} /* {SCRIPT} */", tmp_path / "sheet.html", tmp_path / "daily.csv"
    shown = analyze(text, "--out", page, "--daily", daily)
    assert f"Rank IC {sheet.ic[1]:.4f} ±" in " ".join(shown.stdout.split())
    written = Page(page.read_text(encoding="utf-8"))
    assert (text in written.text, len(written.find("script")), len(written.find("svg", "chart"))) == (True, 1, 9)
    assert sheet.html() in unescape(sheet._repr_html_())
    np.testing.assert_allclose(pd.read_csv(daily).rank_ic_5, sheet.daily.rank_ic_5)
    batch = analyze("-nothing", "1", EXPRESSION, "--json", "--horizons", "5")
    wrong, flat, right = map(json.loads, batch.stdout.splitlines())
    assert (batch.exit_code, "nothing" in wrong["error"]["message"], "differ" in flat["error"]["message"]) == (
        1,
        True,
        True,
    )
    assert right["ic"] == {key: sheet.figures["ic"][key] for key in "15"}
    assert "Give one of these" in str(analyze("close", "--node", 1).exception)


def test_a_table_is_analysed_on_a_part_of_a_market():
    part = agonalpha.open_market().head(1000).select(range(50, 150))
    table = agonalpha.evaluate(EXPRESSION, part)
    assert agonalpha.analyze(table, part).ic == agonalpha.analyze(EXPRESSION, part).ic
