"""Each arm as one of the built-in machines, with the one budget stamped on every leaf."""

from collections.abc import Iterator

from attrs import evolve

from loopchart.actors.secrets import Secrets
from loopchart.compare.budget import (
    Arm,
    BenchBudget,
    RowBudget,
    budget_descriptor,
    leaf_budget_fields,
    leaf_task_spec,
)
from loopchart.compare.experiment import Experiment, Task
from loopchart.compare.experiment_file import Team
from loopchart.engine.errors import ConfigError
from loopchart.machines.goal import GoalLoop, VerificationKind
from loopchart.machines.graph import Graph, Node
from loopchart.machines.judge.values import JudgeConfig
from loopchart.machines.turns import TurnPolicy


def machine_for(arm: Arm, task: Task, experiment: Experiment) -> GoalLoop | Graph:
    """SOLO and SUP are the same goal loop. They differ in who answers it."""
    budget, timeout_ms = experiment.budget, experiment.file.budget.timeout
    policy = experiment.agent.turn_policy
    prompt = Secrets().hide(task.prompt)
    if arm is not Arm.TEAM:
        return _goal(prompt, budget, budget.max_turns, timeout_ms, policy)
    return Graph(
        tuple(_workers(prompt, task.team, budget, timeout_ms, policy)),
        max_tokens=budget.max_tokens,
        max_cost_usd=budget.max_cost_usd,
        max_time_ms=timeout_ms,
    )


def describe_budget(arm: Arm, machine: GoalLoop | Graph, budget: BenchBudget) -> RowBudget:
    """The amounts are read from the machine, so that the guard judges what really runs."""
    if isinstance(machine, GoalLoop):
        tokens, cost_usd, total = machine.budget_tokens, machine.budget_cost_usd, None
    else:
        tokens, cost_usd = sum(node.max_tokens or 0 for node in machine.nodes), machine.max_cost_usd
        total = sum(node.max_cost_usd or 0 for node in machine.nodes)
    assert tokens is not None
    assert cost_usd is not None
    return budget_descriptor(evolve(budget, max_tokens=tokens, max_cost_usd=cost_usd), arm, total)


def _goal(
    prompt: str, budget: BenchBudget, turns_left: int, timeout_ms: int, policy: TurnPolicy
) -> GoalLoop:
    return GoalLoop(
        prompt,
        min(budget.max_rounds, turns_left),
        verification_kind=VerificationKind.MECHANICAL,
        task_spec=leaf_task_spec(**leaf_budget_fields(budget)),
        budget_tokens=budget.max_tokens,
        budget_cost_usd=budget.max_cost_usd,
        total_timeout_ms=timeout_ms,
        turn_policy=policy,
        judge=JudgeConfig(),
        stall_limit=None,  # the rounds are the bound, and every arm gets all of them
    )


def _workers(
    prompt: str, team: Team, budget: BenchBudget, timeout_ms: int, policy: TurnPolicy
) -> Iterator[Node]:
    if not team:
        raise ConfigError("the team has no workers")
    *others, lead = team
    if budget.max_turns < len(team):
        raise ConfigError(f"max_turns must be at least {len(team)}: one for each of the team")
    if team[lead].gate:
        raise ConfigError(f"{lead!r} leads the team, and the check is its gate: remove gate")
    weights = sum(worker.share for worker in team.values())
    tokens = {name: budget.max_tokens * team[name].share // weights for name in others}
    tokens[lead] = budget.max_tokens - sum(tokens.values())
    for name, worker in team.items():
        if not tokens[name]:
            raise ConfigError(f"max_tokens is too small to give {name!r} a share")
        cost_usd = budget.max_cost_usd * worker.share / weights
        share = evolve(budget, max_tokens=tokens[name], max_cost_usd=cost_usd)
        brief = f"{prompt}\n\nYou are one of a team. {Secrets().hide(worker.prompt)}"
        node = Node(name, needs=worker.needs, max_tokens=share.max_tokens, max_cost_usd=cost_usd)
        if name == lead:
            loop = _goal(brief, share, budget.max_turns - len(others), timeout_ms, policy)
            yield evolve(node, needs=tuple(dict.fromkeys([*others, *worker.needs])), loop=loop)
        else:
            yield evolve(
                node,
                prompt=brief,
                gate=worker.gate,
                data=leaf_budget_fields(share),
                turn_policy=policy,
            )
