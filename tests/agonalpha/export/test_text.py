"""Text from users and models stays text wherever a run is shown, and a key is shown nowhere."""

import csv
import json
import re
import sys

import pytest
from markdown_it import MarkdownIt

from agonalpha.export import export
from tests.agonalpha.web.runs import HOSTILE, SCRIPT, Page, visiting
from tests.roles.llm.provider import KEY
from tests.support.commands import launch

CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]")
SPELLED = HOSTILE.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\u202e", r"\u202e")
COMMANDS = [
    *(["status"], ["tree", "show"], ["show", "1"], ["show", "1", "--calls"], ["alphas"], ["verify"]),
    *(["export", "--format", kind, "--out", f"导出 {kind}"] for kind in ("html", "markdown", "csv", "json")),
]
EACH_COMMAND = """
import json, sys
from agonalpha.cli.main import main
folder, commands = sys.argv[1], json.loads(sys.argv[2])
for words in commands:
    sys.argv = ["agonalpha", *words, "--run", folder]
    try:
        main()
    except SystemExit as exit:
        assert not exit.code, words
    print("\\n@@@", flush=True)
"""


def test_every_command_works_on_a_gbk_console_and_prints_no_escape(model_run, tmp_path):
    commands = [*COMMANDS, *([*words, "--json"] for words in COMMANDS)]
    program = (sys.executable, "-X", "warn_default_encoding", "-c", EACH_COMMAND)
    console = {"PYTHONUTF8": "0", "PYTHONIOENCODING": "gbk"}
    with launch(model_run, json.dumps(commands), program=program, cwd=tmp_path, env=console) as process:
        out, err = (stream.buffer.read().decode("gbk") for stream in (process.stdout, process.stderr))
    assert (process.returncode, "EncodingWarning" in err) == (0, False), err
    *printed, _ = out.split("@@@")
    assert not CONTROL.search(out + err)
    assert KEY not in out + err
    assert model_run.name in printed[0]
    assert all(SPELLED.replace("🚀", r"\U0001f680") in text for text in printed[2:4])
    parsed = [json.loads(text) for text in printed[len(COMMANDS) :]]
    assert parsed[2]["report"]["prose"]["rationale"].startswith(HOSTILE)
    for file in (tmp_path / "导出 html", tmp_path / "导出 csv", tmp_path / "导出 markdown" / "0001.md"):
        assert "库存 🚀" in file.read_text(encoding="utf-8")


async def test_no_page_holds_an_element_that_a_model_wrote(model_run, tmp_path):
    async with visiting(model_run) as client:
        paths = ("/nodes/0001", "/", "/alphas", f'/nodes?q={SCRIPT}"><img src=x>', "/nodes/<img src=x>")
        texts = [(await client.get(path)).text for path in paths]
    texts.insert(0, export(model_run, "html", tmp_path).read_text(encoding="utf-8"))
    for text in texts:
        page = Page(text)
        assert not page.find("img")
        assert [bool(script) for script in page.find("script")] in ([False], [True, True])  # embedded, or both linked
        assert not CONTROL.search(text)
        assert KEY not in text
    assert all(SPELLED in Page(text).text for text in texts[:2])


def test_markdown_renders_a_models_words_as_they_were_written(model_run, tmp_path):
    folder = export(model_run, "markdown", tmp_path)
    text = (folder / "0001.md").read_text(encoding="utf-8")
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert not {"script", "img", "a", "em"} & {tag for tag, _ in page.elements}
    assert page.text.count(SPELLED) >= 5
    assert f"`||{SPELLED}" in page.text
    assert not CONTROL.search(text)


def test_no_cell_of_the_csv_is_a_formula(model_run, tmp_path):
    with export(model_run, "csv", tmp_path).open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["rationale"].startswith(f"'{SPELLED}")
    assert not [cell for row in rows for cell in row.values() if re.match(r"\s*([=+@]|-\D)", cell)]


@pytest.mark.parametrize("kind", ["html", "markdown", "csv", "json"])
def test_the_key_is_in_no_export(model_run, tmp_path, kind):
    export(model_run, kind, tmp_path)
    written = "".join(file.read_text(encoding="utf-8") for file in tmp_path.iterdir())
    assert "TEST_MODEL_KEY" in written.replace("\\_", "_")  # the model did repeat it
    assert KEY not in written
