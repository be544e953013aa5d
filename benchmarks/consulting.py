"""What a day's quota on BRAIN brings: `python -m benchmarks.consulting [--release PATH]`.

Each arm gets a fresh `sim serve` with five years of a planted market, an ordinary account's checks, no latency and a
quota of 1,000. Its choice is then really submitted there, in its own order, and what the server takes is counted.

- search: `agonalpha serve` as it comes, and `brain alphas --best`, with `--unproven` for all that can be submitted.
- sweep: fields by operators by windows, each field in turn, seeing all days. Its losers are flipped free of charge.
- release: another version's `agonalpha` command, which can submit only its nodes' winners.

An alpha is pure noise if it reads none of the real fields, and mixed if it reads both kinds.
"""

import argparse
import asyncio
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
from scipy.signal import lfilter

from agonalpha.consultant.best_set import best_set, candidates, fetch_series
from agonalpha.consultant.sweep import Sweep
from agonalpha.store.ledger import Filter
from sim_adapters.fastexpr import fields_of, parse
from tests.support.commands import COMMAND
from tests.support.markets import market_of
from tests.support.stage import LOGIN, staged

STOCKS, WARM_UP, DAYS, QUOTA, VOLATILITY = 100, 252, 1305, 1000, 0.02
MARKETS = {"3 real fields in 300": (3, 300), "8 real fields in 60": (8, 60)}
FORMS = [
    f"rank({name}({{}}, {days}))"
    for days in (5, 20, 60, 120)
    for name in ("ts_mean", "ts_zscore", "ts_delta", "ts_rank")
]


def plant(seed, real, fields, sharpe):
    """A market, and its real fields. Each foretells returns with that Sharpe, one way or the other, by its level."""
    rng, shape = np.random.default_rng([seed, fields]), (WARM_UP + DAYS, STOCKS)
    panels = {}
    for number in range(fields):
        memory = rng.uniform(0.97, 0.995)
        series = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal((shape[0] + 400, STOCKS)), axis=0)
        panels[f"x{number}"] = series[400:].astype(np.float32)
    truth = [str(name) for name in rng.choice(list(panels), real, replace=False)]
    edge = sum(rng.choice([-1, 1]) * np.roll(panels[name], 2, axis=0) for name in truth)
    returns = VOLATILITY * (rng.standard_normal(shape) + edge * sharpe / np.sqrt(250 * STOCKS))
    close = (30 * (1 + returns).cumprod(axis=0)).astype(np.float32)
    panels |= {
        "close": close,
        "volume": np.ceil(np.exp(17 + 0.5 * rng.standard_normal(shape)) / close).astype(np.float32),
    }
    return market_of(panels, holdout_start=np.datetime64("2030-01-01").item(), back_adjusted=False), truth


async def run(*command):
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=-1, stderr=-1)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode("utf-8")
    return out.decode("utf-8")


async def searched(stage, folder, command, seed):
    config = {
        "run": "run",
        "seed": seed,
        "budget": {"simulations": QUOTA},
        "simulator": {"kind": "brain", "url": stage.url, "slots": 8},
    }
    (file := folder / "brain.yaml").write_text(json.dumps(config), encoding="utf-8")
    await run(command, "serve", file, "--no-web")
    return file


async def search(stage, folder, seed):
    file = await searched(stage, folder, COMMAND, seed)
    best = COMMAND, "brain", "alphas", file, "--best", "--ids"
    return {"search": (await run(*best, "--unproven")).split(), "search, recommended": (await run(*best)).split()}


async def release(stage, folder, seed, command):
    await searched(stage, folder, command, seed)
    order = json.loads(await run(command, "alphas", "--run", folder / "run", "--others", 100, "--json"))["order"]
    reports = (json.loads((folder / "run/nodes" / node / "report.json").read_bytes()) for node in order)
    return {"release": [report["winner"]["evidence"]["record"]["id"] for report in reports]}


async def sweep(stage, folder, seed):
    client = stage.client(slots=8)
    names = [name for name in (await client.describe()).catalogue.fields if name.startswith("x")]
    texts = itertools.islice((form.format(name) for form in FORMS for name in names), QUOTA)
    await (swept := Sweep(client, None, lambda _: None)).run([stage.alpha(text) for text in texts])
    stage.account.spent = 0
    await (flipped := Sweep(stage.client(slots=8), None, lambda _: None)).run(swept.negations(1.25))
    assert not swept.left + flipped.left
    entries = candidates(client.ledger, Filter(), False)
    await fetch_series(client, entries, lambda _: None)
    return {"sweep": [entry.id for entry in best_set(client.ledger, entries, False)]}


async def submitted(stage, ids):
    """The fields of each of those alphas that the server takes. Its pool is left empty again."""
    alphas, taken = stage.account.alphas, []
    alphas.delay = 0
    for stored in map(alphas.__getitem__, ids):
        before = json.dumps(stored.json)
        alphas.submit(stored)
        if (await stored.submission)[0] == 200:
            taken.append(set(fields_of(parse(stored.record.alpha.expression))))
        stored.json = json.loads(before)
    alphas.active.clear()
    return taken


def row(title, arm, sets):
    """A line of the table, from each market's alphas and real fields."""
    counts = [len(alphas) for alphas, _ in sets]
    noise = sum(fields.isdisjoint(truth) for alphas, truth in sets for fields in alphas)
    clean = sum(fields.issubset(truth) for alphas, truth in sets for fields in alphas)
    hits = [len(set().union(*alphas).intersection(truth)) for alphas, truth in sets]
    cells = ", ".join(map(str, counts)), f"{mean(counts):.1f}", noise, sum(counts) - noise - clean, clean
    return f"| {' | '.join(map(str, (title, arm, *cells, ', '.join(map(str, hits)))))} |"


async def main(seeds, first, sharpe, release_command, markets, arms):
    ways = {"search": search, "sweep": sweep}
    if release_command:
        ways["release"] = lambda *given: release(*given, release_command)
    print("| Market | Arm | Taken by the server | Mean | Pure noise | Mixed | Only real | Real fields in the set |")
    print("|---|---|---|--:|--:|--:|--:|---|")
    for title in [name for place, name in enumerate(MARKETS) if place in markets]:
        found = {}
        for seed in range(first, first + seeds):
            market, truth = plant(seed, *MARKETS[title], sharpe)
            window = {"start": market.dates[WARM_UP].item(), "end": market.dates[-1].item()}
            for way in [way for name, way in ways.items() if name in (arms or ways)]:
                with tempfile.TemporaryDirectory() as folder:
                    os.environ |= LOGIN | {"AGONALPHA_STATE_DIR": folder}
                    async with staged(market, slots=8, multi=True, quota=QUOTA, **window) as stage:
                        for arm, ids in (await way(stage, Path(folder), seed)).items():
                            found.setdefault(arm, []).append((await submitted(stage, ids), truth))
                            print(row(title, f"{arm}, seed {seed}", found[arm][-1:]), file=sys.stderr)
        for arm, sets in found.items():
            print(row(title, arm, sets), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first", type=int, default=11, help="the first seed")
    parser.add_argument("--sharpe", type=float, default=2.0, help="that of each real field")
    parser.add_argument("--release", dest="release_command")
    parser.add_argument("--markets", type=int, nargs="+", default=range(len(MARKETS)))
    parser.add_argument("--arms", nargs="+")
    asyncio.run(main(**vars(parser.parse_args())))
