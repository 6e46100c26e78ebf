"""Teaches a Temporal worker to run machines."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import attrs
from temporalio.plugin import SimplePlugin
from temporalio.worker import (
    Interceptor,
    WorkerConfig,
    WorkflowInterceptorClassInput,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from loopchart.catalog import MachineClasses
from loopchart.integrations.temporal.activity import Calls
from loopchart.integrations.temporal.registry import registry_of
from loopchart.integrations.temporal.troupe import TROUPE, Troupe
from loopchart.integrations.temporal.wire import HEARTBEAT_SECONDS
from loopchart.integrations.temporal.workflow import MachineWorkflow

_LIBRARIES = ("loopchart", "attr", "attrs", "cattrs", "msgspec")


class LoopchartPlugin(SimplePlugin):
    """Pass it to a `Worker`, or to a `Replayer`, in `plugins=`.

    Args:
        machine: The classes of your own machines. The built-in ones are always there.
        **actors: The actors of all the machines that the worker is to run, as for `run`.
    """

    def __init__(self, *, machine: MachineClasses = None, **actors: Any) -> None:
        troupe = Troupe(registry_of(machine), actors)
        modules = {kind.__module__ for kind in troupe.registry.classes} - {"__main__"}
        for kind in troupe.registry.classes:
            if kind.__module__ == "__main__" and attrs.has(kind):
                with suppress(NameError):  # in the sandbox, `__main__` is empty
                    attrs.resolve_types(kind)

        def share_modules(runner: WorkflowRunner | None) -> WorkflowRunner:
            runner = runner or SandboxedWorkflowRunner()
            if not isinstance(runner, SandboxedWorkflowRunner):
                return runner
            # Events are told apart by class, so the sandbox must not import a second copy.
            shared = runner.restrictions.with_passthrough_modules(*_LIBRARIES, *modules)
            return replace(runner, restrictions=shared)

        super().__init__(
            "loopchart",
            workflows=[MachineWorkflow],
            activities=[Calls(troupe).make],
            interceptors=[_HandOver(troupe)],
            workflow_runner=share_modules,
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        # An activity learns that it is cancelled only when a heartbeat is really sent.
        interval = timedelta(seconds=HEARTBEAT_SECONDS)
        config["max_heartbeat_throttle_interval"] = min(
            interval, config.get("max_heartbeat_throttle_interval", interval)
        )
        return super().configure_worker(config)


class _HandOver(Interceptor):
    def __init__(self, troupe: Troupe) -> None:
        self._troupe = troupe

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[TROUPE] = lambda: self._troupe
