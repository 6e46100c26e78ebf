"""What is said before a run starts: its commands, its limits and its worst case."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from loopchart.actors.recipe import Recipe
from loopchart.actors.secrets import Secrets
from loopchart.cli.terminal import Fact
from loopchart.engine import Machine
from loopchart.engine.amounts import format_dollars, format_duration
from loopchart.engine.wording import counted
from loopchart.machines.graph import Graph
from loopchart.machines.validator import ValidatorLoop
from loopchart.proving import rounded_up
from loopchart.runs.limits import limit_name, limits_in_force
from loopchart.runs.prices import calls_in_words, without_retries
from loopchart.workflow.backlog import TICKET


def opening_facts(machine: Machine[Any], recipe: Recipe) -> list[Fact]:
    limits = ", ".join([*_caps(machine, recipe), *_budgets(machine, recipe)])
    return [*command_facts(recipe), ("limits", limits), ("worst case", _worst_case(machine))]


def criteria_facts(recipe: Recipe) -> Iterator[Fact]:
    """Each criterion as it was understood."""
    files = [job.criteria for job in (recipe, *recipe.jobs) if job.criteria]
    if files:
        listed = ("\n".join(map(": ".join, each.items.items())) or "none" for each in files)
        yield "criteria", "\n\n".join(listed)
    if notes := "\n\n".join(each.notes for each in files if each.notes):
        yield "their notes", notes


def command_facts(recipe: Recipe) -> list[Fact]:
    """Every command that a run can execute, with placeholders for its secrets."""
    listed: dict[str, dict[str, None]] = {}
    for job in (recipe, *recipe.jobs):
        where = "" if job.folder == "." else f"  (in {job.folder})"
        for label, command in (
            ("worker" if recipe.validator else "agent", job.agent),
            ("validator", job.validator),
            ("check", job.check and job.check.command),
            ("hidden check", job.check and job.check.hidden),
            ("command", job.command),
            ("set-up", job.setup),
        ):
            if command is not None:
                listed.setdefault(label, {})[f"{str(command).strip()}{where}"] = None
    secrets = Secrets()
    secrets.note_command("\n".join(line for lines in listed.values() for line in lines))
    return [(label, secrets.hide("\n".join(lines))) for label, lines in listed.items()]


def _caps(machine: Any, recipe: Recipe) -> Iterator[str]:
    agent, check = recipe.agent, recipe.check
    if recipe.is_backlog:
        node = next(each for each in machine.nodes if each.id == TICKET)
        turns = counted(node.loop.max_iterations, "turn")
        yield f"{counted(node.max_items, 'ticket')} of at most {turns}"
        yield f"{machine.max_parallel:,} at a time"
    elif isinstance(machine, Graph):
        yield f"{counted(len(machine.nodes), 'node')}, at most {machine.max_parallel:,} at a time"
    elif isinstance(machine, ValidatorLoop) and agent and recipe.criteria:
        first = "" if recipe.task is None else " after the worker's first turn"
        criteria = counted(len(recipe.criteria.items), "criterion", "criteria")
        yield f"{counted(machine.validator_retry_max, 'validation')} of {criteria}{first}"
        yield f"{format_duration(machine.subagent_timeout_ms)} a validation"
        yield f"{format_duration(agent.timeout * 1000)} a turn of the worker"
    elif agent and check:
        yield counted(machine.max_iterations, "iteration")
        yield f"{format_duration(agent.timeout * 1000)} a turn"
        yield f"{format_duration(agent.idle_timeout * 1000)} of silence"
        yield f"{format_duration(check.timeout * 1000)} a check"
        if stall_limit := getattr(machine, "stall_limit", None):
            yield f"{counted(stall_limit, 'iteration')} without a change"


def _budgets(machine: Machine[Any], recipe: Recipe) -> Iterator[str]:
    limits = {limit_name(field): value for field, value in limits_in_force(machine).items()}
    agents = list(filter(None, (recipe.agent, recipe.validator)))
    overshoot = " (a single call may overshoot)" * bool(agents)
    if "max_time" in limits:
        yield f"{format_duration(limits['max_time'])} in all"
    if "max_tokens" in limits:
        yield f"{limits['max_tokens']:,} tokens{overshoot}"
    if "max_cost" in limits:
        enforced = all(agent.build().enforces_budget for agent in agents)
        yield format_dollars(limits["max_cost"]) + ("" if enforced else overshoot)


def _worst_case(machine: Machine[Any]) -> str:
    """The most that a run can take with no operator."""
    bound, untroubled = machine.bound(), without_retries(machine).bound()
    assert bound is not None
    calls = Counter(untroubled.calls)
    retries = sum(bound.calls.values()) - calls.total()
    line = calls_in_words(calls)
    if bound.time_ms is not None:
        line += f", {rounded_up(bound.time_ms)} in all"
    return line + (f"; failed turns can add {retries:,} retries" if retries else "")
