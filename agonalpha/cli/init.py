"""`agonalpha init`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from agonalpha.cli.output import JsonFlag, emit, note, say, say_steps
from agonalpha.wording import shell_words
from sim_adapters.errors import StopError, UsageError

DEFAULT_FILE = Path("agonalpha.yaml")
TEMPLATE = """\
# An agonalpha search. Every key has a default: remove the # before a line to set it.
# Paths are relative to this file. Keys and passwords go in the environment, or in a .env file beside this one.

run: runs/default
# workers: 10
# seed: 0
# preset: paper               # the published method, without the additions to it

budget:                       # the first cap to be reached ends the run
  # nodes: 100
  # simulations: 3500
  # tokens: 5000000
  # usd: 20                   # a paid model with no cap here gets a modest one
  # hours: 12
  # patience: 30              # nodes in a row without progress

simulator:
  # kind: brain               # reads BRAIN_EMAIL and BRAIN_PASSWORD; the default is local
  # market: data/us           # local: made by `data import`; the default is the demo
  # holdout_start: 2023-01-01 # local: the first sealed day
  # cost_bps: 5               # local: what a dollar traded costs, in basis points
  # url: http://127.0.0.1:8600  # BRAIN: to try it on `sim serve` first
  # region: USA               # BRAIN
  # slots: 3                  # BRAIN: simulations at once
  # universe: TOP1000
  # delay: 1

proposer:                     # built in, unless it has a model or a command
  # model: anthropic:claude-sonnet-5-5   # or openai:, deepseek:, openrouter:, ollama:; a list takes turns
  # base_url: http://localhost:8080/v1   # any OpenAI-compatible server
  # api_key_env: MY_KEY
  # price: {input: 3, output: 15}        # dollars for a million tokens, if not known
  # max_tokens: 16000
  # context_tokens: 65536                # for a local model
  # command: [ollama, run, qwen3]        # instead of a model: reads a prompt, prints an answer
  # prompt: my-proposer.md
  # readings: notes                      # a folder of .md and .txt files

reviewer:                     # code audits every report; a model also reads its prose. Same keys as above
  # model: openai:gpt-6.1-sol
  # reruns: 2

# scheduler: {c: 10, k: 1, alpha: 0.5}
# tournament: {candidates: 16, max_correlation: 0.85, attempts: 1}

directions:                   # themes, one for each lineage
  # - cash flow against accruals
seeds:                        # near misses of yours, each of which starts a lineage
  # - rank(-ts_sum(returns, 5))
known:                        # alphas that you have already
  # - {expression: 'ts_rank(volume, 21)', decay: 4}
# fields: {allow: [], ban: [vwap]}       # fields or datasets; * stands for any text
# limits: {operators: 20, fields: 4, lookback: 504}
"""


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = DEFAULT_FILE,
    model: Annotated[str | None, typer.Option(help="The proposer's model, as provider:name.")] = None,
    market: Annotated[Path | None, typer.Option(help="An imported market or a data file.")] = None,
    brain: Annotated[bool, typer.Option("--brain", help="Simulate on BRAIN.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a commented configuration."""
    if brain and market:
        raise UsageError("Give --brain or --market, not both.")
    # A search of its own gets a run of its own: runs/default usually holds the demo.
    name = file.stem if file.name != DEFAULT_FILE.name else "brain" if brain else market and market.stem
    text = TEMPLATE.replace("runs/default", "runs/" + re.sub(r"[^\w-]", "_", name or "default"))
    for key, value in (("model", model), ("market", market and market.absolute()), ("kind", brain and "brain")):
        if value:
            line = f"  {key}: {json.dumps(value.as_posix() if isinstance(value, Path) else value, ensure_ascii=False)}"
            text = re.sub(rf"  # {key}: .*", line.replace("\\", r"\\"), text, count=1)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise StopError(f"{file} exists already. Name another file, or remove it.") from None
    if as_json:
        emit({"file": str(file)})
    else:
        say(f"Wrote {file}, which you may edit." + " Put BRAIN_EMAIL and BRAIN_PASSWORD in .env." * brain)
        steps = {"Check it": "check", "Search": "serve"}
        say_steps((purpose, shell_words("agonalpha", name, str(file))) for purpose, name in steps.items())


def note_unread(command: str | None = None) -> None:
    """Warn that `agonalpha.yaml` exists but was not named, and so is not read."""
    if DEFAULT_FILE.is_file():
        example = f": `{shell_words('agonalpha', command, str(DEFAULT_FILE))}`" if command else ""
        note(f"{DEFAULT_FILE} is not read unless you name it{example}.")
