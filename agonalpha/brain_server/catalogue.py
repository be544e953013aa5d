"""The server's settings, operators, data sets and fields, in the shapes of BRAIN's replies."""

import re
from datetime import date, timedelta
from typing import Any

from agonalpha.unseen import open_window
from sim_adapters.base_model import digest
from sim_adapters.brain.account import ServedMarket
from sim_adapters.brain.replies import Json, choices_of
from sim_adapters.catalogue import Field
from sim_adapters.errors import UsageError
from sim_adapters.fastexpr import OPERATORS, Category
from sim_adapters.market import Market, Periods
from sim_adapters.protocol import Platform
from sim_adapters.records import Alpha, Settings

REGION = "USA"
DELAYS = (1, 0)
LONGEST_EXPRESSION = 60_000
_REQUIRED = "This field is required."
_PERIOD = re.compile(r"P(?:(\d{1,2})Y)?(?:(\d{1,3})M)?(?:(\d{1,4})D)?")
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
        self, platform: Platform, market: Market, periods: Periods, start: date | None, end: date | None
    ) -> None:
        self.platform = platform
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

    def options(self) -> Json:
        """The reply to `OPTIONS /simulations`."""
        kinds = {"type": _entry("choice", "Type", choices=_labelled(["REGULAR"]))}
        settings = {"settings": _entry("nested object", "Settings", children=self.settings)}
        regular = {"regular": _entry("string", "Regular", maxLength=LONGEST_EXPRESSION)}
        return {"actions": {"POST": kinds | settings | regular}}

    def faults(self, request: Any) -> dict[str, Any]:
        """What is wrong with a simulation request, nested like the request; empty if it is valid."""
        if not isinstance(request, dict):
            return {"detail": "Invalid data. Expected a dictionary."}
        found: dict[str, Any] = {key: ["Unexpected property."] for key in {*request} - {"type", "settings", "regular"}}
        found |= {key: [_REQUIRED] for key in ("type", "settings", "regular") if key not in request}
        if request.get("type", "REGULAR") != "REGULAR":
            found["type"] = [f'"{request["type"]}" is not a valid choice.']
        text, settings = request.get("regular", "x"), request.get("settings")
        if not isinstance(text, str) or not text.strip():
            found["regular"] = ["This field may not be blank."]
        elif len(text) > LONGEST_EXPRESSION:
            found["regular"] = [f"Ensure this field has no more than {LONGEST_EXPRESSION} characters."]
        if isinstance(settings, dict):
            missing = {name: [_REQUIRED] for name, entry in self.settings.items() if entry["required"]}
            wrong = missing | {name: self._fault(name, value) for name, value in settings.items()}
            if wrong := {name: fault for name, fault in wrong.items() if fault}:
                found["settings"] = wrong
        elif "settings" in request:
            found["settings"] = ["Invalid data. Expected a dictionary."]
        return found

    def alpha_of(self, request: Json) -> Alpha:
        """The alpha that a valid request asks for, on the server's dates."""
        settings = Settings(**{**request["settings"], "startDate": self.start, "endDate": self.end})
        return Alpha(expression=request["regular"], settings=settings)

    def train_and_test(self, request: Json) -> dict[str, Alpha]:
        """The two parts into which a test period splits the window, if it leaves something to train on."""
        period = _PERIOD.fullmatch(request["settings"].get("testPeriod", "P"))
        assert period
        years, months, days = (int(part or 0) for part in period.groups())
        edge = self.end - timedelta(round(365.25 * (years + months / 12)) + days)
        if not self.start < edge < self.end:
            return {}
        alpha = self.alpha_of(request)
        parts = {"train": {"end_date": edge}, "test": {"start_date": edge + timedelta(1)}}
        return {
            name: Alpha(expression=alpha.expression, settings=alpha.settings.model_copy(update=dates))
            for name, dates in parts.items()
        }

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

    def fields(self, scope: Json) -> list[Json]:
        """The items of `/data-fields` for a region, delay and universe."""
        return [
            {"id": field.name, "description": field.description, "dataset": _named(_dataset(field))}
            | {"type": field.kind, "coverage": field.coverage, "dateCreated": str(self.end)}
            | _listing(_dataset(field), scope)
            for field in self.platform.catalogue.fields.values()
        ]

    def datasets(self, scope: Json) -> list[Json]:
        """The items of `/data-sets` for a region, delay and universe."""
        coverages: dict[str, list[float]] = {}
        for field in self.platform.catalogue.fields.values():
            coverages.setdefault(_dataset(field), []).append(field.coverage)
        return [
            _named(name)
            | {"description": f"Fields of the market {self.platform.name}.", "fieldCount": len(each), "valueScore": 1.0}
            | {"coverage": round(sum(each) / len(each), 4), "dateUpdated": str(self.end), "researchPapers": []}
            | _listing(name, scope)
            for name, each in coverages.items()
        ]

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
            price_powers={name: field.price_power for name, field in platform.catalogue.fields.items()},
        )

    def _fault(self, name: str, value: Any) -> list[str]:
        entry = self.settings.get(name)
        if entry is None:
            return ["Unexpected property."]
        if entry["type"] == "choice":
            valid = not isinstance(value, bool) and value in choices_of(self.settings, name, REGION)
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
            return {"instrumentType": {"EQUITY": {"region": {REGION: _labelled(values)}}}}

        switch, neutralizations = _labelled(["ON", "OFF"]), ["NONE", *self.platform.neutralizations]
        return {
            "instrumentType": _entry("choice", "Instrument type", choices=_labelled(["EQUITY"])),
            "region": _entry("choice", "Region", choices={"instrumentType": {"EQUITY": _labelled([REGION])}}),
            "universe": _entry("choice", "Universe", choices=regional(self.universes)),
            "delay": _entry("choice", "Delay", choices=regional(DELAYS)),
            "decay": _entry("integer", "Decay", minValue=0, maxValue=512),
            "neutralization": _entry("choice", "Neutralization", choices=regional(neutralizations)),
            "truncation": _entry("float", "Truncation", minValue=0, maxValue=1),
            "lookback": _entry("integer", "Lookback", required=False, minValue=0, maxValue=1024),
            "pasteurization": _entry("choice", "Pasteurization", choices=switch),
            "unitHandling": _entry("choice", "Unit handling", choices=_labelled(["VERIFY"])),
            "nanHandling": _entry("choice", "Nan handling", choices=switch),
            "maxTrade": _entry("choice", "Max trade", required=False, choices=_labelled(["OFF"])),
            "maxPosition": _entry("choice", "Max position", required=False, choices=_labelled(["OFF"])),
            "language": _entry("choice", "Language", choices=_labelled(["FASTEXPR"])),
            "visualization": _entry("boolean", "Visualization"),
            "testPeriod": _entry("string", "Test period", required=False, minValue="P0Y0M0D", maxValue="P6Y0M0D"),
        }


def _entry(kind: str, label: str, required: bool = True, **more: Any) -> dict[str, Any]:
    return {"type": kind, "required": required, "readOnly": False, "label": label, **more}


def _labelled(values: Any) -> list[Json]:
    return [{"value": value, "label": str(value)} for value in values]


def _dataset(field: Field) -> str:
    return field.dataset or "other"


def _named(name: str) -> dict[str, Any]:
    return {"id": name, "name": name}


def _listing(dataset: str, scope: Json) -> dict[str, Any]:
    counts = {"dateCoverage": 1.0, "userCount": 0, "alphaCount": 0, "themes": []}
    return {"category": _named(dataset), "subcategory": _named(dataset), **scope, **counts}
