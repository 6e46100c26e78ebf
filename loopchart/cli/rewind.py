"""`loopchart rewind`"""

import click

from loopchart.cli.commands import WholeNumber
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.files import change_lines, confirm, dont_ask_option, reason_fact
from loopchart.cli.options import json_option
from loopchart.cli.terminal import Fact, facts, print_json, say
from loopchart.runs.workspace import Rewound, RunWorkspace


@click.command()
@click.argument("run")
@click.option("--turn", type=WholeNumber(), help="The turn to go back to; 0 is the start.")
@click.option(
    "--undo",
    type=WholeNumber(),
    is_flag=False,
    flag_value=0,
    metavar="[N]",
    help="Take back the last rewind or merge, or number N in the list that `show` prints.",
)
@dont_ask_option
@json_option
def rewind(run: str, turn: int | None, undo: int | None, yes: bool, as_json: bool) -> ExitCode:
    """Make the files as they were after a turn.

    They are snapshotted first, so this can be undone. Ignored files and git's history are left
    as they are.
    """
    if (turn is None) == (undo is None):
        raise click.UsageError("Give either --turn N or --undo.")
    workspace = RunWorkspace(run, trust=yes)
    confirm("Rewinding", lambda: workspace.preview(turn, undo or None), yes)
    if turn is None:
        rewound, done = workspace.undo(undo or None), "Put the files back"
    else:
        rewound = workspace.rewind(turn)
        done = f"Rewound to turn {turn}" if turn else "Rewound to the start"
    if as_json:
        print_json(rewound)
    else:
        say(done + ", in part" * bool(rewound.not_restored), bold=True)
        click.echo(facts(rewound_facts(rewound, workspace.stored.name)))
    return ExitCode.FAILED if rewound.not_restored else ExitCode.SUCCESS


def rewound_facts(rewound: Rewound, name: str) -> list[Fact]:
    return [
        ("changed", change_lines(rewound.changes)),
        reason_fact("left as is", rewound.not_restored),
        ("to undo", f"loopchart rewind {name} --undo {rewound.number}"),
    ]
