from dataclasses import replace

import pytest

from agonalpha import search
from sim_adapters.importer.open import open_market
from sim_adapters.local.simulator import LocalSimulator
from tests.sim_adapters.test_simulator import Contract
from tests.support.stage import planted, until


@pytest.fixture(scope="module")
def demo():
    return open_market()


class Metered(LocalSimulator):
    async def describe(self):
        return replace(await super().describe(), metered=True)


class TestBrain(Contract):
    @pytest.fixture
    async def adapter(self, serve, demo):
        return (await serve(demo)).client


@pytest.mark.parametrize(("preset", "multi"), [("default", False), ("paper", True)])
async def test_a_search_over_http_grows_the_tree_of_the_same_search_in_process(serve, tmp_path, preset, multi):
    stage = await serve(end=planted().periods().search.last, multi=multi)
    stage.account.take_time = lambda job: until(lambda: stage.account.most_at_once == 3)
    config = {"workers": 1, "preset": preset, "budget": {"nodes": 5}, "tournament": {"candidates": 6}}
    remote = await stage.search(tmp_path / "remote", **config)
    config |= {"score_by": "fitness", "portfolio": {"combine": "pnl"}}  # all that HTTP allows
    with await search(config | {"run": tmp_path / "local"}, simulator=Metered(planted())) as local:
        assert remote.nodes() == local.nodes()
        assert remote.status()["simulations"] == local.status()["simulations"] == len(stage.account.posted)
        assert any(node["accepted"] for node in local.nodes())
        assert max(node["depth"] for node in local.nodes()) > 1
    assert any(len(job.requests) > 1 for job in stage.account.jobs) == multi
    assert stage.account.most_at_once == 3
