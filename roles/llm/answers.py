"""Reading what a model wrote. Anything unambiguous is taken; otherwise the error says what to mend."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from roles.artifact import CHOSEN_SETTINGS, Candidate

Json = dict[str, Any]
Origins = Mapping[str, str]
"""What a candidate's "from" may say, and the `derives_from` that each stands for."""
_NO_ORIGINS: Origins = {}

LONGEST_TEXT = 4000
_THOUGHT = re.compile(r"\A.*</(?:think|thinking|reasoning)>", re.DOTALL | re.IGNORECASE)
_OPEN_THOUGHT = re.compile(r"\s*<(?:think|thinking|reasoning)>", re.IGNORECASE)
_START = re.compile(r'\{\s*["}]|\[\s*[{"\]]')
_FENCE = re.compile(r"^[ \t]*```\w*[ \t\r]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder(strict=False)


class UnreadableError(Exception):
    """An answer cannot be used. The message is for the model."""


def answer_in(reply: str, keys: Sequence[str], bare_list: str | None = None) -> Json:
    """The one JSON object in a reply that has any of `keys`. A bare list stands for the value of `bare_list`."""
    try:
        json.loads(reply)
        text = reply
    except (ValueError, RecursionError):
        text = _THOUGHT.sub("", reply)
    if not text.strip() or _OPEN_THOUGHT.match(text):
        raise UnreadableError("It held no answer.")
    errors: list[str] = []
    for part in ("\n".join(_FENCE.findall(text)), text):
        values = list(_values(part, errors))
        # A list or an item that is only part of a broken object is no answer.
        wanted = keys[:1] if errors else keys
        objects = [found for value in values if isinstance(value, dict) and (found := lowered(value)).keys() & wanted]
        lists = [{bare_list: value} for value in values if bare_list and isinstance(value, list) and not errors]
        if answers := objects or lists:
            if any(answer != answers[0] for answer in answers):
                raise UnreadableError("It held several different answers. Give one.")
            return answers[0]
    raise UnreadableError(f"It is not valid JSON: {errors[0]}." if errors else f'It held no object with "{keys[0]}".')


def _values(text: str, errors: list[str]) -> Iterator[Any]:
    """Each outermost JSON object or list."""
    position = 0
    while start := _START.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            errors.append(f"{error.msg} near {text[max(error.pos - 40, 0) : error.pos + 20]!r}")
            position = max(error.pos, start.start() + 1)
        except (RecursionError, ValueError):
            errors.append("it is nested too deeply, or a number is too long")
            return
        else:
            yield value


def lowered(value: Mapping[str, Any]) -> Json:
    """An object with its keys trimmed and in lower case."""
    return {key.strip().lower(): item for key, item in value.items()}


def words(value: object) -> str:
    """A text that can be stored. A list of sentences is joined."""
    if isinstance(value, list):
        value = " ".join(item for item in value if isinstance(item, str))
    return _SURROGATE.sub("\ufffd", value).strip()[:LONGEST_TEXT] if isinstance(value, str) else ""


def listed(value: object) -> list[Any]:
    """A value as a list, where a model gave one item in place of several."""
    return value if isinstance(value, list) else [value] if value else []


def candidate(item: object, like: Candidate, origins: Origins = _NO_ORIGINS) -> Candidate | None:
    """Read a candidate; None if the item has no expression. A setting that is absent or unreadable is `like`'s."""
    given = lowered(item) if isinstance(item, dict) else {"expression": item}
    if isinstance(settings := given.get("settings"), dict):
        given = lowered(settings) | given
    if not (expression := words(given.get("expression"))):
        return None
    found = like.model_copy(update={"expression": expression, "rationale": words(given.get("rationale"))[:400]})
    if origin := origins.get(words(given.get("from")).lower()):
        found = found.model_copy(update={"derives_from": origin})
    for key in CHOSEN_SETTINGS:
        value = words(given[key]) if isinstance(given.get(key), str) else given.get(key)
        if value not in (None, ""):
            with suppress(ValidationError):
                found = Candidate(**vars(found) | {key: value})
    return found


def by_number(
    items: Sequence[Any], originals: Sequence[Candidate], origins: Origins = _NO_ORIGINS
) -> list[Candidate | None]:
    """A replacement for each original: by the `number` that the items give, or without numbers in order."""
    numbers = [str(lowered(item).get("number", "")) if isinstance(item, dict) else "" for item in items]
    wanted = [str(number) for number in range(1, len(originals) + 1)]
    if not any(numbers) or (len(items) == len(wanted) and sorted(numbers) != sorted(wanted)):
        numbers = wanted
    found = dict(reversed(list(zip(numbers, items, strict=False))))
    return [candidate(found.get(number), like, origins) for number, like in zip(wanted, originals, strict=True)]


def text_schema(longest: int) -> Json:
    """The JSON schema of a string. Bounds keep a small model from running to its token limit."""
    return {"type": "string", "maxLength": longest}


def list_schema(item: Json, least: int, most: int) -> Json:
    """The JSON schema of a list of so many items."""
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


def object_schema(required: Json, optional: Json | None = None) -> Json:
    """The JSON schema of an object with these properties and no others."""
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def task_text(task: str, form: Json) -> str:
    """A task with an example of its answer."""
    return f"{task} Reply with JSON alone, in this form:\n{json.dumps(form)}"
