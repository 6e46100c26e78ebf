"""The events that mean the same in every chart. A chart takes the ones it has a use for."""

from typing import Any

from attrs import frozen

from loopchart.engine.usage import Usage


@frozen
class Start:
    """A run's first event. `seed` is unique to the run, for a machine that must mint an id."""

    seed: str


@frozen
class Cancel:
    """The host wants the run to end. A chart without a `cancel` transition is interrupted."""

    reason: str = "cancelled"


@frozen
class Resume:
    """Go on from a pause. `resume` sends it unasked to a pause that takes it, but a `Review`."""


@frozen
class Extend:
    """Raise some of the machine's limits, by name.

    The step itself puts the new limits in `ctx.config`, in any state. An ending reopens only
    if it has an `extend` transition.
    """

    limits: dict[str, Any]


@frozen
class Woke:
    """The outcome of a call to `sleep`."""


@frozen
class TimedOut:
    """A call was stopped at its deadline. Say so with `Actor(timed_out=TimedOut)`."""


@frozen
class Finished:
    """A nested machine came to an ending or a pause. Sent to the part that nested it."""

    result: Any


COMMON_EVENTS: dict[str, type] = {
    "start": Start,
    "cancel": Cancel,
    "resume": Resume,
    "extend": Extend,
    "woke": Woke,
    "timed_out": TimedOut,
    "finished": Finished,
    "usage": Usage,
}
