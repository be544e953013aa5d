"""An alpha's settings as BRAIN spells them, and the values that an account allows for each."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from pydantic import ValidationError

from sim_adapters.errors import UsageError
from sim_adapters.fastexpr.problems import suggest
from sim_adapters.records import Settings

Json = Mapping[str, Any]

TEST_MONTHS = 24
"""The default test period. On a window of under five years it is two fifths of the window."""
NEEDS_MAX_TRADE = ("ASI", "HKG", "JPN", "KOR", "TWN")
"""Regions where an alpha without `maxTrade` must pass a further check of its investability."""
SUPER_DEFAULTS = {"selectionHandling": "POSITIVE", "selectionLimit": 10, "componentActivation": "IS"}

_OWN = ("region", "universe", "delay", "decay", "neutralization", "truncation", "pasteurization", "nanHandling")
_REQUIRED = {"instrumentType": "EQUITY", "unitHandling": "VERIFY", "language": "FASTEXPR", "visualization": False}
_IMPLIED = _REQUIRED | {"maxTrade": "OFF", "maxPosition": "OFF"}
_DURATION = re.compile(r"P?(?:(\d{1,2})Y)?(?:(\d{1,3})M)?(?:(\d{1,4})D)?")
_SWITCH = {"ON": True, "TRUE": True, "OFF": False, "FALSE": False}


def values_of(settings: Settings) -> dict[str, Any]:
    """The `settings` of a simulation request."""
    dumped = settings.model_dump()
    own = {name: dumped[name] for name in (*_OWN, "testPeriod") if name in dumped}
    return own | _REQUIRED | dict(settings.extras)


def settings_from(values: Json) -> Settings:
    """The settings of a request or a reply, without dates. Those that mean the same come out equal."""
    known = (*_OWN, "testPeriod", "startDate", "endDate")
    extras = ((name, value) for name, value in values.items() if name not in known and value != _IMPLIED.get(name))
    return Settings(
        **{name: values[name] for name in _OWN if name in values},
        test_period=period_of(values.get("testPeriod")),
        extras=tuple(sorted(pair for pair in extras if isinstance(pair[1], str | int | float))),
    )


def duration(text: str) -> tuple[int, int]:
    """The months and days of an ISO duration such as P1Y6M. Raises `ValueError` for any other text."""
    match = _DURATION.fullmatch(text.strip().upper())
    if not match or not any(match.groups()):
        raise ValueError(f"{text} is no period. Write one such as P2Y or P1Y6M, or none")
    years, months, days = (int(part or 0) for part in match.groups())
    return 12 * years + months, days


def period_of(value: object) -> str | None:
    """A test period in its one spelling, or None if the value asks for none."""
    if not value or str(value).strip().lower() in ("none", "off", "false", "0"):
        return None
    months, days = duration(str(value))
    parts = zip((months // 12, months % 12, days), "YMD", strict=True)
    return "P" + "".join(f"{count}{unit}" for count, unit in parts if count) if months or days else None


class AllowedSettings:
    """What `OPTIONS /simulations` says of each setting. `window` is the simulated period, where that is known."""

    def __init__(self, entries: Json, window: tuple[date, date] | None = None) -> None:
        self.entries = entries
        self._window, self._names = window, {name.lower(): name for name in entries}

    def choices(self, name: str, region: str = "") -> list[Any]:
        """The values that a setting may take for equities in a region."""
        choices = self.entries[name]["choices"]
        while isinstance(choices, Mapping):
            ((key, branches),) = choices.items()
            choices = branches.get(region if key == "region" else "EQUITY", [])
        return [choice["value"] for choice in choices]

    def find(self, name: str) -> str | None:
        """BRAIN's spelling of a setting, given in any letter case and with or without underscores, if it has it."""
        return self._names.get(re.sub(r"[_ -]", "", name).lower())

    def spelled(self, name: str) -> str:
        """`find`, raising `UsageError` for a setting that the account lacks."""
        if not (found := self.find(name)):
            raise UsageError(f"This account has no setting {name}.{suggest(name, set(self.entries))}")
        return found

    def resolve(self, given: Json) -> Settings:
        """Whole settings from some, with the region's defaults for the rest. Raises `UsageError` if one is refused."""
        asked = {self.spelled(name): value for name, value in given.items() if value is not None}
        region = self._typed("region", asked.get("region") or self.choices("region")[0], "")
        values = self._defaults(region) | {name: self._typed(name, value, region) for name, value in asked.items()}
        if values.get("maxPosition") == "ON" and "maxTrade" not in asked:
            values.pop("maxTrade", None)
        try:
            settings = settings_from(values)
        except ValidationError as error:
            raise UsageError(
                f"The setting {error.errors()[0]['loc'][0]} is wrong: {error.errors()[0]['msg']}."
            ) from None
        if fault := self.fault(settings):
            raise UsageError(fault)
        first, last = self._window or (None, None)
        return settings.model_copy(update={"start_date": first, "end_date": last})

    def fault(self, settings: Settings) -> str | None:
        """Why the account cannot simulate with these settings, if it cannot."""
        first, last = self._window or (None, None)
        if settings.start_date not in (None, first) or settings.end_date not in (None, last):
            return "BRAIN fixes the dates of a simulation. Leave them out."
        values = values_of(settings)
        if values.get("maxTrade") == values.get("maxPosition") == "ON":
            return "maxTrade and maxPosition cannot both be ON."
        for name, value in values.items():
            entry = self.entries.get(name, {})
            if "choices" in entry and value not in self.choices(name, settings.region):
                return self._lacks(name, value, settings.region)
            if name == "testPeriod":
                longest = duration(entry.get("maxValue", "P6Y"))[0]
                if duration(value) > (min(longest, self._months() - 2), 0):
                    return f"The test period {value} leaves too little to search on. Choose a shorter one."
            elif not entry.get("minValue", value) <= value <= entry.get("maxValue", value):
                return f"The {name} must lie between {entry.get('minValue')} and {entry.get('maxValue')}."
        return None

    def _defaults(self, region: str) -> dict[str, Any]:
        neutralizations = [name for name in self.choices("neutralization", region) if name != "NONE"] or ["NONE"]
        delays = self.choices("delay", region)
        values = {
            "region": region,
            "universe": self.choices("universe", region)[0],
            "delay": 1 if 1 in delays else delays[0],
            "neutralization": "MARKET" if "MARKET" in neutralizations else neutralizations[0],
        }
        if "testPeriod" in self.entries:
            values["testPeriod"] = f"P{min(TEST_MONTHS, round(0.4 * self._months()))}M"
        if "maxTrade" in self.entries and region in NEEDS_MAX_TRADE and "ON" in self.choices("maxTrade", region):
            values["maxTrade"] = "ON"
        return values

    def _months(self) -> float:
        return (self._window[1] - self._window[0]).days / 30.44 if self._window else 120

    def _typed(self, name: str, value: Any, region: str) -> Any:
        """A value from a flag or from YAML, which reads ON as true, in the type that the setting has."""
        entry, text = self.entries[name], str(value).strip().upper()
        if "choices" in entry:
            choices = {str(choice).upper(): choice for choice in self.choices(name, region)}
            if (text := {"TRUE": "ON", "FALSE": "OFF"}.get(text, text)) not in choices:
                raise UsageError(self._lacks(name, value, region))
            return choices[text]
        try:
            if name == "testPeriod":
                return period_of(value)
            readers: Json = {"integer": int, "float": float, "boolean": _SWITCH.__getitem__}
            return readers[entry["type"]](text) if entry.get("type") in readers else value
        except (KeyError, ValueError):
            wanted = "a period such as P2Y or P1Y6M, or none" if name == "testPeriod" else f"a valid {entry['type']}"
            raise UsageError(f"The setting {name} is {value}, and should be {wanted}.") from None

    def _lacks(self, name: str, value: Any, region: str) -> str:
        where = f" in {region}" if name != "region" else ""
        return (
            f"This account has no {name} {value}{where}. Choose from {', '.join(map(str, self.choices(name, region)))}."
        )
