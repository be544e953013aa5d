"""The manual says what the product does: its commands run, its links lead somewhere, and it names every key."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from agonalpha import Config
from agonalpha.cli.reference import page
from tests.support.commands import COMMAND, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(file, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", file.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One folder for all pages, as a reader would have, so that the demo run is searched once."""
    return tmp_path_factory.mktemp("reader")


@pytest.mark.parametrize("file", [f for f in PAGES if blocks(f, "(?:sh|python)")], ids=lambda file: file.name)
def test_the_commands_and_programs_of_a_page_run(file, home):
    if not shutil.which("sh"):
        pytest.skip("needs a POSIX shell")
    env = os.environ | {"PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    scripts = [["sh", "-ec", block] for block in blocks(file, "sh") if "pytest" not in block]
    if program := blocks(file, "python"):
        scripts.append([sys.executable, "-c", "\n".join(["import agonalpha", *program])])
    for script in scripts:
        done = subprocess.run(script, cwd=home, env=env, capture_output=True, encoding="utf-8", check=False)
        assert done.returncode == 0, f"{script[-1]}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_its_configurations_are_valid_and_its_links_lead_somewhere(file):
    for block in blocks(file, "yaml"):
        assert Config(**yaml.safe_load(block))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8")):
        target = file.parent / path if path else file
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-").lower() for each in headings], path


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
