"""A run's findings as the tables and sentences that `alphas` and the end of a search share."""

from collections.abc import Callable, Iterator, Sequence

from agonalpha.cli.output import Step, figure, one_line, table_lines
from agonalpha.results import Findings, Status
from agonalpha.store.records import Json
from agonalpha.wording import costs_in_words, opening_in_words

SYNTHETIC = "The market is synthetic, and says nothing of real ones."
_ANSWERS = {True: "yes", False: "no", None: "untested"}


def costs_paid(platform: Json) -> str:
    """What net figures pay, and what they leave out."""
    unpaid = [words for key, words in (("borrow_bps", "borrow fee"), ("capital", "impact")) if not platform.get(key)]
    return costs_in_words(platform) + f", with no {' or '.join(unpaid)}" * bool(unpaid)


def luck_in_words(days: int) -> str:
    """The standard error of a Sharpe over so many days."""
    from sim_adapters.market.calendar import DAYS_A_YEAR

    return f"Over {days:,} days, luck alone moves a Sharpe by about {(DAYS_A_YEAR / days) ** 0.5:.1f}."


def trust(status: Status, found: Findings) -> Iterator[str]:
    """The paragraphs that say how far the findings can be trusted."""
    yield found["verdict"]
    if found["alphas"] or found["portfolio"]:
        yield _basis(status, found)
    yield from filter(None, [opening_in_words(found["holdout"]), *found["caveats"]])


def is_local(found: Findings) -> bool:
    """Whether the run is on a local market, where the portfolio is the main result."""
    return "read_before" in (found["validation"] or ())


def resuming_steps(status: Status) -> Iterator[Step]:
    """The ways on from a search that was interrupted."""
    if status["resume"]:
        yield "Resume the search", status["resume"]
    if status["finish"]:
        yield "End it here, and test it", status["finish"]


def _basis(status: Status, found: Findings) -> str:
    """What the figures pay and, unless the verdict says so, that those of the search period are too good."""
    platform: Json = dict(status["platform"] or {})
    before = f"{'All' if found['recommended'] is not None else 'Search'} figures are before costs."
    costs = f"Net figures pay {costs_paid(platform)}." if "cost_bps" in platform else before
    if any(row["significant"] for row in filter(None, (found["portfolio"], *found["alphas"]))):
        costs += " Search figures are too good: the alphas were chosen on those days."
    return costs + f" {SYNTHETIC}" * bool(platform.get("synthetic"))


def sharpe_table(found: Findings, alphas: Sequence[Json], *, wide: bool) -> list[str]:
    """Two lines of header, the portfolio if there is one, and a line for each of `alphas`, with the Sharpe by period.

    A `wide` one has more of the search's figures, where the other has the expression.
    """
    portfolio = [(found["portfolio"]["metrics"] or {}) | found["portfolio"]] if found["portfolio"] else []
    listed, is_tested = [*portfolio, *found["alphas"]], found["validation"] is not None
    net = "net_" * any(row.get("net_sharpe") is not None for row in listed)
    columns: dict[str, Callable[[Json], str | None]] = {
        "\n": lambda row: row.get("node", "Portfolio"),
        f">Search\n{'net ' * bool(net)}Sharpe": lambda row: figure(row, f"{net}sharpe"),
    }
    if found["recommended"] is not None:
        columns[">Test\nSharpe"] = lambda row: figure(row["validation"], "sharpe")
    elif is_tested:
        columns[">Validation\nnet Sharpe"] = lambda row: figure(row["validation"], "net_sharpe")
    else:
        columns[">Deflated Sharpe\n(optimistic)"] = lambda row: figure(row, "deflated_sharpe")
    if is_tested:
        columns["\nSignificant"] = lambda row: (
            None if row["deflated_sharpe"] is not None else _ANSWERS[row["significant"]]
        )
    if any(row.get("holdout") for row in listed):
        columns[">Hold-out\nnet Sharpe"] = lambda row: figure(row.get("holdout"), "net_sharpe")
    if wide:
        other, words = ("sharpe", "gross Sharpe") if net else ("fitness", "fitness")
        columns[f">Search\n{words}"] = lambda row: figure(row, other)
        columns[f">Search\n{'net ' * bool(net)}returns"] = lambda row: figure(row, f"{net}returns", ".1%")
        columns[">Search\nturnover"] = lambda row: figure(row, "turnover", ".0%")
    else:
        columns["\nExpression"] = lambda row: one_line(row["expression"]) if "node" in row else ""
    return table_lines([*columns], ([cell(row) for cell in columns.values()] for row in (*portfolio, *alphas)))


def recommended_in_words(alphas: Sequence[Json]) -> str:
    """How many are recommended on BRAIN, and why."""
    if len(alphas) == 1:
        return "One alpha holds up on the test period, and can be submitted."
    return f"In all, {len(alphas)} hold up on the test period and can be submitted together."


def recommended_table(alphas: Sequence[Json], *, expressions: bool) -> list[str]:
    """Two lines of header, and a line for each of the alphas that are recommended on BRAIN."""
    headers = ["Recommended,\nin this order", ">All days\nSharpe", ">All days\nfitness", ">Test\nSharpe"]
    rows = (
        [
            *(it["id"], figure(it["whole"], "sharpe"), figure(it["whole"], "fitness")),
            *(figure(it["validation"], "sharpe"), one_line(it["expression"]) if expressions else it["trial"]),
        ]
        for it in alphas
    )
    return table_lines([*headers, "\nExpression" if expressions else "\nFrom"], rows)
