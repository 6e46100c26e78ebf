"""`loopchart auto`"""

from pathlib import Path
from typing import Any

import click
from attrs import frozen

from loopchart.actors.auto import AutoActors
from loopchart.actors.secrets import Secrets
from loopchart.cli.checked_launch import CheckedLaunch
from loopchart.cli.crew_options import agent_options, agent_settings, check_options, check_settings
from loopchart.cli.driving import start_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.launch import Stage
from loopchart.cli.limit_options import doubled_limit, limit_options, limits_given
from loopchart.cli.options import prompt_arguments, read_prompt, run_options
from loopchart.engine.execution import Execution
from loopchart.machines.auto import AutoLoop, AutoLoopStatus


@frozen
class AutoLaunch(CheckedLaunch):
    def actors(self, machine: AutoLoop, stage: Stage) -> dict[str, Any]:
        crew = AutoActors(*self.crew(stage))
        return {"dispatcher": crew.dispatcher, "verifier": crew.verifier}

    def last_check(self, ctx: Any) -> str | None:
        return ctx.result.get("check") if isinstance(ctx.result, dict) else None

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        if run.root.state.name != AutoLoopStatus.EXHAUSTED:
            return None
        return f"loopchart resume {name} {doubled_limit(run, 'max_iterations')}"


@click.command()
@prompt_arguments
@agent_options
@check_options
@limit_options(AutoLoop)
@run_options
def auto(
    prompt: str | None,
    prompt_file: str | None,
    log: Path | None,
    as_json: bool,
    dry_run: bool,
    **options: Any,
) -> ExitCode:
    """Run an agent, then a check, until the check passes.

    While the check fails, its output goes back to the agent with the prompt.
    """
    task = Secrets().hide(read_prompt(prompt, prompt_file))
    loop = AutoLoop(task, **limits_given(AutoLoop, options))
    launch = AutoLaunch(agent_settings(options), check_settings(options))
    return start_run(loop, launch, log, as_json, dry_run)
