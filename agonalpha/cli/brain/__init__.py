"""`agonalpha brain`: the commands for a WorldQuant BRAIN account."""

import typer

from agonalpha.cli.brain import account, alphas, data, simulate
from agonalpha.cli.expressions import ExpressionCommand

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The WorldQuant BRAIN account.")
for command in (account.login, account.sync, data.datasets, data.fields, data.pyramids, alphas.alphas, alphas.edit):
    app.command()(command)
app.command(cls=ExpressionCommand)(simulate.simulate)
app.command("super")(simulate.super_alpha)
