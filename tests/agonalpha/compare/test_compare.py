import json
import random
from dataclasses import replace
from datetime import date
from xml.etree import ElementTree

import pytest

import agonalpha
from agonalpha.compare import report
from agonalpha.compare.arms import ABLATIONS, BASELINES, chosen, identity, terms_for
from agonalpha.compare.cells import Terms, explored, opened
from agonalpha.compare.comparison import compare, interval, summary
from agonalpha.verify.replay import read_log
from sim_adapters.importer.options import ImportOptions
from sim_adapters.importer.run import import_market
from tests.agonalpha.analysis.markets import searched, table
from tests.support.commands import command, command_json


@pytest.fixture(scope="module")
def terms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("market") / "store"
    import_market([table(1)], folder, ImportOptions(back_adjusted=False))
    return Terms(str(folder), None, None, 48, cost_bps=0)


def test_the_command_compares_in_processes_and_resumes(tmp_path):
    market = tmp_path / "market"
    import_market([table(1, edge=0.002).query("date < '2016-06-01'")], market, ImportOptions(back_adjusted=False))
    own = tmp_path / "mine & yours.yaml"
    own.write_text("workers: 1\ntournament: {candidates: 4}\nbudget: {nodes: 1}\n", encoding="utf-8")
    arguments = (
        "compare",
        own,
        "--market",
        market,
        "--simulations",
        48,
        "--cost-bps",
        0,
        "--arms",
        "default,random",
    )
    found = command_json(*arguments, "--seeds", 2, "--jobs", 2, cwd=tmp_path)
    ours, drawn, theirs = found["arms"]
    assert [arm["name"] for arm in found["arms"]] == ["default", "random", own.name]
    assert drawn["simulations"] == 48 >= theirs["simulations"] > 40
    assert min(arm["sharpe"]["mean"] for arm in found["arms"]) > 3
    assert (ours["cells"][0]["run"], len(list(tmp_path.glob("runs/compare/runs/*")))) == (None, 2)
    with agonalpha.open_run(theirs["cells"][0]["run"]) as run:
        assert len(run.status()["holdout"]["openings"]) == 1
        sealed = run.holdout()
    cell = theirs["cells"][0]
    assert cell["curve"][-1] == cell["net_sharpe"] == sealed["combined"]["net_sharpe"] != cell["curve"][0]
    assert cell["best_sharpe"] == max(sealed["alphas"], key=lambda a: run_score(a, cell["run"]))["net_sharpe"]
    assert own.name in "".join(ElementTree.parse(tmp_path / found["plot"]).getroot().itertext())
    assert json.loads((tmp_path / "runs/compare/comparison.json").read_bytes()) == found
    out, err = command(*arguments, "--seeds", 2, cwd=tmp_path)
    assert "0 of 6 searches" in err
    assert report.figure(ours["net_sharpe"]) in out
    cells = tmp_path.glob("runs/compare/cells/*.json")
    next(file for file in cells if not json.loads(file.read_bytes()).get("run")).write_bytes(b"")  # as a power cut can
    assert "1 of 6 searches" in command(*arguments, "--seeds", 2, cwd=tmp_path)[1]


def run_score(alpha, folder):
    with agonalpha.open_run(folder) as run:
        return run.node(alpha["node"])["score"]


@pytest.mark.parametrize("fitness", [None, "alone", "gain"])
def test_a_baseline_spends_its_budget_on_distinct_alphas_and_repeats_with_its_seed(terms, fitness):
    baseline = replace(BASELINES["genetic"], population=10, fitness=fitness) if fitness else BASELINES["random"]
    state = random.getstate()
    first, again, other = (explored(baseline, terms, seed) for seed in (1, 1, 2))
    assert len({seen.alpha for seen in first.seen}) == len(first.seen) == 48
    assert first.seen == again.seen != other.seen
    assert random.getstate() == state
    early, *_, late = first.blends()
    assert {it.alpha for it in early.features if it.origin == "search"} <= {seen.alpha for seen in first.seen[:4]}
    assert sum(abs(feature.weight) for feature in late.features) == pytest.approx(1, abs=1e-3)


def test_a_baseline_that_runs_out_of_expressions_draws_deeper_ones(terms):
    assert len(explored(replace(BASELINES["random"], depths=(0, 0)), terms, 1).seen) == 48


def test_evolution_beats_drawing_at_what_it_selects_for(terms):
    def late(baseline):
        return sum(seen.t for seen in explored(baseline, replace(terms, simulations=150), 1).seen[-50:])

    assert late(replace(BASELINES["genetic"], population=15, fitness="alone")) > 1.5 * late(BASELINES["random"])


def test_every_ablation_differs_from_the_default_and_from_the_others(tmp_path):
    arms = chosen(["default", *ABLATIONS], [], tmp_path)
    assert len({json.dumps(identity(arm), default=str) for arm in arms.values()}) == len(arms)


@pytest.mark.parametrize("scheduler", [{"pending": False}, {"policy": "greedy"}])
async def test_the_log_of_an_ablation_replays(terms, tmp_path, scheduler):
    options = {"scheduler": scheduler, "workers": 3, "tournament": {"candidates": 1}}
    (await searched(tmp_path, terms.market, nodes=12, **options)).close()
    outcome = read_log(tmp_path).replay()
    assert (outcome.ok, outcome.decisions) == (True, 12)


def test_means_have_t_intervals_and_differences_are_paired():
    def cells(*curves):
        return [{"net_sharpe": c[-1], "sharpe": 0, "best_sharpe": 0, "curve": c} for c in curves]

    results = {"default": cells([3, 0, 3, 3], [5, 0, 5, 5]), "random": cells([0, 0, 1, 2], [0, 0, 1, 4])}
    ours, drawn = summary(results, [10, 20, 30, 40])["arms"]
    assert ours["net_sharpe"] == {"mean": 4, "margin": pytest.approx(12.706, abs=1e-3)}
    assert drawn["difference"] == {"mean": -1, "margin": 0}
    assert (ours["reaches_baseline"], drawn["reaches_baseline"]) == (30, 40)
    assert interval([2.0]) == {"mean": 2, "margin": None}


def test_files_name_the_market_and_how_it_is_traded_unless_a_flag_does(tmp_path):
    trading = {"delay": 0, "borrow_bps": 300, "capital": 10**9, "price_limit": 10}
    for name, universe in (("a", "TOP50"), ("b", "TOP90")):
        section = {"market": "us", "universe": universe, "start": "2015-01-05", **trading}
        (tmp_path / name).write_text(json.dumps({"simulator": section}), encoding="utf-8")
    arms = chosen(["default", "random"], [tmp_path / "a", tmp_path / "b"], tmp_path)
    assert terms_for(arms, 99, universe="ALL", market=None) == Terms(
        str(tmp_path.resolve() / "us"), "ALL", None, 99, start=date(2015, 1, 5), **trading
    )
    with pytest.raises(agonalpha.UsageError, match=r"differ in simulator\.universe"):
        terms_for(arms, 99)


def test_every_cost_and_the_start_reach_the_simulations(terms):
    start = opened(terms.market).dates[300].item()
    given = {"borrow_bps": 300, "capital": 10**9, "price_limit": 10}
    (seen,) = explored(BASELINES["random"], replace(terms, simulations=1, start=start, **given), 1, False).seen
    assert seen.alpha.settings.model_dump(by_alias=False).items() >= (given | {"start_date": start}).items()


def test_mistakes_are_named_before_any_search(terms, tmp_path):
    with pytest.raises(agonalpha.UsageError, match='Did you mean "genetic"'):
        chosen(["genetics"], [], tmp_path)
    arms = chosen(["random", "default"], [], tmp_path)
    for change, cause in (({"simulations": 20}, "may need 32"), ({"universe": "BIG"}, "no universe")):
        with pytest.raises(agonalpha.UsageError, match=cause):
            compare(arms, replace(terms, **change), [1], tmp_path)
    assert not list(tmp_path.iterdir())
