"""From a YAML file, a mapping or a stored run to a `Config`, with every problem named at once."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from dotenv import load_dotenv
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agonalpha.config.model import Config
from agonalpha.run import stored_meta
from sim_adapters.errors import UsageError

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None

LARGEST_FILE = 1_000_000
_SECRET = re.compile(r"(^|_)(api_?key|key|password|passwd|secret|token|credentials?)$", re.IGNORECASE)


def load_config(source: ConfigSource = None, flags: Mapping[str, Any] | None = None) -> Config:
    """The configuration for a start or a resume. `flags` has dotted keys, and those that are not None override.

    Without a source, an existing run goes on with the configuration that it stored.
    """
    given: Mapping[str, Any] = {}
    folder = Path()
    if isinstance(source, Config):
        given = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        given = source
    elif source is not None:
        given, folder = _read(Path(source)), Path(source).parent
    for place in (folder, Path()):
        load_dotenv(place / ".env", encoding="utf-8-sig")
    config = _validate(given, flags or {}, folder)
    stored = stored_meta(config.run).get("config")
    if not stored:
        return config
    kept = stored if source is None else {"budget": stored["budget"], **given}
    return _validate(kept, {**(flags or {}), "run": config.run}, folder)


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> Mapping[str, Any]:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"{path} is over 1 MB, so it is not a configuration. To search a market, use --market.")
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UsageError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # Only the place: the line itself might hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} holds a value that cannot be read: {error}.") from None
    if not isinstance(content, Mapping | None):
        raise UsageError(f"{path} must hold keys and values, such as `workers: 10`.")
    return content or {}


def _validate(given: Mapping[str, Any], flags: Mapping[str, Any], folder: Path) -> Config:
    merged = {key: value for key, value in given.items() if value is not None}
    for dotted, value in flags.items():
        section, _, key = dotted.partition(".")
        if value is not None and (not key or isinstance(merged.get(section, {}), Mapping)):
            merged[section] = {**merged.get(section, {}), key: value} if key else value
    merged.setdefault("run", Config().run)
    try:
        return Config.model_validate(merged, context=folder)
    except ValidationError as error:
        problems = [_problem(fault) for fault in error.errors()]
        raise UsageError("\n  ".join(["The configuration cannot be used:", *problems])) from None


def _problem(fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] != "extra_forbidden":
        message = "expected keys and values" if fault["type"] == "model_type" else fault["msg"]
        return f"{key}{': ' * bool(key)}{message.removeprefix('Value error, ')}"
    name = str(fault["loc"][-1])
    known = list(_keys(Config))
    if _SECRET.search(name) and f"{key}s" not in known:
        return f"{key}: a secret does not belong in this file. Put it in an environment variable, or in .env."
    nearest = [k for k in known if k.rpartition(".")[2] == name.lower()] or get_close_matches(key.lower(), known, 1, 0)
    return f"{key}: unknown key. Did you mean {nearest[0]}?"


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{prefix}{name}.")
