"""`loopchart ui`"""

import click

from loopchart.cli.commands import WholeNumber
from loopchart.cli.terminal import say, styled, tell
from loopchart.integrations.extras import needs_extra
from loopchart.runs.store import RunStore


@click.command()
@click.option(
    "--port",
    type=WholeNumber(0, 65535),
    default=7417,
    help="The port on 127.0.0.1, or 0 for any free one.  [default: 7417]",
)
def ui(port: int) -> None:
    """Watch and command all runs from a browser.

    It prints an address with a secret token. Whoever has that can act as you.
    """
    with needs_extra("ui"):
        from loopchart.ui.server import serve

    def announce(address: str) -> None:
        say(address)
        tell(styled("Open that address. Ctrl-C stops the server, and no run.", dim=True))

    serve(RunStore(), port, announce)
