"""Start or resume a search: take the run, check that it may go on as configured, and hand it to the daemon."""

from collections.abc import Iterator, Mapping
from contextlib import aclosing, closing, suppress
from typing import Any

from agonalpha.analysis.validation import validated
from agonalpha.config.loading import ConfigSource, load_config
from agonalpha.config.model import Config
from agonalpha.daemon.daemon import Daemon
from agonalpha.daemon.resume import keep_setup
from agonalpha.daemon.steering import restrict_platform
from agonalpha.run import Run, stored_meta
from agonalpha.store.folder import locked
from agonalpha.store.reader import Reader
from agonalpha.store.writer import Watcher, writing
from roles.pipeline import Pipeline
from roles.proposers.base import Proposer
from roles.reviewers.base import Reviewer
from sim_adapters.errors import StopError, UsageError
from sim_adapters.protocol import Platform, Simulator

ROLES = ("proposer", "reviewer")


async def search(
    config: ConfigSource = None,
    *,
    proposer: Proposer | None = None,
    reviewer: Reviewer | None = None,
    simulator: Simulator | None = None,
    watch: Watcher | None = None,
) -> Run:
    """Run or resume a search until its budget is spent, and give the run.

    `config` is a YAML file, a mapping of the same keys, or a `Config`. A role or a simulator that is passed takes the
    place of the configured one, and the simulator is closed at the end. `watch` is called with each committed event,
    and with a `progress` event twice a second. Cancel the task to stop; the run can then be resumed.
    """
    config = load_config(config)
    own = {role for role, given in (("proposer", proposer), ("reviewer", reviewer)) if given}
    with locked(config.run):
        stored = stored_meta(config.run)
        texts = {role: _texts(config, stored, role) for role in ROLES if role not in own}
        for role in texts:
            getattr(config, role).require_keys()
        async with aclosing(simulator or config.simulator.build()) as simulator:
            platform = restrict_platform(await simulator.describe(), config)
            setup = _setup(config, platform, own) | {"texts": stored.get("texts", {}) | texts}
            _check_resume(config, stored, setup)
            proposer = proposer or config.proposer.build(texts["proposer"])
            reviewer = reviewer or config.reviewer.build(texts["reviewer"])
            pipeline = Pipeline(
                platform, config.tournament_rules, config.objective, proposer, reviewer, config.remembers
            )
            async with writing(config.run, watch) as writer:
                writer.note(**setup)
                if setup["config"] != stored.get("config"):
                    writer.note(streaks=None)
                with closing(Reader(config.run)) as reader:
                    keep_setup(writer, reader, setup["config"], platform, simulator)
                    await writer.commit()
                    notes = [note for note in platform.notes if note not in stored.get("notes", ())]
                    writer.note(notes=platform.notes)
                    daemon = Daemon(config, pipeline, simulator, writer, reader, watch)
                    async with validated(simulator, writer, reader):
                        await daemon.serve([*notes, *_notices(config, texts), *_new_roles(config, stored, own)])
    return Run(config.run)


def check_resume(config: Config, platform: Platform) -> None:
    """Raise `StopError` if the configured run exists and may not go on like this."""
    _check_resume(config, stored_meta(config.run), _setup(config, platform, set()))


def _texts(config: Config, stored: Mapping[str, Any], role: str) -> Any:
    """A role's prompt and readings: those of the run's first start, so that a resumed call is the same call."""
    return stored.get("texts", {}).get(role) or getattr(config, role).texts()


def _notices(config: Config, texts: Mapping[str, Any]) -> Iterator[str]:
    caps = config.caps
    if (caps.usd, caps.tokens) != (config.budget.usd, config.budget.tokens):
        cap, key = (f"${caps.usd:g}", "usd") if caps.usd else (f"{caps.tokens:,} tokens", "tokens")
        yield f"No cap on spending was given, so a default one of {cap} holds. Set budget.{key} to change it."
    for role, kept in texts.items():
        with suppress(UsageError):
            if getattr(config, role).texts() not in (kept, None):
                yield f"The {role}'s prompt or readings have changed. This run keeps those of its first start."


def _new_roles(config: Config, stored: Mapping[str, Any], own: set[str]) -> Iterator[str]:
    """A configuration that only leaves a role's model out must not put the built-in role in its place unseen."""
    for role in ROLES:
        if role in stored.get("config", {}) and role not in own:
            section = getattr(config, role)
            before = type(section).model_validate(stored["config"][role])
            was, now = (", ".join(each.models) or "built in" for each in (before, section))
            if was != now:
                yield f"The {role} was {was}, and is now {now}."


def _setup(config: Config, platform: Platform, own: set[str]) -> dict[str, Any]:
    """What a run remembers of how it was started."""
    return {
        "config": config.model_dump(mode="json", exclude=own),
        "caps": config.caps.model_dump(exclude_none=True),
        "rules": config.rules.rules,
        "platform": {
            "name": platform.name,
            "synthetic": platform.synthetic,
            "fingerprint": platform.fingerprint,
            **platform.settings.model_dump(
                mode="json", by_alias=False, include={"region", "universe", "delay", "start_date", "end_date"}
            ),
        },
    }


def _check_resume(config: Config, stored: Mapping[str, Any], setup: Mapping[str, Any]) -> None:
    if "source" in stored:
        raise StopError(f"{config.run} was made from the log {stored['source']}, so it can be read but not served.")
    if "config" not in stored:
        return
    for role in ROLES:
        if role not in stored["config"] and role in setup["config"] and role not in config.model_fields_set:
            raise StopError(
                f"{config.run} was searched with a {role} of your own. Pass it to `agonalpha.search` again, "
                f"or name another under `{role}` in the configuration."
            )
    was, now = stored["platform"], setup["platform"]
    before, after = stored["config"]["simulator"], setup["config"]["simulator"]
    compared = [
        ("scheduler.rules", stored["rules"], setup["rules"]),
        ("simulator.kind", before["kind"], after["kind"]),
        *((f"simulator.{key}", was[key], now[key]) for key in ("region", "delay")),
    ]
    if was != now | {"name": was["name"]}:
        # Blame the key that the user changed. If none was, the data is no longer what it was.
        keys = ("market", "holdout_start", "universe")
        compared += [(f"simulator.{key}", before[key] or "the default", after[key] or "the default") for key in keys]
        compared.append(("the data of simulator.market", was["fingerprint"][:12], now["fingerprint"][:12]))
        compared += [(f"the search's {key}", was[key], now[key]) for key in ("universe", "start_date", "end_date")]
    for key, old, new in compared:
        if old != new:
            raise StopError(
                f"{config.run} cannot be resumed: {key} was {old} and is now {new}, so old and new results could not "
                "be compared. Start another run with --run, or put it back."
            )
