"""What every `Simulator` promises, on the demo market.

An adapter takes these tests by subclassing `Contract` with an `adapter` fixture: a function that makes a new
simulator each time, as a restarted process would.
"""

import asyncio

import numpy as np
import pytest

from sim_adapters.errors import RepairError
from sim_adapters.fastexpr import BASE_OPERATORS, canonical
from sim_adapters.importer.open import open_market
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import SupportsConfirm, SupportsDetails
from sim_adapters.records import Alpha
from sim_adapters.scoring import metrics
from sim_adapters.scoring.reflection import reflect

REVERSAL = "rank(-ts_sum(returns, 5))"


class Client:
    """A simulator as a search uses it."""

    def __init__(self, simulator, platform):
        self.simulator, self.platform = simulator, platform

    def alpha(self, expression, **settings):
        return Alpha(expression=expression, settings=self.platform.settings.model_copy(update=settings))

    async def finish(self, handle):
        result = await self.simulator.result(handle)
        return await self.simulator.details(result.record) if isinstance(self.simulator, SupportsDetails) else result

    async def simulate(self, expression, **settings):
        return await self.finish(await self.simulator.start(self.alpha(expression, **settings)))


class Contract:
    @pytest.fixture
    async def connect(self, adapter):
        made = []

        async def connect():
            made.append(adapter())
            return Client(made[-1], await made[-1].describe())

        yield connect
        for simulator in made:
            await simulator.aclose()

    @pytest.fixture
    async def client(self, connect):
        return await connect()

    async def test_it_describes_the_same_platform_after_a_restart(self, client, connect):
        first, second = client.platform, (await connect()).platform
        assert {"close", "volume", "returns", "sector"} <= set(first.catalogue.fields)
        assert first.catalogue.fields["sector"].kind == "GROUP"
        assert first.catalogue.operators >= BASE_OPERATORS
        assert "MARKET" in first.neutralizations
        assert "NONE" not in first.neutralizations
        assert (second.fingerprint, second.settings) == (first.fingerprint, first.settings)

    async def test_a_record_is_of_the_alpha_that_was_asked_for(self, client):
        record = (await client.simulate(REVERSAL, decay=4, neutralization="SECTOR", truncation=0.05)).record
        settings = record.alpha.settings
        assert canonical(record.alpha.expression) == canonical(REVERSAL)
        assert (settings.decay, settings.neutralization, settings.truncation) == (4, "SECTOR", 0.05)
        assert (settings.universe, settings.delay) == (client.platform.settings.universe, 1)
        assert {"LOW_SHARPE", "LOW_FITNESS", "HIGH_TURNOVER", "CONCENTRATED_WEIGHT"} <= {x.name for x in record.checks}

    async def test_metrics_pnl_and_years_tell_one_story(self, client):
        result = await client.simulate(REVERSAL)
        record, pnl, figures = result.record, result.pnl, result.record.metrics
        assert (pnl.dates.dtype, pnl.values.dtype) == (np.dtype("datetime64[D]"), np.float32)
        assert (np.diff(pnl.dates) > np.timedelta64(0, "D")).all()
        assert pnl.values.sum(dtype=float) == pytest.approx(figures.pnl, abs=2)
        assert metrics.sharpe(pnl.values, len(pnl.values)) == pytest.approx(figures.sharpe, abs=0.011)
        assert record.score == figures.fitness == metrics.fitness(figures.sharpe, figures.returns, figures.turnover)
        assert [year.year for year in record.yearly] == list(metrics.year_spans(pnl.dates))
        assert sum(year.pnl for year in record.yearly) == pytest.approx(figures.pnl, abs=len(record.yearly))

    async def test_a_handle_can_be_asked_again_and_outlives_its_simulator(self, client, connect):
        handle = await client.simulator.start(client.alpha(REVERSAL))
        first, second = await client.finish(handle), await client.finish(handle)
        await client.simulator.aclose()
        third = await (await connect()).finish(handle)
        assert isinstance(handle, str)
        assert first.record == second.record == third.record
        np.testing.assert_array_equal(first.pnl.values, third.pnl.values)

    async def test_simulations_under_way_at_once_each_get_their_own_result(self, client):
        decays = (0, 3, 9, 27)
        results = await asyncio.gather(*(client.simulate(REVERSAL, decay=decay) for decay in decays))
        turnovers = [result.record.metrics.turnover for result in results]
        assert tuple(result.record.alpha.settings.decay for result in results) == decays
        assert turnovers == sorted(set(turnovers), reverse=True)
        assert len({result.record.id for result in results}) == len(decays)

    async def test_a_reflection_is_what_the_negation_would_give(self, client):
        mirrored = reflect(await client.simulate(REVERSAL))
        simulated = (await client.simulate(mirrored.record.alpha.expression)).record
        assert (mirrored.record.metrics, mirrored.record.grade) == (simulated.metrics, simulated.grade)
        assert mirrored.record.failed_checks == simulated.failed_checks

    async def test_an_alpha_without_positions_scores_zero(self, client):
        record = (await client.simulate("returns - returns")).record
        assert (record.score, record.metrics.fitness, record.metrics.pnl, record.grade) == (0, None, 0, "UNKNOWN")

    @pytest.mark.parametrize("expression", ["rank(no_such_field)", "ts_mean(close)", "rank(close"])
    async def test_a_faulty_expression_is_sent_back_for_repair(self, client, expression):
        with pytest.raises(RepairError):
            await client.simulate(expression)
        assert (await client.simulate(REVERSAL)).record.metrics.turnover > 0

    async def test_a_waiter_that_is_cancelled_loses_nothing(self, client):
        handle = await client.simulator.start(client.alpha(REVERSAL))
        waiter = asyncio.create_task(client.simulator.result(handle))
        await asyncio.sleep(0)
        waiter.cancel()
        assert (await client.finish(handle)).record.metrics.turnover > 0

    async def test_confirming_gives_the_same_figures(self, client):
        assert isinstance(client.simulator, SupportsConfirm)
        record = (await client.simulate(REVERSAL)).record
        again = await client.simulator.confirm(record)
        assert (again.id, again.alpha, again.metrics) == (record.id, record.alpha, record.metrics)


@pytest.fixture(scope="module")
def demo():
    return open_market()


class TestLocal(Contract):
    @pytest.fixture
    def adapter(self, demo):
        return lambda: LocalSimulator(demo)
