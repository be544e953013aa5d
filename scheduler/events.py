"""The four events that a scheduler's log is made of, and the reading of `events.jsonl`."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from scheduler.graph import Growth, Vertex
from scheduler.likeness import SIGNATURE_BITS
from scheduler.rules import Rules

SCHEMA = 1


class LogError(Exception):
    """The input is not a log that can be replayed."""


@dataclass(frozen=True)
class Start:
    """A start or a resume, with the rules from then on. Every event has the `line` of the log that it came from."""

    line: int
    rules: Rules
    ordered: bool = True
    """False where the events only describe a tree, and the true order of its decisions is unknown."""


@dataclass(frozen=True)
class Dispatch:
    """A node was begun as a child of `parent`."""

    line: int
    node: str
    parent: str
    trial: str | None = None
    """The trial of the parent that it builds on, if the policy picked one."""


@dataclass(frozen=True)
class Complete:
    """A node was finished and scored."""

    line: int
    node: str
    score: float
    fabricated: bool = False
    reward: float | None = None
    """None in the release's logs, which state no reward."""
    expression: str | None = None
    added: float | None = None
    """What the node added to the portfolio, where it is rewarded by that in place of its score."""
    growth: Growth | None = None
    """Its trials, if the policy keeps a graph of them."""


@dataclass(frozen=True)
class Discard:
    """A node was given up, and counts for nothing."""

    line: int
    node: str


Event = Start | Dispatch | Complete | Discard


def finite(value: Any) -> float:
    """The value as a number. Raises `ValueError` for NaN and infinity, which would spoil every rank."""
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{value} is not a finite number")
    return number


def read_events(lines: Iterable[str]) -> Iterator[Event]:
    """The scheduler's events among JSON Lines. Other event types and extra keys are passed over."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            event = _event(number, json.loads(line))
        except json.JSONDecodeError as error:
            if number > 1 and not line.endswith("\n"):
                return  # a live or crashed run's last line, half written
            raise LogError(f"line {number} is not JSON: {error.msg}") from None
        except KeyError as error:
            raise LogError(f"line {number} lacks the key {error}") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise LogError(f"line {number} is not an event: {error}") from None
        if event:
            yield event


def growth_fields(growth: Growth) -> dict[str, Any]:
    """The keys by which a `complete` event tells of a node's trials."""
    trials = [vars(it) | {"signature": it.signature and b64encode(it.signature).decode()} for it in growth.trials]
    return {"trials": trials, "references": growth.references}


def _growth(entry: Mapping[str, Any]) -> Growth:
    return Growth(tuple(map(_vertex, entry["trials"])), tuple(map(str, entry["references"])))


def _vertex(trial: Mapping[str, Any]) -> Vertex:
    name, origin, parts = str(trial["name"]), trial["origin"] and str(trial["origin"]), tuple(map(int, trial["parts"]))
    signature = b64decode(trial["signature"]) if trial["signature"] else None
    if not parts or len(set(parts)) < len(parts) or (signature and 8 * len(signature) != SIGNATURE_BITS):
        raise ValueError(f"the parts or the signature of {name} are damaged")
    return Vertex(name, origin or None, finite(trial["quality"]), finite(trial["margin"]), parts, signature)


def _event(line: int, entry: Mapping[str, Any]) -> Event | None:
    if entry.get("schema", SCHEMA) > SCHEMA:
        raise LogError(f"line {line} has schema {entry['schema']}, from a newer agonalpha: upgrade to read it")
    match entry["type"]:
        case "start":
            given = entry["scheduler"]
            rules = Rules(**{field.name: given[field.name] for field in fields(Rules) if field.name in given})
            return Start(line, rules, bool(entry.get("ordered", True)))
        case "dispatch":
            return Dispatch(line, str(entry["node"]), str(entry["parent"]), entry.get("trial") and str(entry["trial"]))
        case "complete":
            fabricated, expression = bool(entry.get("fabricated")), entry.get("expression")
            score, reward = finite(entry["score"]), finite(entry["reward"])
            added = None if entry.get("added") is None else finite(entry["added"])
            expression, growth = expression and str(expression), _growth(entry) if "trials" in entry else None
            return Complete(line, str(entry["node"]), score, fabricated, reward, expression, added, growth)
        case "discard":
            return Discard(line, str(entry["node"]))
    return None
