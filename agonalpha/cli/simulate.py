"""`agonalpha simulate`: backtest expressions."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agonalpha.cli import settings as shared
from agonalpha.cli.expressions import DialectOption, ExpressionArguments, FileOption, read_expressions
from agonalpha.cli.files import check_destination, write_table
from agonalpha.cli.output import DEFAULT_FOLDER, JsonFlag, emit, explain, note, say
from agonalpha.cli.records import draw_record
from agonalpha.wording import costs_in_words
from sim_adapters.errors import RepairError, UsageError
from sim_adapters.scoring.costs import DEFAULT_COST_BPS

if TYPE_CHECKING:
    from agonalpha.backtest import Backtest, BacktestSession
    from sim_adapters.market import Market

    Outcome = tuple[Backtest, float | None] | RepairError
    """A backtest with its rank IC, or why there is none."""


def simulate(
    context: typer.Context,
    expressions: ExpressionArguments = None,
    file: FileOption = None,
    dialect: DialectOption = None,
    market: shared.MarketOption = None,
    run: shared.Run = None,
    node: shared.Node = None,
    universe: shared.Universe = None,
    delay: shared.Delay = 1,
    decay: shared.Decay = 0,
    neutralization: shared.Neutralization = "MARKET",
    truncation: shared.Truncation = 0.08,
    pasteurization: shared.Pasteurization = "ON",
    nan_handling: shared.NanHandling = "OFF",
    start_date: shared.Start = None,
    end_date: shared.End = None,
    cost_bps: shared.CostBps = DEFAULT_COST_BPS,
    borrow_bps: shared.BorrowBps = 0.0,
    capital: shared.Capital = None,
    price_limit: shared.PriceLimit = None,
    signal: Annotated[Path | None, typer.Option(help="Write the signal to this .parquet or .csv file.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Write the held weights to this .parquet or .csv file.")] = None,
    pnl: Annotated[Path | None, typer.Option(help="Write daily PnL, a column an expression, to such a file.")] = None,
    memory_mb: shared.MemoryMb = None,
    as_json: JsonFlag = False,
) -> None:
    """Backtest expressions, and show their metrics, checks and yearly tables.

    In a template, {a, b} is a choice and {dataset:NAME} each field of a dataset.
    """
    if node and (expressions or file or dialect):
        raise UsageError("Give either expressions or --node.")
    texts = [] if node else read_expressions(expressions, file, dialect)

    from sim_adapters.catalogue import Catalogue
    from sim_adapters.local.simulator import DEFAULT_MEMORY_MB
    from sim_adapters.templates import is_template, read_template

    settings, memory = shared.typed_settings(context), memory_mb or DEFAULT_MEMORY_MB
    run = run or (DEFAULT_FOLDER if node else None)
    files = [path for path in (signal, weights, pnl) if path]
    for path in files:
        check_destination(path, run, file, market)
    if len({path.resolve() for path in files}) < len(files):
        raise UsageError("Two tables would go to one file. Give each a file of its own.")
    if node and run:
        from agonalpha.analysis.reproduction import node_session
        from agonalpha.store.reader import Reader

        with closing(Reader(run)) as reader:
            session, *texts = node_session(reader, node, market, memory, **settings)
    else:
        session = shared.open_session(market, run, memory, dialect, **settings)
    opened = session.backtester.market
    if any(map(is_template, texts)):
        catalogue = Catalogue(opened.fields, frozenset())
        texts = [each for text in texts for each in read_template(text, catalogue).expand()]
    if len(texts) > 1 and (signal or weights):
        raise UsageError("--signal and --weights hold one expression's values. Give one expression.")
    (note if as_json else explain)(_heading(opened, session))
    done: dict[str, Backtest] = {}
    for text, outcome in zip(texts, _outcomes(session, texts), strict=True):
        translation = outcome[0].record.alpha.expression if dialect and not isinstance(outcome, RepairError) else None
        if as_json:
            emit({"expression": text, **({"translation": translation} if dialect else {}), **_as_json(outcome, opened)})
        else:
            _show(text, translation, outcome)
        if not isinstance(outcome, RepairError):
            done[text] = outcome[0]
    if done:
        _write_files(done, signal, weights, pnl)
    if len(done) < len(set(texts)):
        raise typer.Exit(1)


def _outcomes(session: "BacktestSession", texts: list[str]) -> Iterator["Outcome"]:
    """In the order given. Cores that the batch leaves idle go to work inside each simulation."""
    from sim_adapters.local.pool import cores

    at_once = min(cores(), len(texts), session.simulations_at_once)

    def attempt(text: str) -> "Outcome":
        try:
            backtest = session.simulate(text, cores() // at_once)
            return backtest, backtest.rank_ic
        except RepairError as error:
            return error

    with ThreadPoolExecutor(at_once) as pool:
        begun: deque[Future[Outcome]] = deque()
        for text in texts:
            begun.append(pool.submit(attempt, text))
            if len(begun) > 2 * at_once:  # Few are queued, so that Ctrl-C has few to wait for.
                yield begun.popleft().result()
        for future in begun:
            yield future.result()


def _heading(market: "Market", session: "BacktestSession") -> str:
    s = session.settings
    return (
        f"Market {market.name}, universe {s.universe}, {s.start_date} to {s.end_date}, delay {s.delay}, "
        f"decay {s.decay}, neutralization {s.neutralization}, truncation {s.truncation:g}"
    )


def _as_json(outcome: "Outcome", market: "Market") -> dict[str, Any]:
    from sim_adapters.fastexpr import ExpressionError

    if isinstance(outcome, ExpressionError):
        return {"error": asdict(outcome.problems[0]), "errors": [asdict(problem) for problem in outcome.problems]}
    if isinstance(outcome, RepairError):
        return {"error": {"message": str(outcome)}}
    backtest, rank_ic = outcome
    record = backtest.record.model_dump(mode="json", exclude={"checks"})
    settings = record.pop("alpha")["settings"]
    checks = [check.model_dump(exclude_none=True) for check in backtest.checks]
    return {
        "is": {**record.pop("metrics"), "startDate": settings["startDate"], "checks": checks},
        "rankIC": rank_ic,
        "netSharpe": backtest.net_sharpe,
        "costBps": backtest.cost_bps,
        **record,
        "settings": settings,
        "market": market.name,
        "synthetic": market.synthetic,
    }


def _show(text: str, translation: str | None, outcome: "Outcome") -> None:
    from sim_adapters.fastexpr.problems import shorten

    say()
    say(shorten(text, 2000))
    if translation:
        say(f"FASTEXPR: {shorten(translation, 2000)}")
    if isinstance(outcome, RepairError):
        say(f"Refused: {outcome}")
        return
    say()
    backtest, rank_ic = outcome
    draw_record(backtest.record)
    shown = "-" if rank_ic is None else f"{rank_ic:.4f}"
    costs = costs_in_words(vars(backtest.record.alpha.settings))
    say(f"Rank IC {shown}. Sharpe net of {costs}: {backtest.net_sharpe:.2f}")


def _write_files(done: dict[str, "Backtest"], signal: Path | None, weights: Path | None, pnl: Path | None) -> None:
    first = next(iter(done.values()))
    if signal:
        write_table(first.signal, signal)
    if weights:
        write_table(first.weights, weights)
    if pnl:
        import pandas as pd

        write_table(pd.DataFrame({text: backtest.pnl for text, backtest in done.items()}), pnl)
