"""A BRAIN account's catalogue and alphas. Fields and PnL are slow to fetch, so they are cached on disk."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import cast, get_args
from urllib.parse import quote, urlencode

import httpx
from pydantic import BaseModel

from sim_adapters.base_model import digest
from sim_adapters.brain import datasets, replies
from sim_adapters.brain.checks import POWER_POOL_CORRELATION, bars_power_pool, consultant_limits, limits_in
from sim_adapters.brain.ledger import Ledger, LedgerEntry
from sim_adapters.brain.replies import entry_of, ledger_key, reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.settings import AllowedSettings, Json, values_of
from sim_adapters.catalogue import Catalogue, Field, FieldKind
from sim_adapters.errors import PauseError, StopError
from sim_adapters.fastexpr import OPERATORS
from sim_adapters.protocol import Platform
from sim_adapters.records import Pnl, Settings

LOCAL = "AGONALPHA_LOCAL"
"""The permission by which `sim serve` makes itself known. It then answers at /local what BRAIN's protocol cannot."""
DEEPEST_ALPHA = 1_000
RECORDSET_PACES = 60

Progress = Callable[[str], None]


class UnknownAlphaError(StopError):
    """The platform has no alpha with this id."""


class ServedMarket(BaseModel):
    """What `sim serve` says of the market behind it, which BRAIN's protocol has no keys for."""

    name: str
    fingerprint: str
    synthetic: bool
    back_adjusted: bool
    start_date: date
    end_date: date
    price_powers: dict[str, int]
    instance: str = ""
    """Changes when the server is started again, and so has lost its alphas."""


class _Server(BaseModel):
    instance: str


class _CachedDataset(BaseModel):
    version: str
    fields: list[Field]
    missing: int


@dataclass(frozen=True)
class AccountCatalogue:
    """The fields, operators and settings that an account may use in one region, universe and delay."""

    platform: Platform
    allowed: AllowedSettings


def alpha_path(alpha_id: str) -> str:
    """The path of an alpha in BRAIN's API."""
    return f"/alphas/{quote(alpha_id, safe='')}"


class Account:
    """Reads an account's catalogue and alphas, and enters each alpha that it reads in the ledger."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session, self._folder, self._ledger = session, session.folder, ledger
        self._allowed: AllowedSettings | None = None
        self._served: ServedMarket | None = None
        self._catalogue: Catalogue | None = None

    async def allowed(self) -> AllowedSettings:
        """The settings that the account may use."""
        if self._allowed is None:
            with reading("the settings"):
                entries = replies.settings_of(await self._session.get("/simulations", "OPTIONS"))
                if LOCAL in self._session.login.permissions:
                    self._served = ServedMarket(**await self._session.get("/local"))
            if (served := self._served) and self._folder.read("server", _Server) != _Server(instance=served.instance):
                self._ledger.forget(None)
                self._folder.write("server", _Server(instance=served.instance))
            self._allowed = AllowedSettings(entries, (served.start_date, served.end_date) if served else None)
        return self._allowed

    async def catalogue(self, given: Json, *, refresh: bool, progress: Progress) -> AccountCatalogue:
        """Fetch the catalogue for these settings. Without `refresh`, only changed datasets and new PnL are fetched."""
        allowed = await self.allowed()
        local = self._served
        with reading("the catalogue"):
            settings = allowed.resolve(given)
            neutralizations = tuple(x for x in allowed.choices("neutralization", settings.region) if x != "NONE")
            fingerprint = local.fingerprint if local else digest(self._session.transport.origin)
            definitions = replies.definitions_of(await self._session.get("/operators"))
            held = await self._datasets(settings, fingerprint, refresh, progress)
        powers = local.price_powers if local else {}
        fields = {
            field.name: replace(field, price_power=powers[field.name]) if field.name in powers else field
            for dataset in held.values()
            for field in dataset.fields
        }
        signatures = {name: text for name, text in definitions.items() if name not in OPERATORS}
        self._catalogue = Catalogue(fields, frozenset(definitions), signatures)
        submitted = await self.submitted(settings.region, refresh=refresh, progress=progress)
        platform = Platform(
            name=local.name if local else "WorldQuant BRAIN",
            catalogue=self._catalogue,
            settings=settings,
            neutralizations=neutralizations,
            fingerprint=fingerprint,
            synthetic=bool(local and local.synthetic),
            back_adjusted=bool(local and local.back_adjusted),
            metered=True,
            library=tuple((entry.id, pnl) for entry, pnl in submitted),
            notes=tuple(
                f"BRAIN does not list {dataset.missing} fields of {name}, so the search cannot use them."
                for name, dataset in held.items()
                if dataset.missing > 0
            ),
            check_limits=await self._limits(settings),
        )
        return AccountCatalogue(platform, allowed)

    async def submitted(
        self, region: str, *, refresh: bool = False, progress: Progress = lambda _: None
    ) -> list[tuple[LedgerEntry, Pnl]]:
        """The region's active alphas with their PnL, oldest first. BRAIN compares an alpha with its region's alone."""
        listed = await self._listing({"stage": "OS", "settings.region": region})
        self.enter(listed[::-1])
        ids = {item["id"] for item in listed}
        found: list[tuple[LedgerEntry, Pnl]] = []
        for entry in (active := self._ledger.active(region)):
            if entry.id in ids:
                if refresh or not self._ledger.pnl(entry.id):
                    progress(f"PnL of submitted alpha {len(found) + 1} of {len(active)}")
                found.append((entry, await self.pnl(entry.id, refresh=refresh)))
        return found

    async def import_history(self, progress: Progress) -> int:
        """Enter the account's unsubmitted alphas in the ledger, wherever they were simulated. Gives their number."""
        listed = await self._listing({"stage": "IS"}, progress)
        self.enter(listed[::-1])
        return len(listed)

    async def count_selected(self, selection: str, settings: Settings) -> int:
        """How many submitted alphas a SuperAlpha's selection takes. It spends no quota."""
        names = ("instrumentType", "region", "delay", "selectionHandling", "selectionLimit")
        query = {name: value for name, value in values_of(settings).items() if name in names}
        with reading("the selection"):
            _, count = await self._session.pages("/simulations/super-selection", query | {"selection": selection}, 1, 1)
        return count

    def enter(self, alphas: Sequence[Json], source: str | None = None, key: str | None = None) -> None:
        """Put BRAIN's records of alphas into the ledger: under their own keys, or one under that of its request."""
        with reading("an alpha"):
            keys = (key or ledger_key(replies.alpha_of(data)) for data in alphas)
            entries = list(zip(keys, (self._entry(data, source) for data in alphas), strict=True))
        self._ledger.store(entries)

    def _entry(self, data: Json, source: str | None) -> LedgerEntry:
        """A record leaves the correlations pending, so a refusal that the checks have given since is kept."""
        entry = entry_of(data, self._catalogue, source)
        if not (known := self._ledger.entry(entry.id)) or entry.status != "UNSUBMITTED":
            return entry
        decided = {check.name for check in replies.checks_of(data) if check.result != "PENDING"}
        kept = [name for name in known.failed if name not in decided]
        barred = bars_power_pool(kept) or (known.power_pool_correlation or 0) > POWER_POOL_CORRELATION
        return entry._replace(failed=[*entry.failed, *kept], power_pool=entry.power_pool and not barred)

    async def fetch(self, alpha_id: str, tries: int = 1) -> httpx.Response:
        """The reply with an alpha's record. A new alpha can lag behind its simulation, and needs more `tries`."""
        for attempt in range(tries):
            await asyncio.sleep(self._session.transport.pace if attempt else 0)
            reply = await self._session.request("GET", alpha_path(alpha_id))
            if reply.status_code != 404:
                return reply
        self._ledger.forget(alpha_id)
        raise UnknownAlphaError(f"{self._session.transport.origin} has no alpha {alpha_id} in this account.")

    async def alpha(self, alpha_id: str) -> Json:
        """BRAIN's record of an alpha. Raises `UnknownAlphaError` if it has none."""
        data: Json = self._session.content(await self.fetch(alpha_id))
        return data

    async def edit(self, alpha_id: str, changes: Json) -> None:
        """Change an alpha's name, tags or descriptions, and the ledger with it."""
        await self._session.get(alpha_path(alpha_id), "PATCH", json=changes)
        if listed := {key: changes[key] for key in ("name", "tags") if key in changes}:
            self._ledger.update(alpha_id, **listed)

    async def pnl(self, alpha_id: str, *, refresh: bool = False) -> Pnl:
        """An alpha's daily PnL over the whole window, which is fetched once."""
        if refresh or not (pnl := self._ledger.pnl(alpha_id)):
            with reading(f"the PnL of {alpha_id}"):
                pnl = replies.pnl_of(await self.recordset(alpha_id, "pnl"))
            self._ledger.store_pnl(alpha_id, pnl)
        return pnl

    async def recordset(self, alpha_id: str, name: str) -> Json:
        """One of an alpha's tables, such as `pnl` or `yearly-stats`. Raises `PauseError` if it is not ready in time."""
        reply = await self._session.polled(f"{alpha_path(alpha_id)}/recordsets/{name}", RECORDSET_PACES)
        if reply is None:
            message = f"BRAIN has not yet prepared the {name} of {alpha_id}."
            raise PauseError(message, self._session.transport.patience())
        table: Json = self._session.content(reply)
        return table

    async def _limits(self, settings: Settings) -> dict[str, float]:
        """No request gives the limits, but every alpha shows them."""
        consultant = "CONSULTANT" in self._session.login.permissions
        limits = consultant_limits(settings.region, settings.delay) if consultant else {}
        query = {"settings.region": settings.region, "settings.delay": settings.delay, "type": "REGULAR"}
        with reading("the newest alpha"):
            newest, _ = await self._session.pages("/users/self/alphas", query | {"order": "-dateCreated"}, 1, 1)
            self.enter(newest)  # its dates tell the ledger whether BRAIN has moved the window
            return limits | (limits_in(replies.checks_of(newest[0])) if newest else {})

    async def _datasets(
        self, settings: Settings, fingerprint: str, refresh: bool, progress: Progress
    ) -> dict[str, _CachedDataset]:
        """Each dataset is cached as soon as it is whole, so an interrupted sync goes on where it stopped."""
        found = {}
        listed = await datasets.list_datasets(self._session, settings)
        for number, item in enumerate(listed, 1):
            file = f"fields-{digest(urlencode({**datasets.scope_of(settings), 'dataset.id': item.id}))[:16]}"
            version = f"{fingerprint} {item.field_count} {item.date_updated}"
            dataset = self._folder.read(file, _CachedDataset)
            if refresh or not dataset or dataset.version != version:
                progress(f"Fields of {item.id}, dataset {number} of {len(listed)}")
                items, missing = await datasets.list_fields(self._session, settings, {"dataset.id": item.id})
                if len(items) >= datasets.DEEPEST_FIELD:
                    missing = max(missing, (item.field_count or 0) - len(items))
                fields = [_field(each) for each in items if each.type in get_args(FieldKind)]
                dataset = _CachedDataset(version=version, fields=fields, missing=missing)
                self._folder.write(file, dataset)
            found[item.id] = dataset
        return found

    async def _listing(self, terms: Json, progress: Progress = lambda _: None) -> list[Json]:
        """Newest first. A listing ends at 1,000 alphas, so the next one begins a second after the last that it held."""
        found: dict[str, Json] = {}
        query = {**terms, "order": "-dateCreated"}
        with reading("the account's alphas"):
            while True:
                items, count = await self._session.pages("/users/self/alphas", query, 100, DEEPEST_ALPHA)
                known = len(found)
                found |= {item["id"]: item for item in items}
                if count <= len(items) or len(found) == known:
                    return list(found.values())
                progress(f"{len(found):,} alphas read")
                last = datetime.fromisoformat(items[-1]["dateCreated"])
                query["dateCreated<"] = (last + timedelta(seconds=1)).isoformat()


def _field(item: datasets.DataField) -> Field:
    coverage = 1.0 if item.coverage is None else item.coverage
    return Field(item.id.lower(), cast(FieldKind, item.type), item.dataset or "", item.description or "", coverage)
