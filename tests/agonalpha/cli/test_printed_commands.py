"""Every command in a message works as typed.

In backticks there is either a whole command line, which begins with `agonalpha`, or the bare name of a command. A line
that holds a path is made by `wording.command` or `shell_words`, which quote it.
"""

import ast
import re
import shlex

import pytest
import typer

from agonalpha.cli.main import app
from agonalpha.wording import command, successor_command
from sim_adapters.brain.origin import BRAIN, login_command
from tests.support.commands import ROOT

PROGRAM = typer.main.get_command(app)


def resolved(words):
    """The command that the words begin with, and the rest of them."""
    found = PROGRAM
    while words and words[0] in getattr(found, "commands", {}):
        found, words = found.commands[words[0]], words[1:]
    return found, words


def parsed(words):
    """The values that a command line gives, by the parser alone. Raises on an unknown option."""
    found, rest = resolved(words)
    assert not hasattr(found, "commands"), words
    values, surplus, _ = found.make_parser(typer.Context(found)).parse_args(list(rest))
    assert not surplus, words
    assert "help" in values or all(isinstance(values.get(it.name), str | tuple) for it in found.params if it.required)
    return {name: value for name, value in values.items() if isinstance(value, str)}


@pytest.fixture(scope="module")
def nodes():
    """Every node of the source that is no docstring, with its place."""
    found = []
    for file in (file for package in ("agonalpha", "roles", "sim_adapters") for file in (ROOT / package).rglob("*.py")):
        if "`" in (text := file.read_text(encoding="utf-8")) or "command(" in text:
            walked = list(ast.walk(ast.parse(text)))
            docstrings = {id(node.value) for node in walked if isinstance(node, ast.Expr)}
            found += [(file.name, node) for node in walked if id(node) not in docstrings]
    return found


def test_a_command_that_is_spelled_out_needs_no_argument_and_others_are_only_named(nodes):
    texts = [(name, node.value) for name, node in nodes if isinstance(node, ast.Constant) and "`" in str(node.value)]
    quoted = [(name, span) for name, text in texts for span in re.findall(r"`([a-z][^`]*)(?:`|$)", str(text))]
    assert len(quoted) > 10
    for name, span in quoted:
        if span.startswith("agonalpha "):  # Any other line would fall back on the default run, market or account.
            assert span.endswith(" --help"), (name, span)
            parsed(span.split()[1:])
        else:
            found, rest = resolved(span.split())
            assert found is PROGRAM or not rest, (name, span)


def test_a_command_that_is_put_together_has_only_options_that_exist(nodes):
    calls = [node for _, node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "command"]
    named = [call.args[1:] for call in calls if len(call.args) > 1 and isinstance(call.args[1], ast.Constant)]
    assert len(named) > 8
    for name, *rest in named:
        words = [word.value if isinstance(word, ast.Constant) else "1" for word in rest]
        assert parsed(shlex.split(command("runs/my run", name.value, *words))[1:])["run"] == "runs/my run"


def test_a_successor_gets_a_free_folder_and_a_login_its_server(tmp_path):
    (tmp_path / "my run-2").mkdir()
    given = parsed(shlex.split(successor_command(tmp_path / "my run"))[1:])
    assert given == {"run": str(tmp_path / "my run-3"), "from_run": str(tmp_path / "my run")}
    assert parsed(shlex.split(login_command("http://[::1]:8600"))[1:]) == {"url": "http://[::1]:8600"}
    assert parsed(shlex.split(login_command(BRAIN))[1:]) == {}
