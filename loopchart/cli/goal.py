"""`loopchart goal`"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from attrs import frozen

from loopchart.actors.goal import GoalActors
from loopchart.actors.secrets import Secrets
from loopchart.actors.site import Site
from loopchart.amounts import format_dollars, format_duration
from loopchart.cli.checked_launch import CheckedLaunch
from loopchart.cli.crew_options import agent_options, agent_settings, check_options, check_settings
from loopchart.cli.driving import start_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.launch import Stage
from loopchart.cli.limit_options import doubled_limit, limit_options, limits_given
from loopchart.cli.options import prompt_arguments, read_prompt, run_options
from loopchart.cli.terminal import counted, one_line
from loopchart.engine import StateKind, Step
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.goal import GoalLoop, GoalStatus, GoalVerdict, VerificationKind


@frozen
class GoalLaunch(CheckedLaunch):
    def actors(self, machine: GoalLoop, stage: Stage) -> dict[str, Any]:
        crew = GoalActors(*self.crew(stage))
        return {"runner": crew.runner, "done_check": crew.done_check}

    def limits(self, machine: GoalLoop) -> Iterable[str]:
        yield from super().limits(machine)
        if machine.stall_limit is not None:
            yield f"{counted(machine.stall_limit, 'iteration')} without a change"
        if machine.total_timeout_ms is not None:
            yield f"{format_duration(machine.total_timeout_ms)} in all"
        overshoot = " (a single call may overshoot)"
        if machine.budget_tokens is not None:
            yield f"{machine.budget_tokens:,} tokens{overshoot}"
        if machine.budget_cost_usd is not None:
            enforced = self.agent.seat(Site()).agent.enforces_budget
            yield format_dollars(machine.budget_cost_usd) + ("" if enforced else overshoot)

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        if transition.target.name == "waiting":
            return "for a rate or usage limit to lift"
        progress = self.progress(run)
        if transition.target is transition.source and transition.event == "task_ended":
            return f"{progress}: the agent has not declared done"
        if isinstance(step.payload, GoalVerdict) and step.payload.changed_protected_files:
            files = one_line(", ".join(step.payload.changed_protected_files))
            return f"{progress}: protected files changed: {files}"
        return progress

    def last_check(self, ctx: Any) -> str | None:
        if ctx.verdict is not None:
            return str(ctx.verdict.reason)
        if ctx.check_owed or ctx.error_code or not ctx.iterations:
            return None
        return "none: it runs when the agent declares done, which it has not"

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        ctx: Any = run.root.context
        if run.root.state.kind is StateKind.PAUSE:
            return f"loopchart resume {name}"
        if run.root.state.name == GoalStatus.BUDGET:
            limit = (not ctx.check_owed and ctx.spent_budget()) or "total_timeout_ms"
            return f"loopchart resume {name} {doubled_limit(run, limit)}"
        if run.root.state.name == GoalStatus.MAX_ITERATIONS:
            return f"loopchart resume {name} {doubled_limit(run, 'max_iterations')}"
        return None


@click.command()
@prompt_arguments
@agent_options
@check_options
@limit_options(GoalLoop)
@click.option(
    "--stall-limit",
    type=click.IntRange(min=0),
    default=GoalLoop.example().stall_limit,
    show_default=True,
    metavar="N",
    help="Stop after this many iterations in a row that change no file; 0 never does.",
)
@run_options
def goal(
    prompt: str | None,
    prompt_file: str | None,
    stall_limit: int,
    log: Path | None,
    as_json: bool,
    dry_run: bool,
    **options: Any,
) -> ExitCode:
    """Have an agent work until it says done and a check agrees.

    The agent's word alone never counts, and neither does a check that passes because the agent
    changed the tests. A shell command says done by creating the file $LOOPCHART_DONE_FILE.
    """
    agent = agent_settings(options)
    if options["max_cost"] is not None:
        agent.require_cost()
    loop = GoalLoop(
        Secrets().hide(read_prompt(prompt, prompt_file)),
        verification_kind=VerificationKind.MECHANICAL,
        stall_limit=stall_limit or None,
        max_limit_wait_ms=round(agent.limit_wait * 1000),
        **limits_given(GoalLoop, options),
    )
    return start_run(loop, GoalLaunch(agent, check_settings(options)), log, as_json, dry_run)
