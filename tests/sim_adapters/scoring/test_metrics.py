import csv
import json

import numpy as np
import pytest

from sim_adapters.records import Metrics, Pnl
from sim_adapters.scoring import checks, metrics
from sim_adapters.scoring.correlation import correlation, correlations
from sim_adapters.scoring.metrics import BOOK, Daily, measure

DAY = np.timedelta64(1, "D")


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(table, name, dtype=float):
    return np.array([row[name] for row in table], dtype)


def daily(dates, values, turnover, held=None):
    held = np.ones(len(values)) if held is None else held.astype(float)
    return Daily(Pnl(dates, np.asarray(values, np.float32)), turnover * held, 7 * held, 9 * held)


def days(count, start="2020-01-01"):
    return np.busday_offset(start, np.arange(count), roll="forward")


def noise(seed, dates):
    return Pnl(dates, np.random.default_rng(seed).normal(0, 1e4, len(dates)).astype(np.float32))


@pytest.mark.parametrize("name", [f"series{i}" for i in range(1, 7)])
def test_recorded_series_give_brains_metrics(shared, name):
    folder = shared / "brain/recorded/pnl"
    reported = json.loads((folder / "reported.json").read_text("utf-8"))[name]["is"]
    table = rows(folder / f"{name}.csv")
    dates, cumulative = column(table, "date", "datetime64[D]"), column(table, "cumulative_pnl")
    if cumulative[-1] != reported["pnl"]:  # BRAIN's total runs one day past its series
        dates, cumulative = np.append(dates, dates[-1] + DAY), np.append(cumulative, reported["pnl"])
    values = np.diff(cumulative, prepend=0)
    found, _, _ = measure(daily(dates, values, reported["turnover"], values != 0 if name == "series2" else None))
    for key in ("pnl", "returns", "sharpe", "drawdown", "turnover", "margin", "fitness"):
        assert getattr(found, key) == reported[key], key


def test_the_recorded_pair_gives_brains_correlation_and_metrics(shared):
    folder = shared / "brain/recorded/pnl"
    reported = json.loads((folder / "reported.json").read_text("utf-8"))["pair"]
    table = rows(folder / "pair.csv")
    dates = column(table, "date", "datetime64[D]")
    a, b = (Pnl(dates, column(table, f"daily_pnl_{x}", np.float32)) for x in "ab")
    assert correlation(a, b) == reported["selfCorrelation_b_against_a"]
    expected = reported["a"]["is"]
    whole = np.concatenate([dates[:1] - DAY, dates, dates[-1:] + 4 * DAY]), [15_273, *a.values, -16_624]
    found, _, _ = measure(daily(*whole, expected["turnover"]))
    for key in ("returns", "sharpe", "drawdown", "fitness"):
        assert getattr(found, key) == expected[key], key


def test_recorded_alphas_get_brains_fitness_grade_and_checks(shared):
    table = rows(shared / "brain/recorded/alpha-metrics.csv")
    compared = 0
    for row in table:
        figures = {key: float(row[key]) for key in ("sharpe", "returns", "turnover")}
        fitness = float(row["fitness"]) if row["fitness"] else None
        assert fitness is None or metrics.fitness(**figures) == fitness
        assert checks.grade(fitness, int(row["delay"] or 1)) == row["grade"]
        found = list(checks.metric_checks(Metrics.model_construct(**figures, fitness=fitness), int(row["delay"] or 1)))
        if row["subUniverseSharpe"] and row["universe"] == "TOP3000":
            found.append(checks.sub_universe_sharpe(float(row["subUniverseSharpe"]), figures["sharpe"], 1 / 3))
        for check in found:
            if row[f"{check.name}_result"]:
                assert (check.result, check.limit) == (row[f"{check.name}_result"], float(row[f"{check.name}_limit"]))
                compared += 1
    assert len(table) == 426
    assert compared > 1500


def test_recorded_years_get_brains_returns_and_fitness(shared):
    lengths = {"2019": 252, "2020": 231, "2021": 252, "2022": 251, "2023": 250}
    table = rows(shared / "brain/recorded/yearly-stats.csv")
    for row in table:
        unrounded = (float(row["pnl"]) - 0.5, float(row["pnl"]) + 0.5)  # decides the two rows that fall on a half
        assert float(row["returns"]) in {metrics.annual_returns(pnl, lengths[row["year"]]) for pnl in unrounded}
        assert metrics.fitness(*(float(row[key]) for key in ("sharpe", "returns", "turnover"))) == float(row["fitness"])
    assert len(table) == 600


def test_drawdown_counts_a_fall_from_the_start_and_restarts_each_year():
    dates = np.array(["2020-12-30", "2020-12-31", "2021-01-04", "2023-01-05"], "datetime64[D]")
    found, yearly, _ = measure(daily(dates, [-1e6, -1e6, -5e5, 3e6], 0.1))
    assert found.drawdown == 2.5e6 / (BOOK / 2)
    assert [(year.year, year.drawdown) for year in yearly] == [(2020, 0.2), (2021, 0.05), (2023, 0.0)]


def test_the_score_counts_the_days_that_fitness_leaves_out():
    values = np.zeros(1000)
    values[:3] = 200_000, 210_000, 190_000
    found, _, score = measure(daily(days(1000), values, 0.5, values != 0))
    assert found.fitness > 100
    assert score == 0.3
    found, _, score = measure(daily(days(1000), noise(1, days(1000)).values + 2000, 0.2))
    assert score == found.fitness > 0


def test_a_book_that_is_never_held_has_no_fitness():
    found, yearly, score = measure(daily(days(9), np.zeros(9), 0.0, np.zeros(9)))
    assert (found.fitness, found.sharpe, found.margin, score, yearly[0].fitness) == (None, 0, 0, 0, 0)
    assert checks.grade(found.fitness, 1) == "UNKNOWN"


def test_a_constant_pnl_has_no_sharpe():
    assert measure(daily(days(500), np.full(500, 1234.567), 0.1))[0].sharpe == 0


def test_correlation_goes_by_common_dates_and_is_zero_where_undefined():
    a, b = noise(1, days(300)), noise(2, days(300))
    later = Pnl(a.dates[100:], -a.values[100:])
    flat, apart = Pnl(a.dates, np.full(300, 0.1, np.float32)), noise(3, days(300, "2030-01-01"))
    expected = round(np.corrcoef(a.values, b.values)[0, 1], 4)
    assert correlations(a, [later, b, flat, apart, a]).tolist() == [-1, expected, 0, 0, 1]
    assert correlations(a, []).size == 0


def test_correlation_looks_at_the_last_four_years_only():
    a = noise(1, days(2000))
    assert correlation(a, Pnl(a.dates, np.concatenate([-a.values[:900], a.values[900:]]))) == 1
