"""`loopchart validate`"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from attrs import evolve, frozen

from loopchart.actors.criteria import Criteria, parse_criteria
from loopchart.actors.secrets import Secrets
from loopchart.actors.settings import AgentSettings
from loopchart.actors.validator import ValidatorActors
from loopchart.actors.workspace.watched import WatchedWorkspace
from loopchart.amounts import format_duration
from loopchart.cli import store
from loopchart.cli.crew_options import (
    agent_options,
    agent_settings,
    seconds_option,
    split_arguments,
)
from loopchart.cli.driving import start_run
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.launch import Fact, Launch, Stage, file_facts
from loopchart.cli.limit_options import doubled_limit, limit_options, limits_given
from loopchart.cli.options import (
    COMMAND,
    prompt_arguments,
    read_named_file,
    read_prompt,
    run_options,
)
from loopchart.cli.terminal import counted, one_line
from loopchart.engine import Step
from loopchart.engine.execution import Execution
from loopchart.engine.table import Transition
from loopchart.machines.validator import (
    DEFAULT_SUBAGENT_TIMEOUT_MS,
    VALIDATOR_RETRIES_AUDIT_FILE,
    Attest,
    Fault,
    Reject,
    ValidatorLoop,
)


@frozen
class ValidateLaunch(Launch):
    worker: AgentSettings
    validator: AgentSettings
    criteria: Criteria
    task: str | None
    downgrade_model: str | None

    def actors(self, machine: ValidatorLoop, stage: Stage) -> dict[str, Any]:
        site = stage.site()
        crew = ValidatorActors(
            self.worker.seat(site),
            self.validator.seat(site, read_only=True),
            self.criteria,
            WatchedWorkspace(site, ignore=[*stage.own_files, VALIDATOR_RETRIES_AUDIT_FILE]),
            self.task,
            self.downgrade_model,
        )
        return {"spawn_validator": crew.spawn_validator, "respawn_worker": crew.respawn_worker}

    def commands(self, machine: ValidatorLoop) -> Iterable[Fact]:
        return [("worker", self.worker), ("validator", self.validator)]

    def limits(self, machine: ValidatorLoop) -> Iterable[str]:
        first = "" if self.task is None else " after the worker's first turn"
        criteria = counted(len(self.criteria.items), "criterion", "criteria")
        yield f"{counted(machine.validator_retry_max, 'validation')} of {criteria}{first}"
        yield f"{format_duration(machine.subagent_timeout_ms)} a validation"
        yield f"{format_duration(machine.worker_timeout_ms)} a turn of the worker"

    def first_turn_ms(self, machine: ValidatorLoop) -> int | None:
        return None if self.task is None else machine.worker_timeout_ms

    def remark(
        self, run: Execution[Any], step: Step, part: str | None, transition: Transition
    ) -> str | None:
        if isinstance(step.payload, Fault):
            return one_line(f"after {step.payload.kind}: {step.payload.message}", 140)
        if isinstance(step.payload, Reject):
            return one_line(f"rejected: {step.payload.summary}", 140)
        if transition.event == "start" and self.task is not None:
            return "once the worker has had its first turn"
        return ""

    def closing_facts(self, run: Execution[Any], stage: Stage) -> Iterable[Fact]:
        ctx: Any = run.root.context
        judged = f"by the judgement of the agent `{self.validator}`, not by a mechanical check"
        yield "verified", Secrets().hide(judged) if isinstance(ctx.verdict, Attest) else "no"
        if ctx.verdict is not None:
            lines = (
                f"{each.criterion_id} {each.status}: {one_line(each.reasoning)}"
                for each in ctx.verdict.findings
            )
            yield "findings", "\n".join(lines)
        attempts = ctx.attempts[-1].attempt_number if ctx.attempts else 0
        yield "attempts", f"{attempts} of {ctx.config.validator_retry_max}"
        yield from file_facts(stage, run)

    def next_command(self, run: Execution[Any], name: str) -> str | None:
        ctx: Any = run.root.context
        at_cap = ctx.attempts[-1].attempt_number >= ctx.config.validator_retry_max
        if at_cap and "extend" in run.root.state.transitions:
            return f"loopchart resume {name} {doubled_limit(run, 'validator_retry_max')}"
        return None


@click.command()
@prompt_arguments
@click.option(
    "--criteria",
    required=True,
    metavar="FILE",
    help="The acceptance criteria: a Markdown list, or one to a line.",
)
@agent_options
@click.option(
    "--validator",
    required=True,
    type=COMMAND,
    metavar="claude|codex|CMD",
    help="The agent that judges, each time in a new conversation.",
)
@click.option("--validator-model", metavar="NAME", help="The validator's model.")
@click.option("--validator-args", metavar="ARGS", default="", help="More arguments for it.")
@click.option(
    "--validator-prices",
    metavar="IN,OUT",
    help="Its prices.  [default: --prices, if it is the worker's agent and model]",
)
@seconds_option("--validator-timeout", DEFAULT_SUBAGENT_TIMEOUT_MS / 1000, "For one validation.")
@click.option("--downgrade-model", metavar="NAME", help="Its model after running out of memory.")
@click.option("--suppress-audit", is_flag=True, help=f"Write no {VALIDATOR_RETRIES_AUDIT_FILE}.")
@limit_options(ValidatorLoop)
@run_options
def validate(
    prompt: str | None,
    prompt_file: str | None,
    log: Path | None,
    as_json: bool,
    dry_run: bool,
    **options: Any,
) -> ExitCode:
    """Have one agent work and another judge it against criteria.

    The worker (--agent) does PROMPT, and gets the findings of each rejection. Without a prompt,
    the work that is already there is judged first.
    """
    hide = Secrets().hide
    given = prompt is not None or prompt_file is not None
    task = hide(read_prompt(prompt, prompt_file)) if given else None
    criteria = parse_criteria(hide(read_named_file(options["criteria"], "the criteria")))
    worker = agent_settings(options)
    alike = (options["validator"], options["validator_model"]) == (worker.name, worker.model)
    validator = evolve(
        worker,
        name=options["validator"],
        model=options["validator_model"],
        args=split_arguments("--validator-args", options["validator_args"]),
        prices=options["validator_prices"] or (worker.prices if alike else None),
        timeout=options["validator_timeout"],
    )
    loop = ValidatorLoop(
        one_line(task or hide(options["criteria"])),
        project_root=store.current_folder(),
        suppress_audit=options["suppress_audit"],
        subagent_timeout_ms=round(validator.timeout * 1000),
        worker_timeout_ms=round(worker.timeout * 1000),
        **limits_given(ValidatorLoop, options),
    )
    launch = ValidateLaunch(worker, validator, criteria, task, options["downgrade_model"])
    return start_run(loop, launch, log, as_json, dry_run)
