"""As much of a run as it takes to make one call in another process."""

from types import MethodType
from typing import Any, NoReturn

from msgspec import Raw, Struct

from loopchart.audit.codec import Codec
from loopchart.audit.deltas import pieces_of, text_of
from loopchart.audit.format import Piece, decode, encode
from loopchart.engine import Call, Context, Machine
from loopchart.engine.context import new_context
from loopchart.engine.errors import LoopchartError, UnloggableValue
from loopchart.engine.execution import Execution
from loopchart.engine.part import Part
from loopchart.engine.value_fields import field_names
from loopchart.integrations.temporal.deployment import Deployment

_PLAIN_FIELDS = ("actor", "number", "run_id", "node", "repeats", "asked_at_ms", "elapsed_ms")
_ARGS = 0, "args"
_STAYS_BEHIND = (
    "on Temporal, a graph's configuration and context stay in the workflow. Hand the worker what "
    "it needs in the node's `data`"
)


class CallInput(Struct, omit_defaults=True):
    """The input of a call's activity. Its values are as the codec writes them.

    Attributes:
        config: That of the part which made the call: a machine, or a node of a graph.
        context: The other fields of that part's context, as a delta on `args`, which often repeat
            them. Or else why they are not here.
    """

    machine: str
    part: str | None
    call: dict[str, Any]
    args: Raw
    memos: Any
    run_elapsed_ms: int
    config: Any
    context: list[Piece] | str


class _Absent:
    """Stands in for a machine or a context of which only a few attributes are at hand."""

    def __init__(self, why: str, **at_hand: Any) -> None:
        self._why = why
        vars(self).update(at_hand)

    def __getattr__(self, name: str) -> NoReturn:
        raise LoopchartError(f"cannot read {name!r}: {self._why}")


def input_for(call: Call, run: Execution[Any], now_ms: int, codec: Codec) -> CallInput:
    part, ctx = call.part, call.part.context
    config, args = ctx.config, encode(codec.dump(list(call.args)))
    fields: list[Piece] | str = _STAYS_BEHIND
    if not part.machine.part_charts:
        names = {*field_names(Context), *field_names(type(ctx)), *vars(ctx)} - {"config"}
        try:
            text = encode({name: codec.dump(getattr(ctx, name)) for name in sorted(names)})
            fields = pieces_of(text, {_ARGS: args})
        except UnloggableValue as error:
            fields = f"the context cannot pass through Temporal, since its {error}"
    elif part is run.root:  # a whole graph with each of its calls would cost its size squared
        config = None
    return CallInput(
        part.machine.name,
        part.name,
        {name: getattr(call, name) for name in (*_PLAIN_FIELDS, "timeout_ms", "budget_ms")},
        Raw(args),
        codec.dump(run.memos),
        run.elapsed_at(now_ms),
        codec.dump(config),
        fields,
    )


def call_of(given: CallInput, deployment: Deployment, codec: Codec) -> Call:
    kind = deployment.find(given.machine)
    codec.add_machine(kind)
    machine = config = codec.load(given.config)
    if kind.part_charts:
        machine = _Absent(_STAYS_BEHIND, name=kind.name, compiled=kind.compiled)
        vars(machine).update(actor_error=MethodType(kind.actor_error, machine))
    call = Call(*codec.load(decode(given.args)))
    vars(call).update(given.call)
    call.spec = kind.compiled.actors[call.actor]
    context = _context(kind, config, given, codec)
    call.part = Part(given.part, machine, kind.compiled.table.initial, context, call.node)
    return call


def _context(kind: type[Machine[Any]], config: Any, given: CallInput, codec: Codec) -> Any:
    """Most actors never look at it, so one that cannot be rebuilt fails only when it is read."""
    if isinstance(given.context, str):
        return _Absent(given.context, config=config)
    try:
        context = new_context(kind.context, config)
        for name, data in decode(text_of(given.context, {_ARGS: bytes(given.args)})).items():
            setattr(context, name, codec.load(data))
    except (LoopchartError, ValueError) as error:
        return _Absent(str(error), config=config)
    return context
