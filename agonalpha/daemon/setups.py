"""The configuration and the platform of each start, kept so that a node can be judged by those that it ran under.

A node that has candidates when the setup changes is pinned to the old one. Under other rules, limits or fields its
tournament would leave the journal's path, and what it has paid for would be lost.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from agonalpha.config.model import Config
from agonalpha.store.reader import Reader
from agonalpha.store.records import Json, SetupRow, StepRow
from agonalpha.store.writer import Writer
from roles.step_id import OPENING
from sim_adapters.catalogue import Catalogue
from sim_adapters.protocol import Platform, Simulator, SupportsConfirm, SupportsDetails, SupportsLookAhead, SupportsVet
from sim_adapters.records import Settings

PIPELINE_VERSION = 2
"""Raised in each release whose tournament, audits, prompts or admission could treat the same evidence differently.

`verify` and `replay --execute` hold only the nodes of this version to come out exactly the same.
"""
CAPABILITIES = {
    "vets": SupportsVet,
    "confirms": SupportsConfirm,
    "cuts_short": SupportsLookAhead,
    "details": SupportsDetails,
}
_PIN = "setup"
_CATALOGUE = TypeAdapter(Catalogue)


@dataclass(frozen=True)
class Setup:
    """What a run worked under after `first_event`. `capabilities` are keys of `CAPABILITIES`."""

    first_event: int
    config: Config
    platform: Platform
    capabilities: list[str]
    is_current: bool
    """It ran today's version of the pipeline."""


def save_setup(writer: Writer, reader: Reader, config: Json, platform: Platform, simulator: Simulator) -> None:
    """Store this start's setup, unless it is that of the last."""
    catalogue = _CATALOGUE.dump_python(platform.catalogue, mode="json", exclude_defaults=True)
    described = vars(replace(platform, library=())) | {
        "catalogue": catalogue | {"operators": sorted(catalogue["operators"])},
        "settings": platform.settings.model_dump(mode="json"),
    }
    row = SetupRow(
        writer.events,
        config,
        {key: list(value) if isinstance(value, tuple) else value for key, value in described.items()},
        [name for name, protocol in CAPABILITIES.items() if isinstance(simulator, protocol)],
        PIPELINE_VERSION,
    )
    last = next(reversed(reader.setups()), None)
    if last and replace(last, event=row.event) == row:
        return
    writer.save_setup(row)
    if last:
        pending = [node.id for node in reader.nodes("pending")]
        for node in reader.answers(OPENING, pending).keys() - reader.answers(_PIN, pending).keys():
            writer.save_step(StepRow(node, _PIN, "", _PIN, result=str(last.event)))


def pinned_setups(reader: Reader, among: Collection[str]) -> dict[str, Setup]:
    """For those of the nodes that are pinned, the setup that their tournament keeps to."""
    pins = reader.answers(_PIN, among)
    by_event = {str(setup.first_event): setup for setup in read_setups(reader)} if pins else {}
    return {node: by_event[first] for node, first in pins.items()}


def read_setups(reader: Reader) -> list[Setup]:
    """A run's setups, the earliest first. A node's is the last one from before the event that completed it."""
    found = []
    for row in reader.setups():
        described: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in row.platform.items()
        }
        described |= {
            "catalogue": _CATALOGUE.validate_python(described["catalogue"]),
            "settings": Settings(**described["settings"]),
        }
        # A node's tournament and review never read the portfolio's rules, so those of any version may stay unread.
        config = Config.model_validate({key: value for key, value in row.config.items() if key != "portfolio"})
        found.append(Setup(row.event, config, Platform(**described), row.capabilities, row.version == PIPELINE_VERSION))
    return found
