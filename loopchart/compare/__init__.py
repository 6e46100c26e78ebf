"""Compares a lone agent, a supervised one and a team on one budget.

These names are the root of that fairness, and need no extra. `loopchart compare` runs the rest.
"""

from loopchart.compare.budget import (
    Arm,
    BenchBudget,
    RowBudget,
    assert_budget_match,
    budget_descriptor,
    leaf_budget_fields,
    leaf_task_spec,
)
from loopchart.compare.context import BenchClock, RunnerCtx, assert_distinct_envs, make_bench_clock
from loopchart.compare.tracing import s1_debug_git, set_s1_debug_git

__all__ = [
    "Arm",
    "BenchBudget",
    "BenchClock",
    "RowBudget",
    "RunnerCtx",
    "assert_budget_match",
    "assert_distinct_envs",
    "budget_descriptor",
    "leaf_budget_fields",
    "leaf_task_spec",
    "make_bench_clock",
    "s1_debug_git",
    "set_s1_debug_git",
]
