"""BRAIN's listings: filters such as `is.sharpe>=1.25`, `order`, and pages."""

import operator
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

from agonalpha.brain_server.alphas import HttpRefusal
from sim_adapters.brain.settings import Json
from sim_adapters.brain.slots import EASTERN

_TERM = re.compile(r"([\w.]+)(>=|<=|!=|>|<|=|~)(.*)", re.DOTALL)
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_NO_FILTERS = ("limit", "offset", "order", "instrumentType")
_Page = tuple[dict[str, Any], int, int]
_ALIASES = {"tag": "tags"}


def page(items: Sequence[Json], query: str, largest: int, deepest: int, too_deep: str) -> _Page:
    """Filter, sort and page the items by a query string. Gives the page, and the limit and offset that were used."""
    try:
        terms = [_TERM.fullmatch(unquote_plus(term)).groups() for term in query.split("&") if term]  # type: ignore[union-attr]
        given = {key: value for key, _, value in terms}
        limit, offset = int(given.get("limit", 10)), int(given.get("offset", 0))
        if limit > largest:
            raise HttpRefusal(400, ["Invalid query: pagination limit too high"])
        if offset + limit > deepest:
            raise HttpRefusal(400, [too_deep])
        if limit < 1 or offset < 0:
            raise ValueError(limit, offset)
        filters = [term for term in terms if term[0] not in _NO_FILTERS]
        found = [item for item in items if all(_holds(item, *term) for term in filters)]
        if order := given.get("order"):
            key = partial(_value, path=order.lstrip("-"))
            ranked = sorted((item for item in found if key(item) is not None), key=key)
            found = ranked[:: -1 if order.startswith("-") else 1] + [item for item in found if key(item) is None]
    except (ValueError, TypeError, AttributeError):
        raise HttpRefusal(400, ["Invalid query"]) from None
    return {"count": min(len(found), 10_000), "results": found[offset : offset + limit]}, limit, offset


def _value(item: Any, path: str) -> Any:
    for key in _ALIASES.get(path, path).split("."):
        item = item.get(key) if isinstance(item, dict) else None
    if isinstance(item, dict):
        return item.get("id")
    return _moment(item) if item and path.startswith("date") and path != "dateCoverage" else item


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=EASTERN)


def _holds(item: Json, key: str, sign: str, text: str) -> bool:
    if key == "search":
        return text.lower() in f"{item['id']} {item.get('description')}".lower()
    if key == "theme":
        return text == "false"
    value = _value(item, key)
    if sign in _ORDERINGS:
        return value is not None and _ORDERINGS[sign](value, _like(value, text))
    if sign == "~":
        return value is not None and text.lower() in str(value).lower()
    values = value if isinstance(value, list) else [value]
    return any(each == _like(each, option) for each in values for option in text.split("\x1f")) == (sign == "=")


def _like(value: Any, text: str) -> Any:
    """The text as a value of the same type."""
    if isinstance(value, bool):
        return text.lower() == "true"
    if isinstance(value, datetime):
        return _moment(text)
    return float(text) if isinstance(value, int | float) else text
