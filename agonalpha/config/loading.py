"""From a YAML file, a mapping or a stored run to a `Config`, with every problem named at once."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

import yaml
from dotenv import load_dotenv
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agonalpha.config.model import Config
from agonalpha.store.folder import DATABASE, DEFAULT_RUN
from sim_adapters.errors import UsageError

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None
Model = TypeVar("Model", bound=BaseModel)

LARGEST_FILE = 1_000_000
_OTHER_FLAGS = "To search a market, use --market, and to resume a run, --run."
_CHOICES = ("kind", "preset", "rules", "policy", "rank", "score_by", "combine", "dialect", "thinking")
_PATHS = ("run", "from_run", "market", "prompt", "readings")
_DATES = ("holdout_start", "start", "end")
_LISTS = ("directions", "seeds", "known")
_YAML_FIXES = {
    "escape": " Write a Windows path without double quotes, or with forward slashes.",
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Remove the lines of backticks.",
    "mapping values": " Check the indentation and the space after each colon, and quote a value that holds one.",
}
_PLAINER = {
    "model_type": "expected keys and values",
    "tuple_type": "expected a list, such as [a, b]",
    "date_from_datetime_parsing": "expected a date with the year first, such as 2023-01-31",
}
_SECRET = re.compile(r"(^|_)(api_?key|key|password|passwd|secret|token|credentials?)$", re.IGNORECASE)


class ConfigError(UsageError):
    """All that is wrong with a configuration, so that the user can mend it at once."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n  ".join(["The configuration cannot be used:", *problems]))
        self.problems = problems

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfigError, (self.problems,)


@dataclass
class PartialConfig:
    """A configuration without the parts that have problems."""

    config: Config
    problems: list[str]
    faulty: set[str]
    """The top-level keys that were left at their defaults."""


def load_config(source: ConfigSource = None, flags: Mapping[str, Any] | None = None) -> Config:
    """The configuration for a start or a resume. `flags` has dotted keys, and those that are not None override.

    Without a source, an existing run goes on with the configuration that it stored. A run that starts from another
    takes that one's simulator, unless a market or a kind is given.
    """
    partial = read_config(source, flags)
    if partial.problems:
        raise ConfigError(partial.problems)
    return partial.config


def read_config(source: ConfigSource = None, flags: Mapping[str, Any] | None = None) -> PartialConfig:
    """As `load_config`, but problems are returned. Raises `UsageError` only if a file cannot be read at all."""
    given: Mapping[str, Any] = {}
    folder = Path()
    if isinstance(source, Config):
        given = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        given = source
    elif source is not None:
        given, folder = read_yaml(Path(source)), Path(source).parent
    load_secrets(folder)
    first = _validate(given, flags or {}, folder)
    stored = "run" not in first.faulty and _stored_config(first.config.run)
    origin = stored and stored.get("from_run") and stored
    if not stored and first.config.from_run:
        origin = _stored_config(first.config.from_run)
    if origin and not {"market", "kind"} & first.config.simulator.model_fields_set and "simulator" not in first.faulty:
        given = {**given, "simulator": {**origin["simulator"], **(given.get("simulator") or {})}}
        first = _validate(given, flags or {}, folder)
    if not stored:
        return first
    kept = stored if source is None else {**given, "budget": given.get("budget") or stored["budget"]}
    return _validate(kept, {**(flags or {}), "run": first.config.run}, folder)


def load_file(path: Path, model: type[Model], what: str, defaults: Mapping[str, Any] | None = None) -> Model:
    """Read another kind of YAML file, as a configuration is read. `what` is its name in messages."""
    return validate_keys({**(defaults or {}), **read_yaml(path, what, "")}, model, f"{what} {path}", path.parent)


def validate_keys(given: Mapping[str, Any], model: type[Model], what: str, folder: Path) -> Model:
    """The model of those keys, with paths found from `folder`. Raises `UsageError`, which names every problem."""
    try:
        return model.model_validate(_without_blanks(given), context=folder)
    except ValidationError as error:
        faults = [fault for fault in error.errors() if fault["type"] != "too_short" or not fault["input"]]
        problems = (_problem(fault, model) for fault in faults)
        raise UsageError("\n  ".join([f"The {what} cannot be used:", *problems])) from None


def _without_blanks(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {key: _without_blanks(value) for key, value in given.items() if value is not None}
    return [_without_blanks(item) for item in given] if isinstance(given, list) else given


def _stored_config(run: Path) -> Mapping[str, Any] | None:
    """The reader is slow to import, and is spared where there is no run."""
    if not (run / DATABASE).exists():
        return None
    from agonalpha.store.reader import stored_meta

    return stored_meta(run).get("config")


def load_secrets(folder: Path) -> None:
    """Add to the environment what `.env` holds, in that folder and in the working directory."""
    for file in (folder / ".env", Path(".env")):
        try:
            load_dotenv(file, encoding="utf-8-sig", interpolate=False)
        except ValueError:
            raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


class _Loader(yaml.SafeLoader):
    """Takes keys in any letter case, and refuses what YAML would silently misread."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                key.value = key.value.strip().lower()
                if not key.tag.endswith("merge"):
                    key.tag = "tag:yaml.org,2002:str"  # 000001 and NO can be symbols
                if key.value in seen:
                    _refuse(key, f"the key {key.value} is given twice")
                seen.add(key.value)
                if isinstance(value, yaml.ScalarNode):
                    _mend(key.value, value)
        return super().construct_mapping(node, deep)


def _mend(key: str, value: yaml.ScalarNode) -> None:
    """Make a key's value mean what a person who typed it so would mean."""
    if key in _CHOICES:
        value.value = value.value.lower()
    if key in _PATHS and value.style == '"' and re.search(r"[\x00-\x1f\x85\xa0\u2028\u2029]", value.value):
        _refuse(value, "a backslash in double quotes begins an escape")
    if key in _DATES and (day := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", value.value)):
        value.value = f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}"
    if value.tag.endswith(("int", "float")) and re.search(r":|^0\d", value.value):
        value.tag = "tag:yaml.org,2002:str"  # 1:30 would be 90, and 010 would be 8
    elif re.fullmatch(r"\d+(\.\d*)?[eE][-+]?\d+", value.value) and not value.style:
        value.tag = "tag:yaml.org,2002:float"


def _refuse(node: yaml.Node, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def read_yaml(path: Path, kind: str = "configuration", hint: str = _OTHER_FLAGS) -> Mapping[str, Any]:
    """The keys of a YAML file, in lower case. Messages call it a `kind`, and give the `hint` if it is none."""
    try:
        if path.is_dir() or path.stat().st_size > LARGEST_FILE:
            what = "a folder" if path.is_dir() else "over 1 MB"
            raise UsageError(f"{path} is {what}, so it is not a {kind}. {hint}".strip())
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # Only the place: the line itself might hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = next((fix for sign, fix in _YAML_FIXES.items() if sign in str(error.problem)), "")
        raise UsageError(f"{path}{line} is not valid YAML: {error.problem}.{fix}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} holds a value that cannot be read: {error}.") from None
    if not isinstance(content, Mapping | None):
        raise UsageError(f"{path} must hold keys and values, such as `seed: 1`. {hint}".strip())
    return content or {}


def _validate(given: Mapping[str, Any], flags: Mapping[str, Any], folder: Path) -> PartialConfig:
    """Validate the keys, and again without those that have a problem, since one problem can hide another."""
    merged: dict[str, Any] = {
        key: [value] if key in _LISTS and isinstance(value, str) else value for key, value in given.items()
    }
    merged = {key: value for key, value in merged.items() if value is not None}
    for dotted, value in flags.items():
        name, _, key = dotted.partition(".")
        if value is not None and (not key or isinstance(merged.get(name, {}), Mapping)):
            merged[name] = {**merged.get(name, {}), key: value} if key else value
    problems: list[str] = []
    faulty: set[str] = set()
    while True:
        try:
            return PartialConfig(Config.model_validate({"run": DEFAULT_RUN} | merged, context=folder), problems, faulty)
        except ValidationError as error:
            faults, present = error.errors(), set(merged)
            if not present:
                raise
        for fault in faults:
            top, *below = fault["loc"] or [fault.get("ctx", {}).get("key")]
            section: Any = merged.get(str(top))
            blank = fault["input"] is None and fault["type"] != "extra_forbidden"
            alone = (blank or fault["type"] == "extra_forbidden") and len(below) == 1 and isinstance(section, Mapping)
            if not (alone and blank):
                problems.append(_problem(fault))
            if alone and below[0] in section:
                merged[str(top)] = {key: value for key, value in section.items() if key != below[0]}
            else:
                gone = {top} if top in present else set(merged)
                faulty |= set(map(str, gone))
                merged = {key: value for key, value in merged.items() if key not in gone}


def _problem(fault: ErrorDetails, model: type[BaseModel] = Config) -> str:
    """One of pydantic's errors in a user's words. It never repeats the value, which might be a secret."""
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    if fault["type"] != "extra_forbidden":
        return f"{key}{': ' * bool(key)}{_PLAINER.get(fault['type'], fault['msg']).removeprefix('Value error, ')}"
    *above, name = (part for part in fault["loc"] if isinstance(part, str))
    path, known = ".".join([*above, name]), list(_keys(model))
    if _SECRET.search(name) and f"{path}s" not in known:
        variable = next((k for k in (f"{path}_env", ".".join([*above, "api_key_env"])) if k in known), None)
        named = f", and name the variable under {variable}" if variable else ""
        return f"{key}: a secret does not belong in this file. Put it in the environment or in .env{named}."
    namesakes = sorted((k for k in known if k.rpartition(".")[2] == name.lower()), key=lambda k: k.count("."))
    return f"{key}: unknown key. Did you mean {(namesakes or get_close_matches(path.lower(), known, 1, 0))[0]}?"


def _keys(kind: object, prefix: str = "") -> Iterator[str]:
    """The dotted keys of a model, also those inside its lists and optional parts."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield prefix + name
            yield from _keys(field.annotation, f"{prefix}{name}.")
    for part in get_args(kind):
        yield from _keys(part, prefix)
