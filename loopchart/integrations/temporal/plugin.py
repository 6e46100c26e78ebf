"""Teaches a Temporal worker to run machines."""

from collections.abc import Iterable
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.plugin import SimplePlugin
from temporalio.worker import Interceptor, WorkflowInterceptorClassInput

from loopchart.catalog import MachineClasses
from loopchart.integrations.temporal import wire
from loopchart.integrations.temporal.activity import ActivityCaller, OnChunk
from loopchart.integrations.temporal.deployment import Deployment
from loopchart.integrations.temporal.side_effect import run_side_effect
from loopchart.integrations.temporal.workflow import DEPLOYMENT, MachineWorkflow


class LoopchartPlugin(SimplePlugin):
    """Pass it to a `Worker`, or to a `Replayer`, in `plugins=`.

    Args:
        machine: The classes of your own machines. The built-in ones are always there.
        types: Your classes that their values are of, unless an annotation leads to them.
        on_chunk: Called on the worker's event loop, with the workflow's id and each `Chunk` that
            an actor emits here.
        **actors: The actors of all the machines that the worker is to run, as for `run`.
    """

    def __init__(
        self,
        *,
        machine: MachineClasses = None,
        types: Iterable[type] = (),
        on_chunk: OnChunk | None = None,
        **actors: Any,
    ) -> None:
        deployment = Deployment(machine, types, actors)

        @activity.defn(name=wire.CALL_ACTIVITY)
        async def make_call(packed: RawValue) -> RawValue:
            return wire.pack(await ActivityCaller(deployment, on_chunk).run(packed))

        class HandOver(Interceptor):
            def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
                input.unsafe_extern_functions[DEPLOYMENT] = lambda: deployment

        super().__init__(
            "loopchart",
            workflows=[MachineWorkflow],
            activities=[make_call, run_side_effect, _read_log],
            interceptors=[HandOver()],
        )


@activity.defn(name=wire.READ_ACTIVITY)
async def _read_log(packed: RawValue) -> RawValue:
    """A page of the log from an earlier workflow run."""
    workflow_run, offset = wire.unpack(packed, tuple[str, int])
    workflow_id = activity.info().workflow_id
    assert workflow_id is not None
    handle = activity.client().get_workflow_handle(workflow_id, run_id=workflow_run)
    page: RawValue = await handle.query(wire.LOG_QUERY, wire.pack(offset), result_type=RawValue)
    return page
