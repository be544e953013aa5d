"""The account's datasets, fields and pyramids, with what a consultant chooses them by."""

from datetime import date
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, field_validator
from pydantic.alias_generators import to_camel

from sim_adapters.brain.replies import reading
from sim_adapters.brain.session import Session
from sim_adapters.brain.settings import Json
from sim_adapters.records import Settings

DEEPEST_FIELD = 10_000
"""BRAIN lists no more than this for one query."""


class _Listed(BaseModel, alias_generator=to_camel, validate_by_name=True):
    id: str
    description: str | None = None
    category: str | None = None
    coverage: float | None = None
    """The share of the universe's stocks that have it."""
    date_coverage: float | None = None
    user_count: int | None = None
    alpha_count: int | None = None
    pyramid_multiplier: float | None = None
    themes: list[str] = []

    @field_validator("category", "dataset", mode="before", check_fields=False)
    @classmethod
    def _by_id(cls, value: Any) -> Any:
        return value.get("id") if isinstance(value, dict) else value

    @field_validator("themes", mode="before")
    @classmethod
    def _by_name(cls, themes: Any) -> list[Any]:
        return [theme.get("name", "") if isinstance(theme, dict) else theme for theme in themes or ()]


class Dataset(_Listed):
    """A dataset in one region, universe and delay. A higher value score means that it is less used."""

    name: str | None = None
    field_count: int | None = None
    value_score: float | None = None
    date_updated: str | None = None


class DataField(_Listed):
    """A field in one region, universe and delay."""

    dataset: str | None = None
    type: str | None = None


class Pyramid(BaseModel):
    """A region, delay and category of data. BRAIN pays more for alphas in those that have few."""

    name: str
    region: str
    delay: int
    category: str
    multiplier: float
    alphas: int
    """The account's submissions to it this quarter."""


def scope_of(settings: Settings) -> Json:
    """The terms that every query about data must have."""
    return {
        "instrumentType": "EQUITY",
        "region": settings.region,
        "delay": settings.delay,
        "universe": settings.universe,
    }


async def list_datasets(session: Session, settings: Settings, search: str | None = None) -> list[Dataset]:
    """The datasets on offer under these settings. BRAIN's own search, which is fuzzy, narrows them."""
    query = {**scope_of(settings), **({"search": search} if search else {})}
    with reading("the datasets"):
        items, _ = await session.pages("/data-sets", query, 50, DEEPEST_FIELD)
        return [Dataset(**item) for item in items]


async def list_fields(session: Session, settings: Settings, terms: Json) -> tuple[list[DataField], int]:
    """The fields that match those terms of BRAIN's query, and how many more it has that it does not list."""
    query = {**scope_of(settings), **{name: value for name, value in terms.items() if value is not None}}
    with reading("the fields"):
        items, count = await session.pages("/data-fields", query, 50, DEEPEST_FIELD)
        found = {item["id"]: item for item in items}
        if len(items) >= DEEPEST_FIELD and "type" not in query:
            for kind in ("MATRIX", "VECTOR", "GROUP"):
                more, _ = await session.pages("/data-fields", {**query, "type": kind}, 50, DEEPEST_FIELD)
                found |= {item["id"]: item for item in more}
        return [DataField(**item) for item in found.values()], max(count - len(found), 0)


async def field_details(session: Session, name: str) -> tuple[DataField, set[tuple[str, int]]] | None:
    """A field, with each region and delay that has it. None if the account knows no such field."""
    reply = await session.request("GET", f"/data-fields/{quote(name, safe='')}")
    if reply.status_code == 404:
        return None
    with reading(f"the field {name}"):
        data = session.content(reply)
        return DataField(**data), {(place["region"], place["delay"]) for place in data.get("data") or ()}


async def list_pyramids(session: Session, today: date) -> list[Pyramid]:
    """Every pyramid, with the account's submissions to it since the quarter began."""
    path, first = "/users/self/activities/pyramid", date(today.year, (today.month - 1) // 3 * 3 + 1, 1)

    def name(row: Json) -> str:
        return f"{row['region']}/D{row['delay']}/{row['category']['id'].upper()}"

    with reading("the pyramids"):
        rows = (await session.get(f"{path}-multipliers"))["pyramids"]
        held = (await session.get(f"{path}-alphas?startDate={first}&endDate={today}"))["pyramids"]
        counts = {name(row): row["alphaCount"] for row in held}
        return [
            Pyramid(**row | {"name": name(row), "category": row["category"]["id"], "alphas": counts.get(name(row), 0)})
            for row in rows
        ]
