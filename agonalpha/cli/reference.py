"""The reference page of the commands: `python -m agonalpha.cli.reference > docs/commands.md`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from agonalpha.cli.main import app

_HEAD = """\
# Commands

`--run` names the run folder, `runs/default` unless given. With `--json`, standard output is JSON alone, and progress
goes to standard error. The exit status is 0 when done, 1 if a problem was found or the work failed, and 2 for wrong
usage.
"""


def page() -> str:
    """The whole page, in Markdown."""
    return "\n".join([_HEAD, *_sections(typer.main.get_command(app), [])])


def _sections(command: Any, words: list[str]) -> Iterator[str]:
    if hasattr(command, "commands"):
        for name, below in command.commands.items():
            yield from _sections(below, [*words, name])
        return
    yield f"## `{' '.join(words)}`\n\n{' '.join(command.help.split())}\n\n| Argument | Meaning |\n|---|---|"
    for parameter in command.params:
        name = ", ".join([*parameter.opts, *parameter.secondary_opts])
        meaning = re.sub(r"\s*\[default: (.*)\]", r" Default: \1.", parameter.help or "").replace("|", r"\|")
        if parameter.default not in (None, False, "", (), []):
            default = parameter.default
            meaning += f" Default: {default.as_posix() if isinstance(default, Path) else default}."
        yield f"| `{name if name.startswith('-') else name.upper()}` | {meaning.strip()} |"
    yield ""


if __name__ == "__main__":
    print(page(), end="")
