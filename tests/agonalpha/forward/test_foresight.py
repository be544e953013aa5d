import numpy as np
import pytest
from scipy.stats import spearmanr

import agonalpha
from agonalpha import walk_forward
from agonalpha.forward.evidence import MeanIc
from agonalpha.forward.foresight import gate, select_by_ic
from tests.agonalpha.forward.conftest import SEAL, prices, searched, store


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """The paper's size: 15 assets, of which none is ever halted."""
    home, table = tmp_path_factory.mktemp("panel"), prices(19).assign(volume=1e5)
    market = store(table[~table.symbol.isin(["S03", "S05", "S07", "S11"])], home / "market")
    return market, searched(home / "run", market)


def test_the_gate_on_a_worked_example():
    """A tenth of the book moves, so the turnover is 0.1 and costs 0.3 bps. The edge is 0.1 times the gap in returns."""
    held, target = np.array([0.5, 0.3, 0.2], np.float32), np.array([0.4, 0.4, np.nan], np.float32)
    worthwhile, wasted = (gate(target, held, np.array([0.0010, better, 0.5])) for better in (0.0014, 0.0012))
    assert worthwhile[1:] == (True, "an edge of 0.40 bps is above the cost of 0.30 bps, for a turnover of 0.1000")
    assert wasted[1:] == (False, "an edge of 0.20 bps is not above the cost of 0.30 bps, for a turnover of 0.1000")
    assert not gate(held, held, np.ones(3)).is_worthwhile


def score(ic, ratio):
    return MeanIc(ic, abs(ic / ratio), 100)


def test_admission_by_ic():
    scores = {"one": score(0.03, 0.3), "two": score(-0.03, 0.2), "faded": score(0.006, 0.3)}
    scores |= {"erratic": score(0.05, 0.08), "between": score(0.09, 0.9), "twin": score(0.02, 0.2)}
    scores |= {"better": score(0.04, 0.2), "new": score(-0.007, 0.085)}
    alike = {("between", "one"): 0.6, ("between", "two"): 0.6, ("twin", "one"): 0.51, ("better", "two"): -0.7}
    library, changes = select_by_ic(["one", "two", "faded"], scores, lambda *pair: alike.get(pair, 0.5))
    assert library == ["one", "better", "new"]
    assert {change.name: change.kind for change in changes} == {
        **dict.fromkeys(["faded", "two"], "evict"),
        **dict.fromkeys(["erratic", "between", "twin"], "refuse"),
        **dict.fromkeys(["better", "new"], "admit"),
    }


def test_the_library_keeps_the_best_thirty():
    scores = {str(number): score(0.01 + number / 1000, 0.2) for number in range(40)}
    library, _ = select_by_ic([str(number) for number in range(30)], scores, lambda *_: 0)
    assert sorted(map(int, library)) == list(range(10, 40))


def test_the_contract_on_fifteen_assets_matches_a_plain_account(panel):
    market, run = panel
    done = walk_forward(run, preset="foresight")
    lines, returns = list(done.ledger()), agonalpha.evaluate("returns", market).to_numpy(float)
    assert [place for place, line in enumerate(lines) if "decision" in line] == list(range(0, len(lines), 10))
    assert done.summary["audit"]["ok"]
    assert done.summary["activity"]["placed"] > 5
    assert done.weights.shape[1] == 15
    assert done.weights.min(axis=None) == 0
    np.testing.assert_allclose(done.weights.sum(axis=1), 1, atol=1e-5)
    placed = [line.get("decision", {}).get("outcome") == "placed" for line in lines]
    for name, targets in (("loop", done.targets.to_numpy(float)), ("reference", np.full((13, 15), 1 / 15))):
        weights, net = np.zeros(15), []
        for day, gains in enumerate(returns[SEAL:]):
            cost = 0
            if day % 10 == 0 and (placed[day] or name == "reference"):
                turnover = np.abs(targets[day // 10] - weights).sum() / 2
                weights, cost = targets[day // 10], 3e-4 * turnover * (day > 0)
            net.append(weights @ gains - cost)
            weights = weights * (1 + gains) / (1 + weights @ gains)
        np.testing.assert_allclose(done.returns[name], net, atol=2e-8)


def test_an_admitted_signal_has_the_ic_of_ten_day_returns_known_by_then(panel):
    market, run = panel
    decision = next(walk_forward(run, preset="foresight").ledger())["decision"]
    admitted = [change for change in decision["changes"] if change["kind"] == "admit"]
    alpha = admitted[0]["feature"]["alpha"]
    decayed = f"ts_decay_linear({alpha['expression']}, {max(alpha['settings']['decay'], 1)}, dense=true)"
    signal, close = agonalpha.evaluate(decayed, market).to_numpy(), market.matrix("close")
    ends = range(market.periods().search.start, SEAL - 1)
    daily = [spearmanr(signal[end - 11], close[end] / close[end - 10])[0] for end in ends]
    mean, ratio = np.nanmean(daily), np.nanmean(daily) / np.nanstd(daily, ddof=1)
    assert admitted[0]["reason"] == f"it has an IC of {mean:.4f} and an ICIR of {ratio:.3f}"
    assert sum(map(abs, decision["ensemble"]["weights"].values())) == pytest.approx(1)


def test_without_an_ensemble_the_book_is_the_reference_and_says_so(runs, monkeypatch):
    monkeypatch.setattr("agonalpha.forward.foresight.LEAST_IC", 1)
    done = walk_forward(runs(), preset="foresight")
    assert (done.returns["loop"] == done.returns["reference"]).all()
    assert done.summary["audit"] | {"ok": True, "without_ensemble": 13} == done.summary["audit"]
