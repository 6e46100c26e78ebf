"""A Pydantic AI `Agent` as a goal's runner, a validator or a graph's worker."""

from loopchart.integrations.extras import needs_extra

with needs_extra("pydantic-ai"):
    from loopchart.integrations.pydantic_ai.goal import goal_runner, pending_approvals
    from loopchart.integrations.pydantic_ai.graph import graph_worker
    from loopchart.integrations.pydantic_ai.validator import validator

__all__ = ["goal_runner", "graph_worker", "pending_approvals", "validator"]
