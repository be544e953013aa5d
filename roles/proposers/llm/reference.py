"""The reference matter in a proposer's prompts: standing instructions, readings, and the fields worth showing."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from roles.artifact import Candidate
from roles.llm import briefing, operators, readings
from roles.llm.briefing import sections
from roles.llm.fields import Fields, blended, fields_in, listing
from roles.llm.readings import Reading
from roles.proposers.base import Brief
from roles.steering import Limits
from sim_adapters.catalogue import Field
from sim_adapters.protocol import Platform

Stage = Literal["Proposing", "Revising", "Reporting"]

FIELDS = (100, 60, 40, 20)
"""How many fields each size of a question has room for."""
SEPARATOR = " | "
"""Between the names of a node's readings, which a candidate's `idea` keeps so that descendants draw others."""

_STAGE = re.compile(r"^## (Proposing|Revising|Reporting)[ \t\r]*\n(.*?)(?=^## |\Z)", re.MULTILINE | re.DOTALL)
_LEVELS = (
    " Prices and share counts are adjusted for later splits, so an alpha that depends on their level is refused. Use "
    "a ratio of two prices, x / ts_mean(x, 21), shares times a price, or ts_zscore and ts_rank."
)


def describe_platform(platform: Platform, limits: Limits, size: int) -> str:
    """The simulator, the score and the limits, the operators, and the fields or else their datasets."""
    fields = fields_in(platform.catalogue)
    whole = len(fields.all) <= FIELDS[size]
    about = f"{briefing.simulator(platform)} {briefing.checks(platform)}"
    vectors = any(field.kind == "VECTOR" for field in fields.all.values())
    datasets = ", ".join(f"{name} ({len(members)})" for name, members in list(fields.datasets.items())[:300])
    return sections(
        ("Simulator", f"{about}{_LEVELS * platform.back_adjusted} {limits.in_words()}".strip()),
        ("Operators, by their required arguments", operators.overview(platform.catalogue, size, vectors=vectors)),
        ("All the fields", listing(fields.all.values(), described=size < 3) if whole else ""),
        ("Datasets, with their numbers of fields", datasets * (not whole and size < 2)),
    )


class Reference:
    """A proposer's prompt and readings. The sections named by a `Stage` go only with that task, the rest with all."""

    def __init__(self, prompt: str, notes: Mapping[str, str], own: Mapping[str, str]) -> None:
        self.prompt = _STAGE.sub("", prompt).strip()
        self._advice: dict[str, str] = {stage: text.strip() for stage, text in _STAGE.findall(prompt)}
        self._available: Callable[[Fields], list[Reading]] = lru_cache(1)(lambda it: readings.available(notes, own, it))

    def advice(self, stage: Stage) -> str:
        """What the prompt says of one task."""
        return self._advice.get(stage, "")

    def instructions(self, brief: Brief, size: int) -> str:
        """The prompt and the platform's description. They are the same for every node, so providers cache them."""
        return f"{self.prompt}\n\n{describe_platform(brief.platform, brief.steer.limits, size)}"

    def readings(self, brief: Brief) -> list[Reading]:
        """The two readings that a node draws, the same in each of its calls."""
        fields = fields_in(brief.platform.catalogue)
        used: Counter[str] = Counter()
        for report in (ancestor.report for ancestor in brief.ancestors):
            names = {name for trial in report.trials for name in trial.candidate.idea.split(SEPARATOR)}
            won = briefing.names_in([report.winner.alpha.expression] if report.winner else [])
            used.update(names | {f"dataset {fields.all[name].dataset}" for name in won if name in fields.all})
        return readings.draw(self._available(fields), used, brief.steer.direction, brief.context.random("readings"))

    def relevant_fields(self, brief: Brief, originals: Sequence[Candidate]) -> list[Field]:
        """Fields in use and basic ones, then in turn those of the direction, the hypothesis and the readings."""
        fields = fields_in(brief.platform.catalogue)
        most, random = FIELDS[0], brief.context.random("fields")
        candidates = [*originals, *filter(None, [brief.steer.seed]), *(trial.candidate for trial in brief.trials)]
        candidates += [parent.trial.candidate] if (parent := brief.steer.parent_trial) else []
        won = [x.report.winner.alpha.expression for x in reversed(brief.ancestors[-3:]) if x.report.winner]
        names = briefing.names_in([*(candidate.expression for candidate in candidates), *won])
        in_use = [fields.all[name] for name in names if name in fields.all]
        unknown = " ".join(briefing.names_in(it.expression for it in originals)).replace("_", " ")
        sources = [fields.search(query, most) for query in (brief.steer.direction, brief.hypothesis, unknown)]
        required = [field for field in fields.all.values() if brief.steer.limits.requires(field.dataset)]
        for _ in range(4 * bool(required)):  # about half of the room
            sources.append(sorted(required, key=lambda field: -field.coverage * random.random()))
        for reading in self.readings(brief):
            sample = sorted(reading.fields, key=lambda field: -field.coverage * random.random())
            sources.append(sample or fields.search(reading.query, most))
        rest = [*blended(sources, most), *random.sample(list(fields.all.values()), min(most, len(fields.all)))]
        room = most // 4 if brief.hypothesis else most
        return list(dict.fromkeys([*blended([in_use, fields.basic], most), *rest]))[:room]
