"""Everything that can be known to be wrong before a search starts. Nothing is written."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal

from agonalpha.analysis.caveats import standing_caveats
from agonalpha.analysis.periods import keep_fields
from agonalpha.config.loading import ConfigError, PartialConfig, read_config
from agonalpha.config.roles import RoleConfig
from agonalpha.daemon.combining import settle_combining
from agonalpha.daemon.resume import keep_brain_settings, plan_start
from agonalpha.daemon.steering import restrict_platform
from agonalpha.store.reader import stored_meta
from roles.llm.answers import UnreadableError, answer_in, object_schema
from roles.llm.asking import backend_for
from roles.llm.backend import Question
from roles.llm.route import Route
from roles.objective import choose_score
from sim_adapters.errors import AgonAlphaError, StopError
from sim_adapters.fastexpr import parse
from sim_adapters.protocol import Platform, Simulator
from sim_adapters.templates import is_template

_PING = Question("You answer in JSON.", 'Reply with {"ready": true}.', object_schema({"ready": {"type": "boolean"}}))
_USUAL_PROMPT = 14_000
"""The bytes of a first prompt on a small market."""


@dataclass(frozen=True)
class Outcome:
    """What one check found."""

    check: str
    status: Literal["ok", "problem", "skipped"]
    message: str


class _SkippedError(Exception):
    """A check cannot be made, for this reason."""


async def check_config(file: Path | None, *, ping: bool) -> list[Outcome]:
    """Every check of `agonalpha check`. Only with `ping` are the models, BRAIN and a cluster contacted."""
    try:
        partial_config = read_config(file)
    except AgonAlphaError as error:
        rest = Outcome("the rest", "skipped", "It needs a configuration that can be read.")
        return [Outcome("configuration", "problem", str(error)), rest]
    read = f"{file} is valid." if file else "No file was given, so this is what `serve` does without one."
    outcomes = [Outcome("configuration", "problem", problem) for problem in partial_config.problems]
    return (outcomes or [Outcome("configuration", "ok", read)]) + await _Checks(partial_config, ping).all()


async def _outcomes(name: str, check: Callable[[], Awaitable[str]]) -> list[Outcome]:
    try:
        return [Outcome(name, "ok", await check())]
    except _SkippedError as reason:
        return [Outcome(name, "skipped", str(reason))]
    except (AgonAlphaError, OSError) as error:
        problems = error.problems if isinstance(error, ConfigError) else [str(error)]
        return [Outcome(name, "problem", problem) for problem in problems]


class _Checks:
    def __init__(self, partial_config: PartialConfig, ping: bool) -> None:
        self._config, self._faulty, self._ping = partial_config.config, partial_config.faulty, ping
        self._platform: Platform | None = None
        self._built: Simulator | None = None

    async def all(self) -> list[Outcome]:
        first = await _outcomes("simulator", self._simulator)
        checks: list[tuple[str, Callable[[], Awaitable[str]]]] = [("steering", self._steering), ("run", self._run)]
        for section in (self._config.proposer, self._config.reviewer):
            checks.append((section.role, partial(self._role, section)))
            for route in section.routes:
                checks.append((f"{section.role} {route.name}", partial(_route, route)))
                checks.append((f"ping {route.name}", partial(self._answers, route)))
        checks.append(("budget", self._budget))
        return first + [it for found in await asyncio.gather(*(_outcomes(*each) for each in checks)) for it in found]

    def _needs(self, *keys: str) -> None:
        if wrong := [key for key in keys if key in self._faulty]:
            raise _SkippedError(f"Mend {' and '.join(wrong)} first.")

    async def _simulator(self) -> str:
        self._needs("simulator")
        section = self._config.simulator
        if problems := section.problems():
            raise ConfigError(problems)
        if section.kind == "brain":
            if not self._ping:
                raise _SkippedError("The credentials are set. Only --ping signs in to BRAIN.")
            async with aclosing(section.brain()) as brain:
                self._platform = keep_brain_settings(await brain.describe(), self._config)
            self._built = brain
            chosen, fields = self._platform.settings, len(self._platform.catalogue.fields)
            return (
                f"Signed in to {brain.session.transport.origin} as {brain.session.login.user}. {chosen.region} "
                f"{chosen.universe}, delay {chosen.delay}, {fields} fields, test period {chosen.test_period or 'none'}."
            )
        if section.cluster and not self._ping:
            section = section.model_copy(update={"cluster": None})
        built = section.build()
        with suppress(AgonAlphaError, OSError):  # The check of the run reports those.
            keep_fields(built, stored_meta(self._config.run))
        async with aclosing(built) as simulator:
            platform = self._platform = await simulator.describe()
        self._built = simulator
        settings = platform.settings
        summary = " ".join(
            [
                f"{platform.name}, {settings.universe}, {len(platform.catalogue.fields)} fields,",
                f"searched from {settings.start_date} to {settings.end_date}.",
                *["Only --ping reaches the cluster."] * (section != self._config.simulator),
            ]
        )
        return "\n".join([summary, *platform.notes])

    async def _steering(self) -> str:
        self._needs("seeds", "known", "fields", "limits")
        config = self._config
        counts = f"Directions: {len(config.directions)}, seeds: {len(config.seeds)}, known alphas: {len(config.known)}."
        if self._platform:
            return f"{counts} {len(restrict_platform(self._platform, config).catalogue.fields)} fields are allowed."
        problems = []
        for key in ("seeds", "known"):
            for place, alpha in enumerate(getattr(config, key), 1):
                try:
                    if key == "known" or not is_template(alpha.expression):
                        parse(alpha.expression)
                except AgonAlphaError as error:
                    problems.append(f"{key}, number {place}: {error}")
        if problems:
            raise ConfigError(problems)
        raise _SkippedError("Names of fields cannot be checked without the simulator's catalogue.")

    async def _run(self) -> str:
        self._needs("run")
        folder = self._config.run
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise StopError(f"{nearest} is not a folder that can be written to. Choose another under `run`.")
        if "simulator" not in self._faulty:
            settle_combining(self._config, self._config.simulator.kind == "local")
        if stored := stored_meta(folder):
            self._needs("scheduler", "preset")
        caveats: list[str] = []
        if self._built and self._platform:
            platform = choose_score(self._platform, self._config.score)
            caveats += standing_caveats(stored | plan_start(self._config, self._built, platform, stored))
        elif stored:
            raise _SkippedError(f"Whether {folder} can be resumed depends on the simulator.")
        return "\n".join([f"The run in {folder} is resumed." if stored else f"A new run starts in {folder}.", *caveats])

    async def _role(self, section: RoleConfig) -> str:
        self._needs(section.role)
        texts = section.texts()
        if not texts:
            return "Built in: it needs no model."
        own = f" {len(texts['own'])} readings of your own (.md and .txt files)." if texts.get("own") else ""
        return f"The prompt is {section.prompt or 'the standard one'}.{own}"

    async def _answers(self, route: Route) -> str:
        if route.agent or not self._ping:
            raise _SkippedError("It calls us." if route.agent else "Only --ping calls the model.")
        try:
            route.secrets()
        except StopError:
            raise _SkippedError("It cannot be called yet.") from None
        start = time.monotonic()
        reply = await backend_for(route).send(_PING, datetime.now(UTC))
        try:
            answer_in(reply.text, ["ready"])
        except UnreadableError:
            raise StopError(f"Asked for a line of JSON, it answered {reply.text[:200]!r} ({reply.finish}).") from None
        cost = f", ${reply.usage.usd:.5f}" if reply.usage.usd else ""
        return f"{reply.answered_by} answered in {time.monotonic() - start:.1f} s ({reply.usage.tokens} tokens{cost})."

    async def _budget(self) -> str:
        self._needs("budget")
        config, problems = self._config, []
        caps, worst_case = config.caps, config.worst_case
        if caps.simulations and caps.simulations < worst_case and "tournament" not in self._faulty:
            problems.append(f"One node may need {worst_case} simulations. Raise budget.simulations.")
        for route in config.proposer.routes:
            bound = route.bound(" " * _USUAL_PROMPT, datetime.now(UTC))
            if bound.tokens > (caps.tokens or bound.tokens) or (caps.usd and (bound.usd or 0) > caps.usd):
                needed = f"{bound.tokens:,} tokens" + (f" or ${bound.usd:.2f}" if bound.usd else "")
                problems.append(
                    f"One call to {route.name} reserves about {needed}. Raise the cap, or lower max_tokens."
                )
        if problems:
            raise ConfigError(problems)
        given = config.budget.model_dump()
        shown = (f"{key} {cap:,}{' (default)' * (given[key] is None)}" for key, cap in caps if cap is not None)
        return f"Caps: {', '.join(shown)}."


async def _route(route: Route) -> str:
    if route.agent:
        return "The agent that connects to `mcp`."
    route.secrets()
    prices = route.cost(1000, 0), route.cost(0, 1000)
    price = (
        "Its price is not known, so only budget.tokens can cap it."
        if prices[0] is None or prices[1] is None
        else f"${1000 * prices[0]:g} for a million tokens in, ${1000 * prices[1]:g} out."
    )
    where = f"Runs {route.command[0]}" if route.command else f"At {route.url}"
    return f"{where}{''.join(f', with {variable}' for variable in route.variables)}. {price}"
