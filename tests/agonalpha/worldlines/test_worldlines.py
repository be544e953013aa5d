from datetime import date

import numpy as np
import pandas as pd
import pytest

from agonalpha import UsageError, open_market
from agonalpha.worldlines.extension import disclosed_narratives, extend_market, first_invented_day
from agonalpha.worldlines.manifest import Manifest
from agonalpha.worldlines.scenarios import NAMES, find_worldline
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market

DAYS = 300


def table(stocks):
    """Stocks with one common factor. The last stops trading early, and the one before it is never a member."""
    rng = np.random.default_rng(stocks)
    returns = (0.6 * rng.standard_normal((DAYS, 1)) + rng.standard_normal((DAYS, stocks))) * rng.uniform(1, 2, stocks)
    close = 30 * np.exp(0.01 * returns.cumsum(axis=0))
    close[200:, -1] = np.nan
    reach = rng.uniform(0, 0.02, close.shape)
    columns = {"close": close, "open": close, "high": close * (1 + reach), "low": close * (1 - reach)}
    columns |= {"volume": rng.uniform(1e5, 2e5, close.shape) * rng.uniform(1, 9, stocks)}
    columns |= {"sales": np.repeat(rng.uniform(1, 2, (DAYS // 60, stocks)), 60, axis=0)}
    columns |= {"member": np.tile(np.arange(stocks) != stocks - 2, (DAYS, 1)) * 1}
    columns |= {"sector": np.tile(np.array(["Energy", "Banks", "Tech"])[np.arange(stocks) % 3], (DAYS, 1))}
    keys = [pd.bdate_range("2020-01-01", periods=DAYS), [f"{stock:06d}" for stock in range(stocks)]]
    index = pd.MultiIndex.from_product(keys, names=["date", "symbol"])
    return pd.DataFrame({name: x.ravel() for name, x in columns.items()}, index).dropna().reset_index()


@pytest.fixture(scope="module", params=[17, 92], ids=["15 assets", "90 stocks"])
def market(request):
    return open_market(table(request.param))


@pytest.fixture(scope="module")
def small():
    return open_market(table(17))


def stages_of(longer):
    """Each stage's closes of the members, from the close before it."""
    starts = longer.dates.searchsorted(np.array(longer.contents.record["worldline"]["starts"], "M8[D]"))
    close = longer.matrix("close")[:, :-2].astype(float)
    return [close[start - 1 : stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def mean_correlation(returns):
    return np.corrcoef(returns.T)[np.triu_indices(returns.shape[1], 1)].mean()


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_worldline_meets_its_anchors_and_keeps_its_volatility_and_correlation(market, name):
    longer, recent = extend_market(market, name), np.diff(np.log(market.matrix("close")[:, :-2]), axis=0)
    assert longer.synthetic
    assert longer.name.endswith(f"{name} (synthetic)")
    assert (longer.dates[-1] - market.dates[-1]).astype(int) / 365.25 == pytest.approx(9.5, abs=0.01)
    for stage, close in zip(find_worldline(name).stages, stages_of(longer), strict=True):
        assert (close[-1] / close[0]).mean() - 1 == pytest.approx(stage.market, abs=1e-6)
        returns = np.diff(np.log(close), axis=0)
        error = len(returns) ** -0.5
        assert (returns.std(axis=0) / recent.std(axis=0)).mean() == pytest.approx(stage.volatility, rel=1.5 * error)
        assert mean_correlation(returns) == pytest.approx(stage.correlation * mean_correlation(recent), abs=1.2 * error)


def test_groups_symbols_and_factors_are_met_together(market, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "Seed: 4\nstages:\n- {years: 1, market: -30%, groups: {Sector: {Energy: 0.2}}, symbols: {000001: -0.9}}\n"
        "- {end: 2023/6/30, factors: {momentum: -0.1}, volume: 0.5}\n"
    )
    longer = extend_market(market, tmp_path / "mine.yaml")
    first, second = stages_of(longer)
    growth = first[-1] / first[0]
    assert [growth.mean(), growth[::3].mean(), growth[1]] == pytest.approx([0.7, 1.2, 0.1], abs=1e-6)
    momentum = np.log(first[-1] / first[-251])
    slope = np.polyfit(momentum / momentum.std(), np.log(second[-1] / second[0]), 1)[0]
    assert slope == pytest.approx(np.log(0.9), abs=1e-5)
    volume = longer.matrix("volume")[:, :-2]
    assert (volume[-300:].mean(axis=0) / volume[:DAYS].mean(axis=0)).mean() == pytest.approx(0.5, rel=0.06)
    assert (longer.name, longer.dates[-1]) == ("DataFrame + mine (synthetic)", date(2023, 6, 30))


def test_a_crash_is_met_although_some_stocks_move_against_the_market():
    frame = table(17)
    frame = frame[["date", "symbol"]].assign(close=frame["close"] ** np.where(frame["symbol"] < "000005", -1, 1))
    close = extend_market(frame, Manifest(stages=[{"years": 0.1, "market": -0.8}])).matrix("close")[:, :-1]
    assert (close[-1] / close[DAYS - 1]).mean() == pytest.approx(0.2, abs=1e-6)


def test_stored_days_stay_and_new_days_are_a_sound_market(market):
    longer = extend_market(market, "conflict")
    assert longer.head(DAYS).fingerprint == market.fingerprint
    assert first_invented_day(longer) == DAYS
    close, opening, high, low, returns = (longer.matrix(x) for x in ("close", "open", "high", "low", "returns"))
    new = np.s_[DAYS:, :-1]
    assert (high[new] >= np.maximum(close, opening)[new]).all()
    assert (low[new] <= np.minimum(close, opening)[new]).all()
    np.testing.assert_allclose(returns[new], close[new] / close[DAYS - 1 : -1, :-1] - 1, atol=1e-6)
    assert np.isnan(close[DAYS:, -1]).all()
    assert (longer.matrix("sales")[new] == market.matrix("sales")[-1, :-1]).all()
    assert (longer.universe("ALL")[DAYS:] == market.universe("ALL")[-1]).all()
    assert (longer.universe("TOP10")[DAYS:].sum(axis=1) == 10).all()
    for name in longer.fields:
        assert longer.contents.totals[name][-1] == np.isfinite(longer.matrix(name)).sum(), name


def test_what_no_anchor_names_is_a_fair_game():
    """If every stock were pinned, its second half of a stage would undo its first."""
    (close,) = stages_of(extend_market(table(400), Manifest(stages=[{"years": 2, "market": 0.1}])))
    middle = len(close) // 2
    assert abs(np.corrcoef(np.log(close[middle] / close[0]), np.log(close[-1] / close[middle]))[0, 1]) < 0.2


def test_a_manifest_regenerates_the_same_bytes_and_the_stored_market_is_labelled(small, tmp_path):
    stored = [
        extend_market(small, "energy", seed=seed, out=tmp_path / str(n)) for n, seed in enumerate([None, None, 1])
    ]
    files = [{file.name: file.read_bytes() for file in each.source.iterdir()} for each in stored]
    assert files[0] == files[1] != files[2]
    assert (stored[0].name, stored[0].synthetic) == ("0 (synthetic)", True)
    assert stored[0].fingerprint == extend_market(small, "Energy").fingerprint
    with pytest.raises(UsageError, match="is a market already"):
        extend_market(small, "inflation", out=tmp_path / "0")
    with pytest.raises(UsageError, match="ends in a worldline already"):
        extend_market(stored[0], "inflation")
    with pytest.raises(UsageError, match="ends in invented days"):
        import_market([table(17)], tmp_path / "0", ImportOptions(append=True))


def test_the_demo_with_its_vector_fields_can_be_continued_from_any_day():
    cut = open_market().head(400)
    longer = extend_market(cut, Manifest(stages=[{"years": 0.1, "groups": {"sector": {"3": 0.1}}}]))
    assert longer.head(400).fingerprint == cut.fingerprint
    assert len(longer.vector("nws_sentiment")[0]) == longer.shape[0] * longer.shape[1] + 1


def test_a_narrative_is_disclosed_only_after_its_prices_have_begun(small):
    longer = extend_market(small, Manifest(stages=[{"years": y, "narrative": f"stage {y}"} for y in (1, 2)]))
    told = [disclosed_narratives(longer, DAYS + days) for days in (19, 20, 275, 290)]
    assert told == [[], ["stage 1"], ["stage 1"], ["stage 1", "stage 2"]]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("[{years: 2}, {years: 1}]", "Stage 2 of bad ends on .* not after"),
        ("[{market: 0.1}]", "either `years`"),
        ("[{years: 1, volatilty: 2}]", "stages.1.volatilty: unknown key. Did you mean stages.volatility"),
        ("[{years: 1, market: -30}]", "stages.1.market: Input should be greater than -1"),
        ("[{years: 1, groups: {sector: {Enrgy: 0.1}}}]", "has the sector enrgy. Did you mean energy"),
        ("[{years: 1, symbols: {000016: 0.1}}]", "No stock that still trades has the symbol 000016"),
        ("[{years: 1, market: 0.5, groups: {sector: {Energy: 0, Banks: 0, Tech: 0}}}]", "contradict"),
        ("[{years: 30, volatility: 10}]", "leave the range"),
        ("[{end: 2999-01-01}]", "30 years at most"),
        ("[]", "stages: .*at least 1"),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_cause(small, tmp_path, stages, message):
    (tmp_path / "bad.yaml").write_text(f"stages: {stages}")
    with pytest.raises(UsageError, match=message):
        extend_market(small, tmp_path / "bad.yaml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
