"""The templates, and how they write figures and text. Values are escaped, and control characters spelled out."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from agonalpha import wording
from agonalpha.wording import plain
from roles.step_id import StepId

NOTHING = "\N{EN DASH}"


def _figure(shape: str, factor: float = 1) -> Callable[[float | None], str]:
    return lambda value: NOTHING if value is None else shape.format(value * factor)


def _metric(value: float | None, name: str) -> str:
    return _figure("{:z.2f}" if name in ("sharpe", "net_sharpe", "fitness", "information_ratio") else "{:z.1%}")(value)


def _prose(text: str) -> Markup:
    """One of our own sentences, with its `commands` set as code."""
    parts = re.split(r"`([^`]+)`", plain(text))
    return Markup().join(Markup("<code>{}</code>").format(x) if place % 2 else x for place, x in enumerate(parts))


def environment(package: str, finalize: Callable[[Any], Any], *, autoescape: bool) -> Environment:
    """The templates of a package, with the filters that format figures. Every value passes through `finalize`."""
    made = Environment(
        loader=PackageLoader(package),
        autoescape=autoescape,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    made.filters |= {
        "two": _figure("{:z.2f}"),
        "three": _figure("{:z.3f}"),
        "metric": _metric,
        "percent": _figure("{:z.1%}"),
        "weight": _figure("{:z.2%}"),
        "points": _figure("{:z.1f} bp", 10_000),
        "whole": _figure("{:,.0f}"),
        "short": _figure("{:.3g}"),
        "platform_line": wording.platform_line,
        "model_in_words": wording.model_in_words,
        "opening_in_words": wording.opening_in_words,
        "trial_name": lambda source: str(StepId.parse(source).with_action("")).removesuffix("/"),
        "loop_in_words": wording.loop_in_words,
        "p_value_in_words": wording.p_value_in_words,
        "settings_in_words": lambda settings: wording.settings_in_words(dict(settings)),
        "submission_step": wording.submission_step,
        "counted": wording.counted,
        "prose": _prose,
    }
    made.globals |= {"amount": wording.amount, "reasons": wording.reasons, "empty_portfolio": wording.EMPTY_PORTFOLIO}
    return made


@cache
def _html() -> Environment:
    return environment(__package__, lambda value: plain(value) if type(value) is str else value, autoescape=True)


def render(template: str, **values: Any) -> str:
    """Fill in one of the dashboard's HTML templates."""
    return _html().get_template(template).render(values)


@cache
def asset(name: str) -> str:
    """The text of a file in `static/`."""
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def embedded() -> dict[str, str]:
    """For a page in a file: the style and the script, and a policy that lets it run these two and load nothing."""
    parts = {"style": asset("style.css"), "script": asset("page.js")}
    hashes = {kind: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for kind, text in parts.items()}
    allowed = "; ".join(f"{kind}-src 'sha256-{value}'" for kind, value in hashes.items())
    return parts | {"policy": f"default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; {allowed}"}
