"""The audits that can only warn: sign, constant, regime and redundancy."""

import re
from collections.abc import Iterator

from roles.artifact import Finding, Report, Winner, versions_of
from roles.library import Library
from sim_adapters.fastexpr import parse
from sim_adapters.fastexpr.tree import Call, Constant, subexpressions
from sim_adapters.market.calendar import SHORTEST_YEAR
from sim_adapters.records import Pnl

REDUNDANT = 0.7
"""A higher correlation with the library is a warning."""
REGIME_RATIO = 5
"""So is a best year whose fitness is over this many times the worst's."""

_CALENDAR_WINDOWS = {12, 14, 21, 22, 42, 44, 63, 66, 84, 126, 189, 231, 252, 256, 378, 504, 512, 756}
_REVERSAL = re.compile(r"revers|opposite|negat|reflect|flip|invert|contrar", re.IGNORECASE)


def _words(report: Report) -> str:
    return f"{report.prose.hypothesis} {report.prose.rationale}"


def audit_sign(report: Report, winner: Winner) -> Iterator[Finding]:
    """Warn of a winner that was reflected an odd number of times, unless the prose speaks of a change of sign."""
    origins = [trial.evidence.origin for trial in versions_of(winner.trial, report.trials) if trial.evidence]
    if origins.count("reflected") % 2 and not _REVERSAL.search(_words(report)):
        message = "The alpha works with the opposite sign to its hypothesis, unexplained."
        yield Finding(dimension="sign", message=message)


def audit_constants(report: Report, winner: Winner) -> Iterator[Finding]:
    """Warn of constants and windows that are not round numbers and that the prose does not mention."""
    odd: list[float] = []
    for part in subexpressions(parse(winner.alpha.expression)):
        if isinstance(part, Constant) and not _is_round(abs(part.value)):
            odd.append(abs(part.value))
        elif (
            isinstance(part, Call) and isinstance(days := part.attributes.get("lookback"), int) and not _is_round(days)
        ):
            odd.append(days)
    explained = set(re.findall(r"\d+(?:\.\d+)?", _words(report)))
    if unexplained := [text for text in dict.fromkeys(f"{number:g}" for number in odd) if text not in explained]:
        yield Finding(dimension="constant", message=f"Unexplained constants or windows: {', '.join(unexplained)}.")


def _is_round(number: float) -> bool:
    one_digit = float(f"{number:.0e}") == number
    return one_digit or number % 5 == 0 or number in _CALENDAR_WINDOWS or number in (0.25, 0.75, 1.5, 2.5)


def audit_regime(winner: Winner, pnl: Pnl) -> Iterator[Finding]:
    """Warn of a year that earns nothing, or of one that dwarfs another."""
    years = pnl.dates.astype("datetime64[Y]").astype(int) + 1970
    rows = [row for row in winner.evidence.record.yearly if (years == row.year).sum() >= SHORTEST_YEAR]
    fitness = {row.year: row.fitness or 0.0 for row in rows}
    if weak := [str(year) for year, value in fitness.items() if value <= 0]:
        yield Finding(dimension="regime", message=f"Fitness is not positive in {', '.join(weak)}.")
    elif fitness:
        best, worst = max(fitness, key=fitness.__getitem__), min(fitness, key=fitness.__getitem__)
        if fitness[best] > REGIME_RATIO * fitness[worst]:
            message = f"Fitness is {fitness[best]:.2f} in {best} but only {fitness[worst]:.2f} in {worst}."
            yield Finding(dimension="regime", message=message)


def audit_redundancy(pnl: Pnl, library: Library) -> Iterator[Finding]:
    """Warn of daily PnL that is much like that of an alpha in the library."""
    if found := library.overlap(pnl, REDUNDANT):
        yield Finding(dimension="redundancy", message=f"The alpha {found}.")
