"""The `loopchart` command."""

import os
import signal
import sys
from io import TextIOWrapper

import click

from loopchart.cli.commands import CommandGroup
from loopchart.cli.exit_codes import ExitCode, exit_code_of_error
from loopchart.cli.terminal import complain


@click.group(
    cls=CommandGroup,
    epilog="`loopchart COMMAND --help` lists a command's options. Only success exits 0.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="loopchart")
def cli() -> None:
    """Run AI-agent loops that are bounded, honest about "done", durable and reviewable.

    \b
    loopchart goal "fix the parser" --agent claude --check "pytest -q"
    """


def _mend_streams() -> None:
    """A parent may have closed a stream, and a locale may lack an agent's characters."""
    for name in ("stdin", "stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        elif name == "stdout" and isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unread_output() -> None:
    """Or else Python would fail to flush it on the way out, and exit 120."""
    for descriptor, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def main() -> None:
    _mend_streams()
    if hasattr(signal, "SIGCHLD"):  # if a parent left it ignored, every exit code would be lost
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    stdout = sys.stdout
    try:
        code = cli(prog_name="loopchart", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = ExitCode.BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        code = ExitCode.SIGINT
    except BrokenPipeError:
        code = ExitCode.SIGPIPE
    except SystemExit as error:
        # click and rich meet a closed pipe by exiting 1, which here means that the run failed.
        # click tells of it only by wrapping the stream.
        if sys.stdout is stdout and not isinstance(error.__context__, BrokenPipeError):
            raise
        code = ExitCode.SIGPIPE
    except Exception as error:
        code = exit_code_of_error(error)
        if code is None:
            raise
        complain(error)
    _drop_unread_output()
    sys.exit(code)
