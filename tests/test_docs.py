"""The manual says what the product does: its commands run, its links lead somewhere, and it names every key."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
import yaml
from pydantic import BaseModel
from typer.testing import CliRunner

from agonalpha import Config
from agonalpha.cli.main import app
from agonalpha.cli.reference import page
from sim_adapters.market.demo import demo_contents
from tests.support.commands import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]

# All that differs from a reader's session: a smaller demo market, smaller budgets, and one worker,
# so that every search repeats exactly.
SMALL_DEMO = partial(demo_contents, stocks=40, first_date="2021-01-04")
SMALLER = {
    r"--nodes \d+": "--nodes 2",
    r'"nodes": \d\d+': '"nodes": 2',
    r"agonalpha serve\b": "agonalpha serve --workers 1",
    r"agonalpha compare\b": "agonalpha compare --jobs 1",
}


def blocks(file, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", file.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def smaller(text):
    for pattern, replacement in SMALLER.items():
        text = re.sub(pattern, replacement, text)
    return text


def run_script(script):
    """Our commands run in this process, and the lines between them in a shell."""
    for is_ours, lines in groupby(smaller(script).splitlines(), lambda line: line.startswith("agonalpha ")):
        if not is_ours:
            subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)
            continue
        for line in lines:
            command, redirect = re.fullmatch(r"(.*?)(?: > ([\w./]+))?", line).groups()
            done = CliRunner().invoke(app, shlex.split(command, comments=True)[1:], catch_exceptions=False)
            assert done.exit_code == 0, f"{line}\n{done.output}"
            if redirect:
                Path(redirect).write_text(done.stdout, encoding="utf-8")


def save_prices(stocks=40, days=600):
    """What the tutorial's reader brings: a file for each stock, the next evening's download, and holdings.

    The prices overshoot for a week, so that even two nodes end with a portfolio to trade.
    """
    rng, dates = np.random.default_rng(0), pd.bdate_range("2021-01-04", periods=days, name="Date")
    for folder in ("prices", "latest"):
        Path(folder).mkdir()
    for stock in range(stocks):
        walk, overshoot, volume = rng.normal(0, 0.01, (3, days))
        close = 50 * np.exp(walk.cumsum() + np.convolve(overshoot, np.ones(5))[:days])
        bars = pd.DataFrame({"Close": close.round(2), "Volume": (1e6 * np.exp(30 * volume)).round()}, dates)
        bars[:-1].to_csv(f"prices/S{stock}.csv")
        bars[-3:].to_csv(f"latest/S{stock}.csv")
    Path("holdings.csv").write_text("symbol,shares\nS1,100\n", encoding="utf-8")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A reader's folder. Many pages begin with the same search, which is done here once and which they then resume."""
    if not shutil.which("sh"):
        pytest.skip("needs a POSIX shell")
    folder, interval = tmp_path_factory.mktemp("reader"), sys.getswitchinterval()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sim_adapters.importer.open.demo_contents", SMALL_DEMO)
        patch.setattr("signal.signal", lambda *_: None)  # Ctrl-C stays pytest's.
        with chdir(folder):
            save_prices()
            run_script("agonalpha serve --run runs/demo --nodes 10")
        yield folder
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("file", [f for f in PAGES if blocks(f, "(?:sh|python)")], ids=lambda file: file.name)
def test_the_commands_and_programs_of_a_page_run(file, home, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "reader"))
    for block in blocks(file, "sh"):
        run_script(block)
    exec(smaller("\n".join(["import agonalpha", *blocks(file, "python")])), {"__name__": "reader"})


@pytest.fixture(scope="module")
def top():
    return typer.main.get_command(app)


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(ROOT)))
def test_the_commands_that_a_page_only_shows_have_those_options(file, top):
    text, shown = file.read_text(encoding="utf-8"), "".join(blocks(file, "(?:text|shell)"))
    for line in [*re.findall(r"^agonalpha ([^#$\n]*)", shown, re.MULTILINE), *re.findall(r"`agonalpha ([^`]*)`", text)]:
        command, words = top, line.split()
        while words and not words[0].startswith("-") and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


@pytest.mark.parametrize("file", PAGES, ids=lambda file: str(file.relative_to(ROOT)))
def test_its_configurations_are_valid_and_its_links_lead_somewhere(file):
    for block in blocks(file, "yaml"):
        assert Config(**yaml.safe_load(block))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8")):
        target = file.parent / path if path else file
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings], path


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    assert [file.name for file in (ROOT / "docs").glob("*.md") if f"]({file.name}" not in index] == ["README.md"]


def test_every_key_of_the_configuration_is_described():
    text = "".join(
        (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") for name in ("configuration", "brain", "models")
    )
    for name, field in Config.model_fields.items():
        section = field.annotation if isinstance(field.annotation, type) else object
        for key in section.model_fields if issubclass(section, BaseModel) else [name]:
            assert f"`{key}`" in text or f"`{name}.{key}`" in text, f"{name}.{key}"


def test_the_page_of_commands_is_current():
    mend = "run: python -m agonalpha.cli.reference > docs/commands.md"
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == page(), mend
