"""The configuration and the platform of each start, kept so that a node can be judged by those that it ran under."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from agonalpha.config.model import Config
from agonalpha.store.reader import Reader
from agonalpha.store.schema import setups
from agonalpha.store.writer import Writer
from sim_adapters.catalogue import Catalogue
from sim_adapters.protocol import Confirms, CutsShort, Platform, Simulator, Vets
from sim_adapters.records import Settings

CAPABILITIES = {"vets": Vets, "confirms": Confirms, "cuts_short": CutsShort}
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


def read_setups(reader: Reader) -> list[Setup]:
    """The earliest first. A node ran to its end under the last that came before its completion."""
    found = []
    for row in reader.connection.execute(select(setups).order_by(setups.c.event)):
        offer = {key: tuple(value) if isinstance(value, list) else value for key, value in row.platform.items()}
        offer |= {
            "catalogue": _CATALOGUE.validate_python(offer["catalogue"]),
            "settings": Settings(**offer["settings"]),
        }
        found.append(Setup(row.event, Config.model_validate(row.config), Platform(**offer), row.capabilities))
    return found
