"""A machine ties a chart to its configuration, context, events, actors and result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import get_annotations
from typing import Any, ClassVar, Generic, Self, cast

from attrs import define, field, frozen
from typing_extensions import TypeVar

from loopchart.engine.context import Context, RunResult, own_values
from loopchart.engine.definition import Chart, Definition, read_definition
from loopchart.engine.effects import SLEEP, Actor, Call
from loopchart.engine.errors import (
    ActorError,
    ChartError,
    ConfigError,
    EventRefused,
    describe_error,
    suggest,
)
from loopchart.engine.migration import Migration, migration_faults
from loopchart.engine.outline import Outline
from loopchart.engine.prover import Bound, Declaration
from loopchart.engine.states import StateKind
from loopchart.engine.table import Shared, State

Limit = TypeVar("Limit", int, float)
Result_co = TypeVar("Result_co", covariant=True, default=Any)
Context_co = TypeVar("Context_co", covariant=True, default=Any)


@frozen
class Rest:
    """Where a run stands when no call is pending. Logged, so it can be read without the code.

    Attributes:
        cause: Tells apart the ways into one status, such as a question and a stall.
    """

    status: str
    kind: StateKind
    reason: str | None = None
    cause: str | None = field(default=None, eq=False, repr=False)

    @property
    def word(self) -> str:
        """What people are shown."""
        return self.cause or self.status


@frozen
class Legend:
    """A table of policy that is data rather than transitions, drawn beside the chart."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@frozen
class Share:
    """What one piece of a run may spend. None is no limit."""

    tokens: int | None = None
    cost_usd: float | None = None
    time_ms: int | None = None

    def cap(self, name: str, own_limit: Limit | None) -> Limit | None:
        """The lower of a machine's own limit and this share's field `name`."""
        limits: list[Limit | None] = [own_limit, getattr(self, name)]
        return min((limit for limit in limits if limit is not None), default=None)


@frozen
class Brief:
    """What a machine is told by the part that nests it.

    Attributes:
        instruction: Goes before the machine's own prompt.
        material: Goes after it: upstream answers and feedback, already fenced.
    """

    instruction: str = ""
    material: str = ""
    share: Share = Share()

    def around(self, prompt: str) -> str:
        return "\n\n".join(filter(None, (self.instruction, prompt, self.material)))


class Machine(Shared, Generic[Result_co, Context_co]):
    """Subclass it with the loop's configuration as fields: by attrs, as a dataclass or a model.

    Only `chart` is needed. `context`, `events` and `actors` need name only what cannot be
    inferred from the chart and its rules' annotations. The type parameters are the result's
    class and the context's.

    Attributes:
        name: What logs call the machine. The class's name by default.
        version: Raise it when decisions, states or fields change. Wording may change freely.
        migrations: How to read older logs: one for each step up, by the version that it leads from.
        chart: Its states and transitions.
        context: The `Context` subclass that its guards and actions get.
        events: The payload class of each of the chart's own events.
        actors: The actors that its actions call.
        limits: The fields that `Extend` may raise.
        token_cancels: Whether a `CancelToken` sends it `Cancel`, or only interrupts it.
        part_charts: The charts that its `parts` follow, by name.
    """

    __slots__ = ()

    name: ClassVar[str]
    version: ClassVar[int] = 1
    migrations: ClassVar[Mapping[int, Migration]] = {}
    chart: ClassVar[Chart]
    context: ClassVar[type[Context[Any]]] = Context
    events: ClassVar[Mapping[str, type]] = {}
    actors: ClassVar[Mapping[str, Actor]] = {}
    limits: ClassVar[tuple[str, ...]] = ()
    token_cancels: ClassVar[bool] = True
    part_charts: ClassVar[Mapping[str, Chart]] = {}
    compiled: ClassVar[Definition]
    _written: ClassVar[dict[str, Any]] = {"context": None, "actors": {}}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "compiled" in vars(cls):  # a decorator is making the class again, with slots
            return
        cls._written = {
            name: vars(cls)[name] for name in ("context", "actors") if name in vars(cls)
        }
        if hasattr(cls, "chart"):
            cls.compiled = definition = _read_machine(cls)
            cls.context = definition.context
            actors = {name: each for name, each in definition.actors.items() if name != SLEEP}
            if actors != cls.actors:
                cls.actors = actors

    def result(self, state: str, ctx: Any) -> Result_co:
        """What a run returns when it rests in `state`."""
        return cast(Result_co, RunResult(state, own_values(ctx)))

    def rest(self, state: str, ctx: Any) -> Rest:
        """The result in a word and a reason, for the log and the command line."""
        kind = self.compiled.table.states[state].kind
        return Rest(state, StateKind.PAUSE if kind is StateKind.ACTIVE else kind)

    @classmethod
    def example(cls) -> Self:
        """The configuration to draw or prove when only the class is named."""
        try:
            return cls()
        except TypeError as error:
            raise ConfigError(
                f"{cls.__name__} needs configuration: give its fields defaults, define "
                f"example(), or name an instance ({error})"
            ) from None

    def legend(self) -> Legend | None:
        return None

    def declaration(self) -> Declaration:
        """What the prover must know beside the chart."""
        return Declaration()

    def bound(self) -> Bound | None:
        """The worst case with no operator, by arithmetic alone.

        A proof checks it, and the step stops a run that would ask for more calls.
        """
        return None

    def parts(self, ctx: Any) -> Iterable[tuple[str, str, Context[Any]]]:
        """The name, chart name and context of each lifecycle that runs beside the root's."""
        return ()

    def entered(self, ctx: Any, state: str) -> None:
        """Take note that one of the `parts` has changed state. Its actions run next."""

    def follow_ups(self, ctx: Any, asked: Sequence[Call]) -> Iterable[tuple[str | None, object]]:
        """The messages that a machine with `parts` sends at the end of every step.

        Each is a part's name, or None for the root, and an event. It is taken in full before
        the next is asked for, so a generator never sends one that has gone out of date.

        Args:
            asked: The step's calls so far. None has been made yet.
        """
        return ()

    def must_wait(self, call: Call, stopped: Iterable[Call], running: int) -> bool:
        """Whether a call waits for some that were told to stop, and have not yet ended.

        By default it does, so that a retry never overlaps them. `running` counts those too.
        """
        return True

    def reconfigured(self, ctx: Any) -> None:
        """A person has mended the run, and this is now `ctx.config`. Bring the rest up to date."""

    def briefed(self, brief: Brief) -> Self:
        """This configuration as it runs when nested. By default it ignores the brief."""
        return self

    def answer(self, result: Any) -> Any:
        """What a nested run that ended well hands on. A logged run needs it to be loggable."""
        return result.values if isinstance(result, RunResult) else result

    def nested(self) -> Iterable[tuple[str | None, "Machine[Any]"]]:
        """Each machine that this configuration can nest, with the part that nests it."""
        return ()

    def needs_actor(self, name: str) -> bool:
        """Whether this configuration can call one of the machine's own actors."""
        return True

    def outlines(self) -> tuple[Outline, ...]:
        """Every chart that a run can step, the root's first."""
        _, *inner = classes_of(self).values()
        return (*self.compiled.outlines, *(each.compiled.outlines[0] for each in inner))

    def observe(self, ctx: Any, event: object, node: str | None, late: bool) -> None:
        """Take note of an event that moves nothing: a running call's report, or a late outcome.

        Its usage has been counted already.
        """

    def actor_error(self, call: Call, cause: BaseException) -> ActorError:
        """The error for an exception that the actor's declaration does not make an event of."""
        return ActorError(
            f"{call.actor} failed on call {call.number}: {describe_error(cause)}", call.actor
        )


@define
class Nest:
    """Run a machine in place of a call. Its result comes back as `Finished`.

    The step fills in the fields after `continues`.

    Attributes:
        continues: The `part` of an earlier one. If that was stopped during its calls, and is an
            equal machine, it makes them again, and none is started. A proof takes it for a new
            one, which can do no less.
        part: Where the event that a paused machine waits for can be sent.
        owner: The state whose enter action asked for it.
        rest: The ending or pause that the latest `Finished` is about.
        state: The nested machine's, as it rests there.
        context: Likewise.
    """

    machine: Machine[Any]
    continues: str | None = None
    part: str = ""
    owner: str | None = None
    rest: Rest | None = None
    state: State | None = None
    context: Any = None

    def check(self, event: object) -> None:
        """Raises `EventRefused` unless the machine takes the event where it rests."""
        assert self.state is not None
        kinds = self.machine.compiled.event_types
        taken = {kinds[name]: name for name in self.state.events if name != "extend"}
        if (name := taken.get(type(event))) is None:
            wanted = " or ".join(kind.__name__ for kind in taken) or "no event"
            raise EventRefused(f"it takes {wanted}, not {type(event).__name__}")
        if self.state.first_enabled(name, self.context, event) is None:
            raise EventRefused(f"{event!r:.80} passes none of its guards")


def by_name(classes: Iterable[type[Machine[Any]]]) -> dict[str, type[Machine[Any]]]:
    """Refuses two classes under one name, since a log tells them apart by nothing else."""
    found: dict[str, type[Machine[Any]]] = {}
    for each in classes:
        if (other := found.setdefault(each.name, each)) is not each:
            raise ConfigError(
                f"two classes are named {each.name!r}: {other.__module__}.{other.__qualname__} "
                f"and {each.__module__}.{each.__qualname__}. A log could not tell them apart, so "
                'give one a `name = "..."` of its own'
            )
    return found


def classes_of(machine: Machine[Any]) -> dict[str, type[Machine[Any]]]:
    """By name, a machine's own class and then those that it can nest."""
    return by_name([type(machine), *(type(each) for _, each in machine.nested())])


def _read_machine(machine: type[Machine[Any]]) -> Definition:
    try:
        for fault in _field_faults(machine):
            raise ChartError(fault)
        for fault in migration_faults(machine.version, machine.migrations):
            raise ChartError(fault)
        context, actors = _as_written(machine, "context"), _as_written(machine, "actors")
        return read_definition(
            machine.name, machine.chart, machine.part_charts, context, machine.events, actors
        )
    except ChartError as error:
        raise ChartError(f"{machine.__name__}: {error}") from None


def _field_faults(machine: type[Machine[Any]]) -> Iterator[str]:
    """No decorator has run yet, so its fields are told by their annotations."""
    fields = {
        name
        for base in machine.__mro__
        for name, annotation in get_annotations(base).items()
        if "ClassVar" not in str(annotation)
    }
    for name in sorted(fields - {"version"}):
        if name in vars(Machine) or name in get_annotations(Machine):
            yield (
                f"its field {name!r} hides Machine.{name}; rename it or, if you mean to set that, "
                "leave out the annotation"
            )
    if isinstance(limits := machine.limits, str):
        yield f"`limits` must be a tuple: ({limits!r},)"
    for name in (each for each in limits if each not in fields and not hasattr(machine, each)):
        yield f"`limits` names {name!r}, which is not a field{suggest(name, fields)}"


def _as_written(machine: type, name: str) -> Any:
    """A subclass inherits what its bases say, and not what was inferred from their charts."""
    bodies = (vars(base).get("_written", vars(base)) for base in machine.__mro__)
    return next(body[name] for body in bodies if name in body)
