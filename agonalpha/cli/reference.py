"""The reference page of the commands: `python -m agonalpha.cli.reference > docs/commands.md`."""

import re
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path
from typing import Any

import typer

from agonalpha.cli.main import app

_HEAD = """\
# Commands

Every command takes `--json`, except {without_json}. Standard output is then JSON alone, and progress goes to standard
error. The exit status is 0 when done, 1 if a problem was found or the work failed, and 2 for wrong usage.
"""


def page() -> str:
    """The whole page, in Markdown."""
    commands = dict(_commands(typer.main.get_command(app), []))
    others = [f"`{name}`" for name, command in commands.items() if not any(map(_is_json, command.params))]
    sections = (line for name, command in commands.items() for line in _section(name, command))
    return "\n".join([_HEAD.format(without_json=" and ".join(others)), *sections])


def _commands(command: Any, words: list[str]) -> Iterator[tuple[str, Any]]:
    if hasattr(command, "commands"):
        for name, below in command.commands.items():
            yield from _commands(below, [*words, name])
    else:
        yield " ".join(words), command


def _is_json(parameter: Any) -> bool:
    return "--json" in parameter.opts


def _section(title: str, command: Any) -> Iterator[str]:
    yield f"## `{title}`\n\n{' '.join(command.help.split())}\n\n| Argument | Meaning |\n|---|---|"
    for parameter in filterfalse(_is_json, command.params):
        name = ", ".join([*parameter.opts, *parameter.secondary_opts])
        meaning = re.sub(r"\s*\[default: (.*)\]", r" Default: \1.", parameter.help or "").replace("|", r"\|")
        if parameter.default not in (None, False, "", (), []):
            default = parameter.default
            meaning += f" Default: {default.as_posix() if isinstance(default, Path) else default}."
        yield f"| `{name if name.startswith('-') else name.upper()}` | {meaning.strip()} |"
    yield ""


if __name__ == "__main__":
    print(page(), end="")
