"""The server's tools. Their docstrings are what the agent reads, so they are short."""

import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any, ParamSpec

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from agonalpha.analysis.submission_order import winner_of
from agonalpha.config.model import Config
from agonalpha.mcp.runs import VisibleRuns
from agonalpha.mcp.tasks import LONGEST_WAIT, AgentSearch
from agonalpha.mcp.workbench import Workbench
from roles.artifact import Candidate
from roles.calls import SearchRole
from sim_adapters.errors import AgonAlphaError, UsageError
from sim_adapters.protocol import SupportsSubmit

P = ParamSpec("P")
_Tool = Callable[P, Awaitable[str]]

_INSTRUCTIONS = (
    "agonalpha finds trading signals (alphas), written in FASTEXPR. To take part in its search, call next_task, and "
    "reply to each task with answer until its node is done. To explore on your own, begin with market. All figures "
    "are from the search period. Later days are kept unseen, to test what is found: do not look for them elsewhere."
)
_READS = ToolAnnotations(read_only_hint=True)
_SPENDS = ToolAnnotations(read_only_hint=False, destructive_hint=False)


def build_server(config: Config, *, simulations: int | None = None, allow_submit: bool = False) -> MCPServer[None]:
    """The server for one configuration. Raises `UsageError` if that would submit alphas without `allow_submit`."""
    if config.submit and not allow_submit:
        raise UsageError("submit: true would let an agent's alphas be submitted. Remove it, or add --allow-submit.")
    bench, searching = Workbench(config, simulations), AgentSearch(config)

    @asynccontextmanager
    async def lifespan(_: MCPServer[None]) -> AsyncIterator[None]:
        async with aclosing(bench), aclosing(searching):
            yield

    server = MCPServer(
        "agonalpha", instructions=_INSTRUCTIONS, version=version("agonalpha"), lifespan=lifespan, log_level="WARNING"
    )

    def tool(hints: ToolAnnotations) -> Callable[[_Tool[P]], None]:
        def add(function: _Tool[P]) -> None:
            @functools.wraps(function)
            async def explained(*arguments: P.args, **named: P.kwargs) -> str:
                try:
                    return await function(*arguments, **named)
                except (AgonAlphaError, OSError) as error:  # the SDK withholds the words of any other error
                    raise ToolError(str(error)) from error

            server.add_tool(explained, annotations=hints, structured_output=False)

        return add

    async def visible_runs() -> VisibleRuns:
        return VisibleRuns(config.run, (await bench.open())[1])

    @tool(_SPENDS)
    async def next_task(role: SearchRole | None = None, node: str | None = None, continuing: bool = False) -> str:
        """Start or resume the search, and get a task as its proposer or reviewer. With `node`, get that node's task."""
        return await searching.next_task(role, node, continuing)

    @tool(_SPENDS)
    async def answer(task: str, answer: dict[str, Any] | str) -> str:
        """Answer a task, by its id, with the JSON that it asks for. Gives the node's next task, or its result."""
        text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        return await searching.answer(task, text)

    @tool(_READS)
    async def market() -> str:
        """The market, its search period, the score, the checks, the operators and the fields."""
        return await bench.overview()

    @tool(_READS)
    async def search_fields(queries: list[str]) -> str:
        """Find data fields by a few words."""
        return await bench.use("search", queries)

    @tool(_READS)
    async def search_operators(queries: list[str]) -> str:
        """Operators' definitions, by name or by a few words."""
        return await bench.use("operators", queries)

    @tool(_READS)
    async def describe(expressions: list[str]) -> str:
        """The coverage, distribution and pace of change of fields or expressions."""
        return await bench.use("describe", expressions)

    @tool(_READS)
    async def lint(expressions: list[str]) -> str:
        """Check expressions without simulating them."""
        return await bench.use("lint", expressions)

    @tool(_READS)
    async def correlate(expressions: list[str]) -> str:
        """How the daily profits of expressions correlate with each other and with the run's library."""
        return await bench.use("correlate", expressions)

    if simulations != 0:

        @tool(_SPENDS)
        async def simulate(
            expressions: list[str],
            neutralization: str | None = None,
            decay: int | None = None,
            truncation: float | None = None,
        ) -> str:
            """Backtest expressions on the search period, outside the search. On BRAIN each costs quota."""
            candidate = functools.partial(Candidate, neutralization=neutralization, decay=decay, truncation=truncation)
            return await bench.simulate([candidate(expression=text) for text in expressions], LONGEST_WAIT)

    if simulations != 0 and config.simulator.kind == "local":

        @tool(_READS)
        async def analyze(expression: str, neutralization: str | None = None, decay: int | None = None) -> str:
            """An expression's tear sheet: IC by horizon, quantiles, legs, exposures, costs and capacity."""
            from agonalpha.mcp.tear_sheet import tear_sheet_text

            candidate = Candidate(expression=expression, neutralization=neutralization, decay=decay)
            return await tear_sheet_text(*await bench.open(), candidate, config.simulator.memory_mb)

    @tool(_READS)
    async def runs() -> str:
        """List the runs."""
        return (await visible_runs()).listing()

    @tool(_READS)
    async def results(run: str | None = None, top: Annotated[int, Field(ge=1, le=100)] = 10) -> str:
        """A run's state, best nodes and portfolio. By default the served run's."""
        return (await visible_runs()).results(run, top)

    @tool(_READS)
    async def show_node(node: str, run: str | None = None) -> str:
        """A node's report, review and trials."""
        return (await visible_runs()).node(run, node)

    if config.simulator.kind == "brain":

        @tool(_READS)
        async def brain_alphas(
            text: str | None = None, dataset: str | None = None, top: Annotated[int, Field(ge=1, le=200)] = 30
        ) -> str:
            """What the BRAIN account has simulated, latest first. `text` is part of an expression."""
            from agonalpha.mcp.ledger import ledger_text

            return ledger_text(config.simulator, (await bench.open())[1].settings, text, dataset, top)

    if allow_submit:

        @tool(ToolAnnotations(read_only_hint=False, destructive_hint=True))
        async def submit(node: str, run: str | None = None) -> str:
            """Submit a node's alpha to BRAIN, if fresh checks allow. It cannot be undone: ask the user first."""
            simulator, _ = await bench.open()
            if not isinstance(simulator, SupportsSubmit):
                raise UsageError("Only an alpha on BRAIN can be submitted.")
            with (await visible_runs()).open(run) as opened:
                record, _ = winner_of(opened.reader, node.zfill(4))
            return f"Alpha {record.id}: {(await simulator.submit(record.id)).state}."

    return server
