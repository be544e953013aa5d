"""`agonalpha view`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from agonalpha.cli.output import DEFAULT_FOLDER, RunOption, note

PortOption = Annotated[
    int | None, typer.Option(min=0, max=65535, help="The dashboard's port, or the next that is free.  [default: 8765]")
]


def view(run: RunOption = DEFAULT_FOLDER, port: PortOption = None) -> None:
    """Serve a run's dashboard on this machine until Ctrl-C. It only reads, and follows a search that is at work."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        from agonalpha.run import open_run
        from agonalpha.web.access import token_for
        from agonalpha.web.audience import Audience
        from agonalpha.web.hosting import listen

        with open_run(run) as opened:
            opened.findings(test=False)  # loads what the first page would otherwise wait for
        from agonalpha.web.app import server_for

        token = token_for(run)
        listener, where = listen(port, token)
        note(f"{where}\nCtrl-C stops it.")
        server_for(run, token, Audience()).run([listener])
