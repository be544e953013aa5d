"""The configuration and the platform of each start, kept so that a node can be judged by those that it ran under.

A node that has candidates when the setup changes is pinned to the old one. Under other rules, limits or fields its
tournament would leave the journal's path, and what it has paid for would be lost.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from agonalpha.config.model import Config
from agonalpha.store.reader import Reader
from agonalpha.store.schema import nodes, setups, steps
from agonalpha.store.writer import Writer
from roles.step_id import OPENING
from sim_adapters.catalogue import Catalogue
from sim_adapters.protocol import Platform, Simulator, SupportsConfirm, SupportsDetails, SupportsLookAhead, SupportsVet
from sim_adapters.records import Settings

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
    first_event: int
    config: Config
    platform: Platform
    capabilities: list[str]


def keep_setup(
    writer: Writer, reader: Reader, config: dict[str, Any], platform: Platform, simulator: Simulator
) -> None:
    """Store this start's setup, unless it is that of the last."""
    catalogue = _CATALOGUE.dump_python(platform.catalogue, mode="json", exclude_defaults=True)
    offer = vars(replace(platform, library=())) | {
        "catalogue": catalogue | {"operators": sorted(catalogue["operators"])},
        "settings": platform.settings.model_dump(mode="json"),
    }
    row = {
        "config": config,
        "platform": {key: list(value) if isinstance(value, tuple) else value for key, value in offer.items()},
        "capabilities": [name for name, protocol in CAPABILITIES.items() if isinstance(simulator, protocol)],
    }
    last = reader.connection.execute(select(setups).order_by(setups.c.event.desc())).mappings().first()
    if not last or any(last[key] != value for key, value in row.items()):
        writer.put(setups, row | {"event": writer.events})
        if last:
            _pin(writer, reader, last["event"])


def _pin(writer: Writer, reader: Reader, first_event: int) -> None:
    pending = select(steps.c.node).where(steps.c.node.in_(select(nodes.c.id).filter_by(status="pending")))
    unpinned = pending.where(steps.c.name == OPENING).except_(pending.where(steps.c.name == _PIN))
    for node in reader.connection.scalars(unpinned).all():
        row = {"node": node, "name": _PIN, "request": "", "kind": _PIN, "state": "result", "simulations": 0}
        writer.put(steps, row | {"result": str(first_event)})


def pinned_setups(reader: Reader, among: Collection[str]) -> dict[str, Setup]:
    """For those of the nodes that are pinned, the setup that their tournament keeps to."""
    pin = select(steps.c.result).filter_by(name=_PIN)
    pins = {node: first for node in among if (first := reader.connection.scalar(pin.filter_by(node=node)))}
    by_event = {str(setup.first_event): setup for setup in read_setups(reader)} if pins else {}
    return {node: by_event[first] for node, first in pins.items()}


def read_setups(reader: Reader) -> list[Setup]:
    """The earliest first. A node was completed under the last that came before that event."""
    found = []
    for row in reader.connection.execute(select(setups).order_by(setups.c.event)):
        offer: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in row.platform.items()
        }
        offer |= {
            "catalogue": _CATALOGUE.validate_python(offer["catalogue"]),
            "settings": Settings(**offer["settings"]),
        }
        found.append(Setup(row.event, Config.model_validate(row.config), Platform(**offer), row.capabilities))
    return found
