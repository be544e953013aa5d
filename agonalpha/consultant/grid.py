"""What `brain simulate` runs: a template's expressions under each choice of settings, all of them or by halving."""

import heapq
import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from sim_adapters.brain.replies import SuperAlpha
from sim_adapters.brain.settings import AllowedSettings, Json
from sim_adapters.errors import UsageError
from sim_adapters.records import Alpha, Settings
from sim_adapters.templates import MOST_EXPRESSIONS, Template

EACH = "each"
"""As a setting's value, every one that the account offers."""
SMALLEST_ROUND = 32
_REGIONAL = ("universe", "maxTrade", "maxPosition")

Point = tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """Every way to make a template's choices and to choose settings. With a `selection`, the template is a combo."""

    template: Template
    settings: Sequence[Settings]
    selection: str | None = None

    @property
    def shape(self) -> list[int]:
        """The number of options in each choice. The settings are the last."""
        return [*map(len, self.template.choices), len(self.settings)]

    def alpha(self, point: Point) -> Alpha:
        """The alpha with one option of each choice."""
        text = self.template.fill([options[n] for options, n in zip(self.template.choices, point, strict=False)])
        if self.selection is None:
            return Alpha(expression=text, settings=self.settings[point[-1]])
        return SuperAlpha(expression=text, selection=self.selection, settings=self.settings[point[-1]])

    def alphas(self) -> Iterator[Alpha]:
        """All of them."""
        return map(self.alpha, itertools.product(*map(range, self.shape)))

    @property
    def halved_size(self) -> int:
        """The most alphas that `halving` asks for."""
        return sum(count for _, count in self._rounds())

    def halving(self) -> Generator[list[Alpha], Sequence[float], None]:
        """Successive halving: yields a round's alphas, and is sent their scores.

        Each round tries every option that is left, together with others drawn by chance. An option's merit is the best
        score of any alpha that had it, and the longest choices then lose their worse half. The last round is the whole
        of what remains. The same scores give the same rounds, which is how a sweep is resumed.
        """
        random, tried = Random(0), set[Point]()
        merits = [dict.fromkeys(range(size), 0.0) for size in self.shape]
        for shape, count in self._rounds():
            left = [heapq.nlargest(size, m, key=m.__getitem__) for m, size in zip(merits, shape, strict=True)]
            whole = count == math.prod(shape)
            points = [
                p for p in (itertools.product(*left) if whole else _cover(left, count, tried, random)) if p not in tried
            ]
            tried.update(points)
            scores = yield [self.alpha(point) for point in points]
            for point, score in zip(points, scores, strict=True):
                for merit, option in zip(merits, point, strict=True):
                    merit[option] = max(merit[option], score)

    def _rounds(self) -> list[tuple[list[int], int]]:
        """Each round's shape, and its number of alphas."""
        shape, rounds = self.shape, []
        while math.prod(shape) > max(max(self.shape) // 2, SMALLEST_ROUND):
            rounds.append((shape, max(*shape, SMALLEST_ROUND)))
            shape = [math.ceil(size / 2) if 2 * size > max(shape) else size for size in shape]
        rounds.append((shape, math.prod(shape)))
        whole = math.prod(self.shape)
        return rounds if sum(count for _, count in rounds) < whole else [(self.shape, whole)]


def _cover(left: Sequence[Sequence[int]], count: int, tried: set[Point], random: Random) -> list[Point]:
    """So many points, among which each choice's options are spread evenly, and few have been tried."""

    def draw() -> list[Point]:
        columns = [list(itertools.islice(itertools.cycle(options), count)) for options in left]
        return list(dict.fromkeys(zip(*(random.sample(column, count) for column in columns), strict=True)))

    return max((draw() for _ in range(8)), key=lambda points: len(set(points) - tried))


def choices_in(text: str) -> list[str]:
    """A setting's values as a flag gives them: `5`, `0,5` or `{0, 5}`."""
    return [value.strip() for value in text.strip().removeprefix("{").removesuffix("}").split(",")]


def settings_grid(allowed: AllowedSettings, base: Json, varied: Mapping[str, Sequence[str]]) -> list[Settings]:
    """The base settings with each combination of the varied ones that the account allows.

    In another region than the base's, the universe and `maxTrade` are that region's defaults unless they are varied.
    Raises `UsageError` for a value that fits no combination.
    """
    base = {allowed.spelled(name): value for name, value in base.items() if value is not None}
    choices = {allowed.spelled(name): values for name, values in varied.items()}
    home = allowed.resolve({"region": base.get("region")}).region

    def options(name: str, region: str) -> list[Any]:
        each = "choices" in allowed.entries[name] and EACH in map(str.lower, choices[name])
        return allowed.choices(name, region) if each else list(choices[name])

    names = [name for name in choices if name != "region"]
    found: dict[Settings, None] = {}
    faults: dict[tuple[str, str], UsageError | None] = {}
    for asked in options("region", "") if "region" in choices else [home]:
        region = allowed.resolve({"region": asked}).region
        own = {name: value for name, value in base.items() if region == home or name not in _REGIONAL}
        offered = [options(name, region) for name in names]
        if math.prod(map(len, offered)) > MOST_EXPRESSIONS:
            raise UsageError(f"The settings have over {MOST_EXPRESSIONS:,} combinations. Give fewer values.")
        for values in itertools.product(*offered):
            chosen = {"region": region, **dict(zip(names, map(str, values), strict=True))}
            try:
                found[allowed.resolve(own | chosen)] = None
                faults |= dict.fromkeys(chosen.items())
            except UsageError as error:
                faults = dict.fromkeys(chosen.items(), error) | faults
    typed = {(name, value.upper()) for name, values in choices.items() for value in values}
    for (name, value), fault in faults.items():
        if fault and (not found or (name, value.upper()) in typed):
            raise fault
    return list(found)
