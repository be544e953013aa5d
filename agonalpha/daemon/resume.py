"""Resuming a run: what it remembers of a start, which changes are refused, and which the user is told of."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast, get_args

from agonalpha.analysis.caveats import has_earlier_method
from agonalpha.analysis.periods import keep_back, reads_by_others
from agonalpha.config.model import Config
from agonalpha.daemon.combining import settle_combining
from agonalpha.daemon.inheritance import inherit
from agonalpha.store.reader import stored_meta
from agonalpha.store.records import PlatformSummary, RunMeta
from agonalpha.wording import successor_command
from roles.calls import SearchRole
from sim_adapters.errors import StopError, UsageError
from sim_adapters.local.simulator import LocalSimulator
from sim_adapters.protocol import Platform, Simulator
from sim_adapters.records import TRADING_SETTINGS

ROLES: tuple[str, ...] = get_args(SearchRole)


def keep_brain_settings(platform: Platform, config: Config) -> Platform:
    """BRAIN's platform, without the defaults that this run does not take.

    The paper's method has no test period, and a run that began without one, or without `maxTrade`, goes on so.
    """
    if config.simulator.kind != "brain":
        return platform
    given, was, changes = config.simulator.brain_settings, stored_meta(config.run).get("platform"), dict[str, Any]()
    if "testperiod" not in given and (was or config.preset == "paper"):
        changes["test_period"] = was and was.get("test_period")
    if "maxtrade" not in given and was and ["maxTrade", "ON"] not in was.get("extras", []):
        changes["extras"] = tuple(pair for pair in platform.settings.extras if pair[0] != "maxTrade")
    return replace(platform, settings=platform.settings.model_copy(update=changes))


def describe_start(config: Config, platform: Platform, own_roles: Collection[str]) -> RunMeta:
    """What a run remembers of how it was started. `own_roles` are those that the user passed in from Python."""
    fixed = {"region", "universe", "delay", "start_date", "end_date", "test_period", "extras"}
    fixed |= {"score_by", *TRADING_SETTINGS}
    summary = {"name": platform.name, "synthetic": platform.synthetic, "fingerprint": platform.fingerprint}
    summary |= platform.settings.model_dump(mode="json", by_alias=False, include=fixed)
    return {
        "config": config.model_dump(mode="json", exclude=set(own_roles)),
        "caps": config.caps.model_dump(exclude_none=True),
        "rules": config.rules.rules,
        "platform": cast(PlatformSummary, summary),
    }


def plan_start(
    config: Config, simulator: Simulator, platform: Platform, stored: RunMeta, own_roles: Collection[str] = ()
) -> RunMeta:
    """All that a run stores at this start. Writes nothing, and raises `StopError` if the start is refused."""
    config = settle_combining(config, isinstance(simulator, LocalSimulator))
    start = describe_start(config, platform, own_roles)
    if inherited := inherit(config, stored):
        start["inherited"] = inherited
    _check_resume(config, stored, start)
    if isinstance(simulator, LocalSimulator):
        start["periods"] = keep_back(simulator.market, simulator.periods, stored, config.run)
        start["reads"] = reads_by_others(simulator.market, stored | start, config.run)
    return start


def _check_resume(config: Config, stored: RunMeta, start: RunMeta) -> None:
    """Raise `StopError`, naming the key, if this start would make a stored run's scores incomparable."""
    if "source" in stored:
        raise StopError(f"{config.run} was made from the log {stored['source']}, so it can be read but not served.")
    if "config" not in stored:
        return
    if has_earlier_method(stored):
        raise StopError(
            f"{config.run} was scored by an earlier backtester, so its results could not be compared with new ones. "
            f"It can still be read. To go on from its alphas: `{successor_command(config.run)}`."
        )
    for role in ROLES:
        if role not in stored["config"] and role in start["config"] and role not in config.model_fields_set:
            raise StopError(
                f"{config.run} was searched with a {role} of your own. Pass it to `agonalpha.search` again, "
                f"or name another under `{role}` in the configuration."
            )
    was: Mapping[str, Any] = stored["platform"]
    now: Mapping[str, Any] = start["platform"]
    before, after = stored["config"]["simulator"], start["config"]["simulator"]
    compared = [
        ("scheduler.rules", stored["rules"], start["rules"]),
        ("portfolio.combine", *(it["config"].get("portfolio", {}).get("combine", "pnl") for it in (stored, start))),
        ("simulator.kind", before["kind"], after["kind"]),
        *((f"simulator.{key}", was[key], now[key]) for key in ("region", "delay")),
        ("simulator.test_period", was.get("test_period", "none"), now.get("test_period", "none")),
        ("simulator.settings", dict(was.get("extras", ())), dict(now.get("extras", ()))),
    ]
    if was != {**now, "name": was["name"]}:
        # Blame the key that the user changed. If none was, the data is no longer what it was.
        keys = ("market", "holdout_start", "universe")
        compared += [(f"simulator.{key}", before[key] or "the default", after[key] or "the default") for key in keys]
        compared.append(("the data of simulator.market", was["fingerprint"][:12], now["fingerprint"][:12]))
        compared += [(f"the search's {key}", was[key], now[key]) for key in ("universe", "start_date", "end_date")]
        compared += [(f"simulator.{key}", was.get(key, "unset"), now.get(key, "unset")) for key in TRADING_SETTINGS]
        compared.append(("score_by", was.get("score_by", "fitness").lower(), now.get("score_by", "fitness").lower()))
    for key, old, new in compared:
        if old != new:
            raise StopError(
                f"{config.run} cannot be resumed: {key} was {old} and is now {new}, so old and new results could not "
                "be compared. Start another run with --run, or put it back."
            )


def start_notices(config: Config, platform: Platform, stored: RunMeta, texts: Mapping[str, Any]) -> Iterator[str]:
    """What the user should know at this start. `texts` are the prompts in use, for each configured role."""
    notes = [note for note in platform.notes if note not in stored.get("notes", ())]
    if notes and config.simulator.market:
        yield "The import left these notes on the market. The options that they name are those of `data import`."
    yield from notes
    caps = config.caps
    if (caps.usd, caps.tokens) != (config.budget.usd, config.budget.tokens):
        cap, key = (f"${caps.usd:g}", "usd") if caps.usd else (f"{caps.tokens:,} tokens", "tokens")
        yield f"No cap on spending was given, so a default one of {cap} holds. Set budget.{key} to change it."
    for role, kept in texts.items():
        section = getattr(config, role)
        with suppress(UsageError):
            if section.texts() not in (kept, None):
                yield f"The {role}'s prompt or readings have changed. This run keeps those of its first start."
        # A configuration that only leaves a role's model out must not put the built-in role in its place unseen.
        if role in stored.get("config", {}):
            before = type(section).model_validate(stored["config"][role])
            was, now = (", ".join(each.models) or "built in" for each in (before, section))
            if was != now:
                yield f"The {role} was {was}, and is now {now}."
