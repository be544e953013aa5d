"""A BRAIN account's catalogue and submitted alphas. Fields and PnL are slow to fetch, so they are cached on disk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
from pydantic import BaseModel

from sim_adapters.base_model import digest
from sim_adapters.brain import replies
from sim_adapters.brain.replies import Json, choices_of, reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.state import AccountFolder
from sim_adapters.catalogue import Catalogue, Field
from sim_adapters.errors import PauseError, UsageError
from sim_adapters.fastexpr import OPERATORS
from sim_adapters.protocol import Platform
from sim_adapters.records import Pnl, Settings
from sim_adapters.scoring.self_correlation import Entry

LOCAL = "AGONALPHA_LOCAL"
"""The permission by which `sim serve` makes itself known. It then answers at /local what BRAIN's protocol cannot."""
DEEPEST_FIELD = 10_000
DEEPEST_ALPHA = 1_000
RECORDSET_PACES = 60


class ServedMarket(BaseModel):
    """What `sim serve` says of the market behind it, which BRAIN's protocol has no keys for."""

    name: str
    fingerprint: str
    synthetic: bool
    back_adjusted: bool
    start_date: date
    end_date: date
    price_powers: dict[str, int]


class _CachedDataset(BaseModel):
    version: str
    fields: list[Field]
    missing: int


class _CachedPnl(BaseModel):
    days: list[int]
    values: list[float]


class _SubmittedSharpes(BaseModel):
    sharpes: dict[str, float]


@dataclass(frozen=True)
class AccountCatalogue:
    """The fields, operators and settings that an account may use in one region, universe and delay."""

    platform: Platform
    settings: Json
    """What the account allows for each setting."""


def cached_pool(folder: AccountFolder) -> list[Entry]:
    """The account's submitted alphas as last seen, without a request."""
    listed = folder.read("submitted", _SubmittedSharpes)
    found = ((name, sharpe, _cached_pnl(folder, name)) for name, sharpe in (listed.sharpes if listed else {}).items())
    return [Entry(name, sharpe, pnl) for name, sharpe, pnl in found if pnl]


def _pnl_file(alpha_id: str) -> str:
    """Ids differ by letter case, which file names may not."""
    return f"pnl-{digest(alpha_id)[:16]}"


def _cached_pnl(folder: AccountFolder, alpha_id: str) -> Pnl | None:
    series = folder.read(_pnl_file(alpha_id), _CachedPnl)
    return Pnl(np.array(series.days, "datetime64[D]"), np.array(series.values, np.float32)) if series else None


def alpha_path(alpha_id: str) -> str:
    """The path of an alpha in BRAIN's API."""
    return f"/alphas/{quote(alpha_id, safe='')}"


class Account:
    """Reads an account's catalogue, submitted alphas and recordsets."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._folder = session.folder

    async def catalogue(
        self, region: str | None, universe: str | None, delay: int, *, refresh: bool, progress: Callable[[str], None]
    ) -> AccountCatalogue:
        """Fetch the catalogue. Without `refresh`, only changed data sets and new PnL series are downloaded."""
        login = await self._session.signed_in()
        with reading("the catalogue"):
            allowed = replies.settings_of(await self._session.get("/simulations", "OPTIONS"))
            region = _choose("region", region, choices_of(allowed, "region"))
            universe = _choose("universe", universe, choices_of(allowed, "universe", region))
            delay = _choose("delay", delay, choices_of(allowed, "delay", region))
            neutralizations = tuple(name for name in choices_of(allowed, "neutralization", region) if name != "NONE")
            local = ServedMarket(**await self._session.get("/local")) if LOCAL in login.permissions else None
            fingerprint = local.fingerprint if local else digest(self._session.transport.origin)
            definitions = replies.definitions_of(await self._session.get("/operators"))
            scope = {"instrumentType": "EQUITY", "region": region, "delay": delay, "universe": universe}
            datasets = await self._datasets(scope, fingerprint, refresh, progress)
            default = "MARKET" if "MARKET" in neutralizations else neutralizations[0]
        powers = local.price_powers if local else {}
        fields = {
            field.name: replace(field, price_power=powers[field.name]) if field.name in powers else field
            for dataset in datasets.values()
            for field in dataset.fields
        }
        signatures = {name: text for name, text in definitions.items() if name not in OPERATORS}
        dates = local.model_dump(include={"start_date", "end_date"}) if local else {}
        platform = Platform(
            name=local.name if local else "WorldQuant BRAIN",
            catalogue=Catalogue(fields, frozenset(definitions), signatures),
            settings=Settings(region=region, universe=universe, delay=delay, neutralization=default, **dates),
            neutralizations=neutralizations,
            fingerprint=fingerprint,
            synthetic=bool(local and local.synthetic),
            back_adjusted=bool(local and local.back_adjusted),
            metered=True,
            library=tuple((entry.name, entry.pnl) for entry in await self.pool(refresh=refresh, progress=progress)),
            notes=tuple(
                f"BRAIN does not list {dataset.missing} fields of {name}, so the search cannot use them."
                for name, dataset in datasets.items()
                if dataset.missing > 0
            ),
        )
        return AccountCatalogue(platform, allowed)

    async def pool(self, *, refresh: bool = False, progress: Callable[[str], None] = lambda _: None) -> list[Entry]:
        """The submitted alphas that are still active, oldest first."""
        entries: list[Entry] = []
        with reading("the submitted alphas"):
            listed = [item for item in reversed(await self._submitted()) if item.get("status") != "DECOMMISSIONED"]
            for item in listed:
                if refresh or not (pnl := _cached_pnl(self._folder, item["id"])):
                    progress(f"PnL of submitted alpha {len(entries) + 1} of {len(listed)}")
                    pnl = replies.pnl_of(await self.recordset(item["id"], "pnl"))
                    series = _CachedPnl(days=pnl.dates.astype(int).tolist(), values=pnl.values.tolist())
                    self._folder.write(_pnl_file(item["id"]), series)
                entries.append(Entry(item["id"], item["is"].get("sharpe") or 0.0, pnl))
        self._folder.write("submitted", _SubmittedSharpes(sharpes={entry.name: entry.sharpe for entry in entries}))
        return entries

    async def recordset(self, alpha_id: str, name: str) -> Json:
        """One of an alpha's tables, such as `pnl` or `yearly-stats`. Raises `PauseError` if it is not ready in time."""
        reply = await self._session.polled(f"{alpha_path(alpha_id)}/recordsets/{name}", RECORDSET_PACES)
        if reply is None:
            raise PauseError(
                f"BRAIN has not yet prepared the {name} of {alpha_id}.", self._session.transport.patience()
            )
        table: Json = self._session.content(reply)
        return table

    async def _datasets(
        self, scope: Json, fingerprint: str, refresh: bool, progress: Callable[[str], None]
    ) -> dict[str, _CachedDataset]:
        """Each data set is cached as soon as it is whole, so an interrupted sync goes on where it stopped."""
        found = {}
        listed, _ = await self._pages("/data-sets", scope, 50, DEEPEST_FIELD)
        for number, item in enumerate(listed, 1):
            query = {**scope, "dataset.id": item["id"]}
            file = f"fields-{digest(urlencode(query))[:16]}"
            version = f"{fingerprint} {item.get('fieldCount')} {item.get('dateUpdated')}"
            dataset = self._folder.read(file, _CachedDataset)
            if refresh or not dataset or dataset.version != version:
                progress(f"Fields of {item['id']}, data set {number} of {len(listed)}")
                dataset = await self._dataset(query, version, item.get("fieldCount") or 0)
                self._folder.write(file, dataset)
            found[item["id"]] = dataset
        return found

    async def _dataset(self, query: Json, version: str, size: int) -> _CachedDataset:
        items, count = await self._pages("/data-fields", query, 50, DEEPEST_FIELD)
        by_name = {item["id"]: item for item in items}
        if cut := len(items) >= DEEPEST_FIELD:
            for kind in ("MATRIX", "VECTOR", "GROUP"):
                more, _ = await self._pages("/data-fields", {**query, "type": kind}, 50, DEEPEST_FIELD)
                by_name |= {item["id"]: item for item in more}
        fields = [field for item in by_name.values() if (field := replies.field_of(item))]
        return _CachedDataset(version=version, fields=fields, missing=max(count, size if cut else 0) - len(by_name))

    async def _submitted(self) -> list[Json]:
        """Newest first. A listing ends at 1,000 alphas, so the next one begins a second after the last that it held."""
        found: dict[str, Json] = {}
        query = {"stage": "OS", "order": "-dateCreated"}
        while True:
            items, count = await self._pages("/users/self/alphas", query, 100, DEEPEST_ALPHA)
            known = len(found)
            found |= {item["id"]: item for item in items}
            if count <= len(items) or len(found) == known:
                return list(found.values())
            query["dateCreated<"] = (
                datetime.fromisoformat(items[-1]["dateCreated"]) + timedelta(seconds=1)
            ).isoformat()

    async def _pages(self, path: str, query: Json, limit: int, deepest: int) -> tuple[list[Json], int]:
        """As many items as can be reached, and how many there are. It goes by offsets: `next` does not work."""
        items: list[Json] = []
        while True:
            place = {"limit": min(limit, deepest - len(items)), "offset": len(items)}
            page = await self._session.get(f"{path}?{urlencode({**query, **place})}")
            items += page["results"]
            if not page["results"] or len(items) >= min(page["count"], deepest):
                return items, page["count"]


def _choose(name: str, value: Any, choices: Sequence[Any]) -> Any:
    """The value if the account has it, and for none the first that it has."""
    if value is not None and value not in choices:
        offered = ", ".join(map(str, choices))
        raise UsageError(f"This account has no {name} {value}. Set simulator.{name} to one of {offered}.")
    return choices[0] if value is None else value
