"""The server's settings, operators, data sets and fields, in the shapes of BRAIN's replies."""

import calendar
import itertools
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from agonalpha.brain_server.consultant import REGIONS, multiplier, pyramid_name
from agonalpha.unseen import open_window
from sim_adapters.base_model import digest
from sim_adapters.brain.account import ServedMarket
from sim_adapters.brain.replies import SuperAlpha
from sim_adapters.brain.settings import AllowedSettings, Json, duration, settings_from
from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr import OPERATORS, Category
from sim_adapters.market import Market, Periods
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha

REGION = "USA"
DELAYS = (1, 0)
LONGEST_EXPRESSION = 60_000
_REQUIRED = "This field is required."
_PERIOD = re.compile(r"P(?=\d)(?:(\d{1,2})Y)?(?:(\d{1,3})M)?(?:(\d{1,4})D)?")
_BY_SCOPE = ("dateCoverage", "coverage", "userCount", "alphaCount", "pyramidMultiplier", "themes")
_CATEGORIES = {
    Category.ELEMENT_WISE: "Arithmetic",
    Category.TIME_SERIES: "Time Series",
    Category.CROSS_SECTION: "Cross Sectional",
    Category.GROUP: "Group",
    Category.VECTOR: "Vector",
}


class ServedCatalogue:
    """Describes a local market as a BRAIN account's catalogue, and validates requests against it."""

    def __init__(
        self,
        platform: Platform,
        market: Market,
        periods: Periods,
        start: date | None,
        end: date | None,
        consultant: bool,
    ) -> None:
        fields = {name: replace(f, dataset=f.dataset or "other") for name, f in platform.catalogue.fields.items()}
        self.platform = replace(platform, catalogue=replace(platform.catalogue, fields=fields))
        self.consultant = consultant
        self.regions = REGIONS if consultant else (REGION,)
        self._parts = {"REGULAR": ("regular",), **({"SUPER": ("selection", "combo")} if consultant else {})}
        self._instance = secrets.token_hex(8)
        last, self.warning = open_window(market, start, end, "sim serve")
        self.start, self.end = start or periods.search.first, last or periods.search.last
        if not self.start < self.end or self.end < market.dates[0].item() or self.start > market.dates[-1].item():
            span = f"{market.dates[0]} to {market.dates[-1]}"
            raise UsageError(
                f"There is nothing to simulate from {self.start} to {self.end}. The market runs from {span}."
            )
        self.reads_holdout = bool(periods.holdout and self.end >= periods.holdout.first)
        self.fingerprint = digest(f"{platform.fingerprint} {self.start} {self.end}")
        tops = [f"TOP{size}" for size in (3000, 2000, 1000, 500, 200)] if "volume" in market.fields else []
        self.universes = list(dict.fromkeys([platform.settings.universe, *tops, "ALL"]))
        self.settings = self._settings()
        self.allowed = AllowedSettings(self.settings, (self.start, self.end))

    def options(self) -> Json:
        """The reply to `OPTIONS /simulations`."""
        kinds = {"type": _entry("choice", "Type", choices=_labelled(self._parts))}
        settings = {"settings": _entry("nested object", "Settings", children=self.settings)}
        regular = {"regular": _entry("string", "Regular", maxLength=LONGEST_EXPRESSION)}
        return {"actions": {"POST": kinds | settings | regular}}

    def faults(self, request: Any) -> dict[str, Any]:
        """What is wrong with a simulation request, nested like the request; empty if it is valid."""
        if not isinstance(request, dict):
            return {"detail": "Invalid data. Expected a dictionary."}
        kind, settings = request.get("type", "REGULAR"), request.get("settings")
        if not isinstance(kind, str) or kind not in self._parts:
            return {"type": [f'"{kind}" is not a valid choice.']}
        keys = ("type", "settings", *self._parts[kind])
        found: dict[str, Any] = {key: ["Unexpected property."] for key in {*request} - {*keys}}
        found |= {key: [_REQUIRED] for key in keys if key not in request}
        for part in self._parts[kind]:
            if not isinstance(text := request.get(part, "x"), str) or not text.strip():
                found[part] = ["This field may not be blank."]
            elif len(text) > LONGEST_EXPRESSION:
                found[part] = [f"Ensure this field has no more than {LONGEST_EXPRESSION} characters."]
        if isinstance(settings, dict):
            missing = {name: [_REQUIRED] for name, entry in self.settings.items() if entry["required"]}
            wrong = missing | {name: self._fault(name, value) for name, value in settings.items()}
            if settings.get("maxTrade") == settings.get("maxPosition") == "ON":
                wrong["maxPosition"] = ["Max position and max trade cannot both be on."]
            if wrong := {name: fault for name, fault in wrong.items() if fault}:
                found["settings"] = wrong
        elif "settings" in request:
            found["settings"] = ["Invalid data. Expected a dictionary."]
        return found

    def alpha_of(self, request: Json) -> Alpha:
        """The alpha that a valid request asks for, on the server's dates."""
        settings = settings_from(request["settings"]).model_copy(
            update={"start_date": self.start, "end_date": self.end}
        )
        if request["type"] == "SUPER":
            return SuperAlpha(expression=request["combo"], selection=request["selection"], settings=settings)
        return Alpha(expression=request["regular"], settings=settings)

    def test_start(self, request: Json) -> date | None:
        """The first day of a request's test period, if it has one that leaves days before it."""
        months, days = duration(request["settings"].get("testPeriod", "P0D"))
        year, month = divmod(12 * self.end.year + self.end.month - 1 - months, 12)
        first = date(year, month + 1, min(self.end.day, calendar.monthrange(year, month + 1)[1])) - timedelta(days)
        return first if self.start + timedelta(7) < first < self.end - timedelta(7) else None

    def operators(self) -> list[Json]:
        """The reply to `/operators`."""
        return [
            {
                "name": name,
                "category": _CATEGORIES[operator.category],
                "scope": ["REGULAR"],
                "definition": operator.signature,
                "description": operator.meaning,
                "documentation": f"/operators/{name}",
                "level": "ALL" if operator.level == "base" else None,
            }
            for name, operator in OPERATORS.items()
            if name in self.platform.catalogue.operators
        ]

    def fields(self, scope: Json, submitted: Sequence[Sequence[str]]) -> list[Json]:
        """The items of `/data-fields` for a region, delay and universe, given the fields of each submitted alpha."""
        uses = Counter(name for names in submitted for name in names)
        listings = {name: self._listing(name, scope) for name in self._datasets()}
        return [
            {"id": field.name, "description": field.description, "dataset": _named(field.dataset)}
            | {"type": field.kind, "coverage": field.coverage, "dateCreated": str(self.end)}
            | listings[field.dataset]
            | _counts(uses[field.name])
            for field in self.platform.catalogue.fields.values()
        ]

    def field_detail(self, name: str, submitted: Sequence[Sequence[str]]) -> Json | None:
        """The reply to `/data-fields/{id}`, with a row for each region, delay and universe."""
        item = next((item for item in self.fields({}, submitted) if item["id"] == name), None)
        if item is None:
            return None
        figures = {key: item[key] for key in _BY_SCOPE if key in item}
        scopes = itertools.product(self.regions, DELAYS, self.universes)
        rows = [dict(zip(("region", "delay", "universe"), scope, strict=True)) | figures for scope in scopes]
        described = {key: item[key] for key in ("id", "dataset", "category", "subcategory", "description", "type")}
        return described | {"visualizable": False, "data": rows}

    def datasets(self, scope: Json, submitted: Sequence[Sequence[str]]) -> list[Json]:
        """The items of `/data-sets`, likewise. The value score falls as alphas use a dataset."""
        items: list[Json] = []
        for name, fields in self._datasets().items():
            uses = sum(any(field.name in names for field in fields) for names in submitted)
            coverage = round(sum(field.coverage for field in fields) / len(fields), 4)
            items.append(
                _named(name)
                | {"description": f"Fields of the market {self.platform.name}.", "fieldCount": len(fields)}
                | {"valueScore": max(5.0 - uses, 1.0), "coverage": coverage, "dateUpdated": str(self.end)}
                | {"researchPapers": [], **self._listing(name, scope), **_counts(uses)}
            )
        return items

    def pyramids(self, held: Sequence[str] | None = None) -> Json:
        """Every pyramid with its multiplier or, given the pyramids of the account's alphas, with how many it has."""
        rows = []
        for region, delay, name in itertools.product(self.regions, DELAYS, self._datasets()):
            figure: Json = {"multiplier": multiplier(name, self.platform.catalogue)}
            if held is not None:
                figure = {"alphaCount": held.count(pyramid_name(region, delay, name))}
            rows.append({"category": _named(name), "region": region, "delay": delay, **figure})
        return {"pyramids": rows}

    def local(self) -> ServedMarket:
        """The reply to `/local`."""
        platform = self.platform
        return ServedMarket(
            name=platform.name,
            fingerprint=self.fingerprint,
            synthetic=platform.synthetic,
            back_adjusted=platform.back_adjusted,
            start_date=self.start,
            end_date=self.end,
            instance=self._instance,
            price_powers={name: field.price_power for name, field in platform.catalogue.fields.items()},
        )

    def _datasets(self) -> dict[str, list[Field]]:
        found: dict[str, list[Field]] = {}
        for field in self.platform.catalogue.fields.values():
            found.setdefault(field.dataset, []).append(field)
        return found

    def _listing(self, dataset: str, scope: Json) -> dict[str, Any]:
        listing = {"category": _named(dataset), "subcategory": _named(dataset), **scope, "dateCoverage": 1.0}
        paid = {"pyramidMultiplier": multiplier(dataset, self.platform.catalogue)} if self.consultant else {}
        return listing | paid | {"themes": []}

    def _fault(self, name: str, value: Any) -> list[str]:
        entry = self.settings.get(name)
        if entry is None:
            return ["Unexpected property."]
        if entry["type"] == "choice":
            valid = not isinstance(value, bool) and value in self.allowed.choices(name, REGION)
            return [] if valid else [f'"{value}" is not a valid choice.']
        if entry["type"] == "boolean":
            return [] if isinstance(value, bool) else ["Must be a valid boolean."]
        if entry["type"] == "string":
            return [] if isinstance(value, str) and _PERIOD.fullmatch(value) else ["Duration has wrong format."]
        if type(value) not in (int, float) or (entry["type"] == "integer" and value % 1):
            return [f"A valid {'integer' if entry['type'] == 'integer' else 'number'} is required."]
        least, most = entry["minValue"], entry["maxValue"]
        return [] if least <= value <= most else [f"Ensure this value is between {least} and {most}."]

    def _settings(self) -> dict[str, Any]:
        def regional(values: Any) -> Json:
            return {"instrumentType": {"EQUITY": {"region": dict.fromkeys(self.regions, _labelled(values))}}}

        switch, neutralizations = _labelled(["ON", "OFF"]), ["NONE", *self.platform.neutralizations]
        bounded = switch if self.consultant else _labelled(["OFF"])
        handlings = _labelled(["POSITIVE", "NON_ZERO", "NON_NAN"])
        of_super_alphas = {
            "selectionHandling": _entry("choice", "Selection handling", required=False, choices=handlings),
            "selectionLimit": _entry("integer", "Selection limit", required=False, minValue=10, maxValue=1000),
            "componentActivation": _entry("choice", "Component activation", required=False, choices=_labelled(["IS"])),
        }
        return (of_super_alphas if self.consultant else {}) | {
            "instrumentType": _entry("choice", "Instrument type", choices=_labelled(["EQUITY"])),
            "region": _entry("choice", "Region", choices={"instrumentType": {"EQUITY": _labelled(self.regions)}}),
            "universe": _entry("choice", "Universe", choices=regional(self.universes)),
            "delay": _entry("choice", "Delay", choices=regional(DELAYS)),
            "decay": _entry("integer", "Decay", minValue=0, maxValue=512),
            "neutralization": _entry("choice", "Neutralization", choices=regional(neutralizations)),
            "truncation": _entry("float", "Truncation", minValue=0, maxValue=1),
            "lookback": _entry("integer", "Lookback", required=False, minValue=0, maxValue=1024),
            "pasteurization": _entry("choice", "Pasteurization", choices=switch),
            "unitHandling": _entry("choice", "Unit handling", choices=_labelled(["VERIFY"])),
            "nanHandling": _entry("choice", "Nan handling", choices=switch),
            "maxTrade": _entry("choice", "Max trade", required=False, choices=bounded),
            "maxPosition": _entry("choice", "Max position", required=False, choices=bounded),
            "language": _entry("choice", "Language", choices=_labelled(["FASTEXPR"])),
            "visualization": _entry("boolean", "Visualization"),
            "testPeriod": _entry("string", "Test period", required=False, minValue="P0Y0M0D", maxValue="P6Y0M0D"),
        }


def _entry(kind: str, label: str, required: bool = True, **more: Any) -> dict[str, Any]:
    return {"type": kind, "required": required, "readOnly": False, "label": label, **more}


def _labelled(values: Any) -> list[Json]:
    return [{"value": value, "label": str(value)} for value in values]


def _named(name: str) -> dict[str, Any]:
    return {"id": name, "name": name}


def _counts(alphas: int) -> dict[str, int]:
    return {"userCount": min(alphas, 1), "alphaCount": alphas}
