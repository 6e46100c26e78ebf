"""AI-agent loops as explicit state machines: bounded, honest, durable and reviewable."""

import typing as _typing

from loopchart.audit.errors import LogError as LogError
from loopchart.drawing import draw as draw
from loopchart.drawing import write_report as write_report
from loopchart.engine.active_call import current_call as current_call
from loopchart.engine.cancel import CancelToken as CancelToken
from loopchart.engine.errors import ActorError as ActorError
from loopchart.engine.errors import ConfigError as ConfigError
from loopchart.engine.errors import EventRefused as EventRefused
from loopchart.engine.errors import LoopchartError as LoopchartError
from loopchart.engine.errors import RunInterrupted as RunInterrupted
from loopchart.engine.events import Extend as Extend
from loopchart.engine.listener import Listener as Listener
from loopchart.engine.usage import Usage as Usage
from loopchart.history import fork as fork
from loopchart.history import replay as replay
from loopchart.loops.auto import run_auto_loop as run_auto_loop
from loopchart.loops.goal import run_goal as run_goal
from loopchart.loops.graph import reset_node_for_retry as reset_node_for_retry
from loopchart.loops.graph import retry_node as retry_node
from loopchart.loops.validator import run_validator_max_n as run_validator_max_n
from loopchart.machines.auto import AutoLoop as AutoLoop
from loopchart.machines.auto import Completed as Completed
from loopchart.machines.auto import Failed as Failed
from loopchart.machines.auto import NeedsContinuation as NeedsContinuation
from loopchart.machines.goal import GoalLoop as GoalLoop
from loopchart.machines.goal import GoalVerdict as GoalVerdict
from loopchart.machines.goal import TaskResult as TaskResult
from loopchart.machines.goal import TaskSpec as TaskSpec
from loopchart.machines.graph import Graph as Graph
from loopchart.machines.graph import Node as Node
from loopchart.machines.validator import Attest as Attest
from loopchart.machines.validator import Fault as Fault
from loopchart.machines.validator import Reject as Reject
from loopchart.machines.validator import ValidatorLoop as ValidatorLoop
from loopchart.machines.validator import resolve_backoff_ms as resolve_backoff_ms
from loopchart.proving import prove as prove
from loopchart.running import aresume as aresume
from loopchart.running import arun as arun
from loopchart.running import asteps as asteps
from loopchart.running import resume as resume
from loopchart.running import run as run
from loopchart.running import steps as steps
from loopchart.stepper import Stepper as Stepper

if not _typing.TYPE_CHECKING:  # type checkers read `as` above, and cannot follow this
    __all__ = sorted(name for name, value in globals().items() if callable(value))
