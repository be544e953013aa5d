import asyncio
import json
import shutil
import socket
import subprocess
import sys
from contextlib import aclosing

import pytest

import agonalpha
from sim_adapters.errors import PauseError, RepairError, StopError
from sim_adapters.local import cluster as cluster_module
from sim_adapters.local.simulator import LocalSimulator
from tests.sim_adapters.local.markets import DAYS, STOCKS, alpha
from tests.support.commands import frozen_files, wait_until
from tests.support.markets import write_market

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture
def dask(tmp_path):
    """A real scheduler's address, and a function that starts a worker for it."""
    processes, file = [], tmp_path / "scheduler.json"

    def start(*arguments):
        line = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", str(file)]
        processes.append(subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        scheduler = start("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text("utf-8").endswith("}"), scheduler)
        yield json.loads(file.read_text("utf-8"))["address"], lambda: start("worker", "--nthreads", "1", "--no-nanny")
    finally:
        for process in processes:
            process.kill()
            process.wait()


async def test_a_search_on_a_cluster_outlives_a_worker_and_finds_the_same(tmp_path, dask, monkeypatch):
    from distributed import Client

    (address, start_worker), market = dask, tmp_path / "market"
    write_market(market, STOCKS, DAYS)

    async with aclosing(LocalSimulator(market, cluster=address)) as simulator:
        await simulator.describe()
        with monkeypatch.context() as patch, pytest.raises(PauseError, match="no workers"):
            patch.setattr(cluster_module, "WORKER_WAIT", 0.01)
            await simulator.result(await simulator.start(alpha("returns")))

    workers = [start_worker(), start_worker()]
    async with Client(address, asynchronous=True, set_as_default=False) as client:
        await client.wait_for_workers(2)

    def config(name, **simulator):
        simulator["market"] = market
        return {"run": tmp_path / name, "workers": 1, "budget": {"nodes": 3}, "simulator": simulator}

    run, started = cluster_module.Cluster.run, []

    async def killing(*arguments):
        started.append(None)
        if len(started) == 45:  # while the second node's first pass is on both workers
            asyncio.get_running_loop().call_later(0.02, workers[0].kill)
        return await run(*arguments)

    monkeypatch.setattr(cluster_module.Cluster, "run", killing)
    there = await agonalpha.search(config("there", cluster=address))
    here = await agonalpha.search(config("here"))
    assert [worker.poll() is None for worker in workers] == [False, True]
    assert there.status()["nodes"] == {"done": 3, "pending": 0, "discarded": 0}
    assert there.status()["simulations"] == here.status()["simulations"]
    assert frozen_files(tmp_path / "there") == frozen_files(tmp_path / "here")

    async with aclosing(LocalSimulator(market, cluster=address)) as simulator:
        with pytest.raises(RepairError, match="close"):
            await simulator.result(await simulator.start(alpha("rank(clse)")))

    changed = tmp_path / "changed"
    write_market(changed, STOCKS, DAYS)
    async with aclosing(LocalSimulator(changed, cluster=address)) as simulator:
        await simulator.describe()
        shutil.move(changed, tmp_path / "old")
        with pytest.raises(StopError, match="A worker cannot open the market"):
            await simulator.result(await simulator.start(alpha("returns")))
        write_market(changed, STOCKS, DAYS, seed=1)
        with pytest.raises(StopError, match="fingerprints do not match"):
            await simulator.result(await simulator.start(alpha("returns")))


async def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(cluster_module, "PATIENCE", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        async with aclosing(LocalSimulator(None, cluster=address)) as simulator:
            with pytest.raises(StopError, match=f"No Dask scheduler answers at {address}"):
                await simulator.describe()
