"""`loopchart completion`"""

import click
from click.shell_completion import get_completion_class

from loopchart.cli.exit_codes import ExitCode


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> ExitCode:
    """Print a script that completes commands, flags and runs' ids.

    \b
    bash  in ~/.bashrc:  eval "$(loopchart completion bash)"
    zsh   in ~/.zshrc:   eval "$(loopchart completion zsh)"
    fish  loopchart completion fish > ~/.config/fish/completions/loopchart.fish
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(ctx.find_root().command, {}, "loopchart", "_LOOPCHART_COMPLETE").source())
    return ExitCode.SUCCESS
