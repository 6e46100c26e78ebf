"""What the commands that start a loop share: defaults from loopchart.toml, and help by topic."""

import shlex
from typing import Any

import click

from loopchart.cli.commands import importing
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.terminal import styled, tell

# The first topic that names an option gets it. A name that ends in a hyphen is a prefix.
_TOPICS = {
    "Everyday options": (
        "--criteria",
        "--agent",
        "--validator",
        "--check",
        "--max-iterations",
        "--max-attempts",
        "--max-cost",
        "--max-time",
        "--worktree",
        "--detach",
        "--dry-run",
    ),
    "The agent": ("--model", "--agent-args", "--prices", "--fresh-context", "--fallback-"),
    "The validator": ("--validator-", "--downgrade-model", "--suppress-audit"),
    "The check": ("--hidden-check", "--protect", "--allow"),
    "More limits": (
        "--max-",
        "--stall-limit",
        "--agent-timeout",
        "--idle-timeout",
        "--check-timeout",
        "--limit-wait",
    ),
    "Other options": ("-",),
}


class LoopCommand(click.Command):
    """Its function returns the machine and the recipe to run, or None if there is nothing to do.

    What only running needs is imported late, so that help and completion stay quick.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.epilog = "loopchart.toml can hold defaults for these options; see `loopchart init`."
        self.params.append(
            click.Option(
                ["--no-config"], is_flag=True, expose_value=False, help="Ignore loopchart.toml."
            )
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # which is on while the shell completes a word
            given, _, named = self.make_parser(ctx).parse_args(list(args))
            if not (self.get_help_option(ctx) in named or given.get("no_config") is True):
                self._take_defaults(ctx, given)
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter as error:
            if error.param is not None and error.param.name in ("agent", "check"):
                hint = "Give it here, or once for all runs with `loopchart init`."
                raise click.MissingParameter(hint, ctx, error.param) from None
            raise

    def invoke(self, ctx: click.Context) -> ExitCode:
        with importing():
            from loopchart.cli.driving import start_run

        if (planned := super().invoke(ctx)) is None:
            return ExitCode.SUCCESS
        machine, recipe = planned
        return start_run(machine, recipe, ctx.params)

    def _take_defaults(self, ctx: click.Context, given: dict[str, Any]) -> None:
        with importing():
            from loopchart.cli.config import trusted_config

        if (config := trusted_config()) is None:
            return
        tell(styled(f"using {config.path}", dim=True))
        params = {param.opts[0][2:].replace("-", "_"): param for param in self.params}
        if "worktree" not in params:  # a backlog always has worktrees
            given = given | {"worktree": True}
        ctx.default_map = {
            str(params[key].name): _as_typed(value, params[key])
            for key, value in config.defaults(given).items()
            if key in params
        }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for topic, flags in _TOPICS.items():
            rows = []
            for flag in flags:
                for option in [each for each in left if _fits(each.opts[0], flag)]:
                    left.remove(option)
                    rows.append(option.get_help_record(ctx))
            if any(rows):
                with formatter.section(topic):
                    formatter.write_dl([row for row in rows if row])


def _fits(name: str, flag: str) -> bool:
    return name.startswith(flag) if flag.endswith("-") else name == flag


def _as_typed(value: Any, param: click.Parameter) -> Any:
    if param.multiple or isinstance(value, bool):
        return value
    return shlex.join(value) if isinstance(value, list) else str(value)
