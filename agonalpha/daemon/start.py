"""Start or resume a search: take the run, check that it may go on as configured, and hand it to the daemon."""

import asyncio
import platform as system
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager, nullcontext
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from agonalpha.analysis.caveats import standing_caveats
from agonalpha.analysis.periods import announce_seal, keep_fields
from agonalpha.analysis.validation import validate_afterwards
from agonalpha.config.loading import ConfigSource, load_config
from agonalpha.config.model import Config
from agonalpha.daemon.combining import settle_combining, signal_basis
from agonalpha.daemon.daemon import Daemon
from agonalpha.daemon.resume import ROLES, describe_start, plan_start, start_notices
from agonalpha.daemon.setups import save_setup
from agonalpha.daemon.steering import configured_platform
from agonalpha.logs import log, run_log
from agonalpha.run import Run
from agonalpha.store.folder import locked
from agonalpha.store.reader import Reader, stored_meta
from agonalpha.store.writer import Watcher, writing
from roles.objective import objective_of
from roles.pipeline import Pipeline
from roles.proposers.base import Proposer
from roles.reviewers.base import Reviewer
from sim_adapters.errors import AgonAlphaError
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import Simulator


async def search(
    config: ConfigSource = None,
    *,
    proposer: Proposer | None = None,
    reviewer: Reviewer | None = None,
    simulator: Simulator | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Run or resume a search until its budget is spent. Cancel the task to stop it; the run can then be resumed.

    A cancelled search waits for the replies that models have begun, unless it is cancelled once more.

    Args:
        config: A YAML file, a mapping of the same keys, or a `Config`. None stands for all the defaults.
        proposer: Takes the place of the configured proposer.
        reviewer: Takes the place of the configured reviewer.
        simulator: Takes the place of the configured simulator, and is closed at the end.
        watch: Is called with each committed event, and with a `progress` event twice a second. If it raises an
            error, the nodes at work are finished, and the search then ends with that error.

    Returns:
        The run, open for reading.

    Raises:
        UsageError: The configuration cannot be used.
        PauseError: Work cannot go on for now, for example because a quota is spent. Nothing is lost.
        StopError: The run cannot be started or resumed as configured, or a fault has ended it.
    """
    config = load_config(config)
    await _serve(config, proposer, reviewer, simulator, watch, is_tested=True)
    return Run(config.run)


async def continue_search(config: Config, simulator: LocalSimulator) -> None:
    """Go on with a copy of a run, on more days than it has searched. No day is kept back, and nothing is tested."""
    await _serve(config, None, None, simulator, None, is_tested=False)


async def _serve(
    config: Config,
    proposer: Proposer | None,
    reviewer: Reviewer | None,
    simulator: Simulator | None,
    watch: Watcher | None,
    *,
    is_tested: bool,
) -> None:
    own = {role for role, given in zip(ROLES, (proposer, reviewer), strict=True) if given}
    with locked(config.run):
        stored = stored_meta(config.run)
        # A role keeps the prompt and the readings of its first start, so that a resumed call is the same call.
        kept = stored.get("texts", {})
        texts = {role: kept.get(role) or getattr(config, role).texts() for role in ROLES if role not in own}
        for role in () if stored and _has_all_its_nodes(config) else texts:
            getattr(config, role).require_keys()
        use = {"source": str(config.run.resolve()), "power_pool": config.limits.power_pool}
        async with aclosing(keep_fields(simulator or config.simulator.build(**use), stored)) as simulator:
            config = settle_combining(config, isinstance(simulator, LocalSimulator))
            platform = configured_platform(await simulator.describe(), config)
            if is_tested:
                start = await asyncio.to_thread(plan_start, config, simulator, platform, stored, own)
            else:
                start = describe_start(config, platform, own)
            notices = [*start_notices(config, platform, stored, texts), *standing_caveats(stored | start)]
            if inherited := start.get("inherited"):
                notices.append(f"Going on from {sum(map(len, inherited['lineages']))} alphas of {inherited['run']}.")
            proposer = proposer or config.proposer.build(texts["proposer"])
            reviewer = reviewer or config.reviewer.build(texts["reviewer"])
            rules, objective = config.tournament_rules, objective_of(platform.settings)
            by_added = config.portfolio.combine == "signals"
            pipeline = Pipeline(platform, rules, objective, proposer, reviewer, config.remembers, by_added)
            # The model's matrices are small: more threads would only spin, and could change the last digit.
            with _logged(config, pipeline), threadpool_limits(1, "blas"):
                basis = await signal_basis(config, simulator, platform)
                async with writing(config.run) as writer:
                    writer.set_meta(**start | {"texts": kept | texts})
                    if start["config"] != stored.get("config"):
                        writer.set_meta(streaks=None)
                    with closing(Reader(config.run)) as reader:
                        save_setup(writer, reader, start["config"], platform, simulator)
                        await writer.commit()
                        if is_tested and isinstance(simulator, LocalSimulator):
                            announce_seal(simulator.market, start["periods"], config.run)
                        writer.set_meta(notes=list(platform.notes))
                        daemon = Daemon(config, pipeline, simulator, writer, reader, watch, basis)
                        test = validate_afterwards(simulator, writer, reader, basis.sample if basis else None)
                        async with test if is_tested else nullcontext():
                            await daemon.serve(notices)
                daemon.raise_fault()  # the watcher's, at one of the last events


def _has_all_its_nodes(config: Config) -> bool:
    """Whether a stored run has only to be ended, for which no role is asked anything."""
    with closing(Reader(config.run)) as reader:
        return config.caps.nodes is not None and reader.node_counts()["done"] >= config.caps.nodes


@contextmanager
def _logged(config: Config, pipeline: Pipeline) -> Iterator[None]:
    """Keep the run's log. It opens with what a bug report needs, and ends with the error if there is one."""
    with run_log(config.run, config.secret_variables):
        log.info(
            "start",
            **{name: version(name) for name in ("agonalpha", "numpy", "numba")},
            python=system.python_version(),
            system=f"{system.system()} {system.release()} {system.machine()}",
            simulator=config.simulator.kind,
            proposer=pipeline.proposer.name,
            reviewer=pipeline.reviewer and pipeline.reviewer.name,
            workers=config.workers,
            caps=config.caps.model_dump(exclude_none=True),
        )
        try:
            yield
        except Exception as error:
            log.error("search failed", error=error, exc_info=not isinstance(error, AgonAlphaError))
            raise
