"""Retry and status for a graph run, live or stored."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from attrs import frozen

from loopchart.engine import Step
from loopchart.engine.errors import ConfigError
from loopchart.history import replay
from loopchart.machines.graph import Graph, GraphStatus, NodeStatus, Retry
from loopchart.machines.graph.status import status_of
from loopchart.run_view import RunView
from loopchart.sessions import StrPath
from loopchart.stepper import Stepper


@frozen
class RetryResetReport:
    """What a reset did.

    Attributes:
        reset: The target, the nodes after it, and the losers reopened with them.
        ready: Those of them that could run at once.
        superseded_task_ids: The latest task of each of them that had one.
    """

    target: str
    reset: list[str]
    ready: list[str]
    superseded_task_ids: list[str]


@frozen
class RetryReport(RetryResetReport):
    """What a retry did. `re_dispatched` counts the reset nodes launched in the same step."""

    re_dispatched: int


def retry_node(
    run: Stepper[Any] | StrPath, node_id: str, modify_prompt: str | None = None
) -> RetryReport:
    """Reset a node and everything after it, and launch it.

    The call is made by whoever is driving the run, or by the next `run` or `resume`.

    Raises:
        EventRefused: The node is unknown, or it or one after it is running or blocked.
    """
    return _retry(run, Retry(node_id, modify_prompt))


def reset_node_for_retry(
    run: Stepper[Any] | StrPath, node_id: str, modify_prompt: str | None = None
) -> RetryResetReport:
    """Like `retry_node`, but launches nothing: the node is `ready` until the run's next step."""
    report = _retry(run, Retry(node_id, modify_prompt, dispatch=False))
    return RetryResetReport(node_id, report.reset, report.ready, report.superseded_task_ids)


def graph_status(
    run: RunView[Any] | StrPath, *, since: int | None = None, include_history: bool = False
) -> GraphStatus:
    """A graph run as it stands. A log is only read, so another process may hold it.

    Args:
        since: The `point` of an earlier status, to get only the nodes and signals that are new.
    """
    if since is not None and (type(since) is not int or since < 0):
        raise ConfigError(f"since must be the point of an earlier status, not {since!r:.80}")
    if not isinstance(run, RunView):
        run = replay(run)
    with _steady(run):
        return status_of(run.state, run.context, since, include_history)


def _retry(run: Stepper[Any] | StrPath, command: Retry) -> RetryReport:
    holding = nullcontext(run) if isinstance(run, Stepper) else Stepper.open(run)
    with holding as stepper:

        def send() -> tuple[Step, list[str]]:
            with _steady(stepper):
                return stepper.send(command), list(stepper.context.history.superseded_task_ids)

        step, superseded = stepper._session.ask(send)
    moves = [(node, transition) for node, transition in step.moves if node is not None]
    reset = [node for node, transition in moves if transition.event == "reset"]
    ready = [node for node, transition in moves if transition.target.name == NodeStatus.READY]
    launched = {node for node, transition in moves if transition.target.name == NodeStatus.RUNNING}
    return RetryReport(command.node_id, reset, ready, superseded, len(launched.intersection(reset)))


@contextmanager
def _steady(run: RunView[Any]) -> Iterator[None]:
    """Keeps other threads from stepping the run, which must be a graph's."""
    if not isinstance(run.machine, Graph):
        raise ConfigError(f"this is a run of {run.machine.name}, not of a graph")
    with run._session.lock if isinstance(run, Stepper) else nullcontext():
        yield
