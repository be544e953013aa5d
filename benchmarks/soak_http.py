"""A simulation over HTTP against one in process: `python -m benchmarks.soak_http`.

`agonalpha sim serve` runs in a process of its own on the demo market, with no latency, and is asked through the BRAIN
adapter. Each row is the median wall time of different alphas, one at a time, after a warm-up, and the two ways take
turns. The last row has three under way at once, and gives the time for each.
"""

import asyncio
import json
import os
import statistics
import tempfile
import time
from contextlib import aclosing

from agonalpha.config.simulator import SimulatorConfig
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import SupportsDetails
from sim_adapters.records import Alpha
from tests.support.commands import finish, launch

ALPHAS = 60


async def simulate(simulator, alpha, with_pnl):
    result = await simulator.result(await simulator.start(alpha))
    if with_pnl and isinstance(simulator, SupportsDetails):
        await simulator.details(result.record)


async def compare(url):
    remote = SimulatorConfig(kind="brain", url=url, test_period="none").brain("any")
    async with aclosing(LocalSimulator(None)) as local, aclosing(remote):
        await local.describe()
        settings, windows = (await remote.describe()).settings, iter(range(2, 1000))

        async def medians(count, with_pnl, at_once):
            times = {local: [], remote: []}
            for _ in range(count // at_once):
                texts = [f"rank(ts_mean(returns, {next(windows)}))" for _ in range(at_once)]
                alphas = [Alpha(expression=text, settings=settings) for text in texts]
                for simulator, taken in times.items():
                    began = time.perf_counter()
                    await asyncio.gather(*(simulate(simulator, alpha, with_pnl) for alpha in alphas))
                    taken.append(1000 * (time.perf_counter() - began) / at_once)
            return map(statistics.median, times.values())

        await medians(3, True, 1)
        print("| One simulation | In process, ms | Over HTTP, ms |\n|---|---|---|")
        for name, *how in (("Its record", False, 1), ("With PnL and years", True, 1), ("Three at once", False, 3)):
            print("| {} | {:.1f} | {:.1f} |".format(name, *await medians(ALPHAS, *how)))


if __name__ == "__main__":
    server = launch("sim", "serve", "--port", 0, "--json")
    try:
        with tempfile.TemporaryDirectory() as state:
            os.environ |= {"AGONALPHA_STATE_DIR": state, "BRAIN_EMAIL": "benchmark@example.invalid"}
            asyncio.run(compare(json.loads(server.stdout.readline())["url"]))
    finally:
        server.terminate()
        finish(server)
