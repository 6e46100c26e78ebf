"""How the records of one version of a machine are read by the next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from loopchart.engine.table import Rule

Convert = Callable[[Any], Any]
"""Takes stored JSON as the older version wrote it, and returns it as the newer one would."""


@frozen(kw_only=True)
class Migration:
    """What changed from one version of a machine to the next.

    An older version's records are followed, not decided again: each event takes whichever of
    today's transitions leads to the recorded state. So a changed guard needs only `Migration()`,
    and so does a new field that has a default. Every key is a name in the older version.

    Args:
        states: New names. A state that was split has several, and today's guards choose.
        events, actors: New names.
        config: Converts the configuration.
        payloads: By event, converts its payload.
        arguments: By actor, converts the list of a call's arguments.
        result: Converts the result.
        transitions: By source, event and target, the actions to run for a transition that
            today's chart lacks, or on which it makes other calls.
    """

    states: Mapping[str, str | tuple[str, ...]] = field(factory=dict)
    events: Mapping[str, str] = field(factory=dict)
    actors: Mapping[str, str] = field(factory=dict)
    config: Convert | None = None
    payloads: Mapping[str, Convert] = field(factory=dict)
    arguments: Mapping[str, Convert] = field(factory=dict)
    result: Convert | None = None
    transitions: Mapping[tuple[str, str, str], Sequence[Rule]] = field(factory=dict)


def migration_faults(version: object, migrations: object) -> Iterator[str]:
    """A machine may also have a `version` or `migrations` of its own meaning, such as a field."""
    steps = migrations if isinstance(migrations, Mapping) else {}
    listed = migrations if isinstance(migrations, list | tuple) else [migrations]
    if Migration in steps.values() or any(isinstance(each, Migration) for each in listed):
        yield "give each migration the version that it leads from: migrations = {1: Migration()}"
    if any(isinstance(each, Migration) for each in steps.values()):
        wanted = range(version - len(steps), version) if type(version) is int else range(0)
        if set(steps) != set(wanted) or wanted.start < 1:
            yield (
                f"version {version!r} does not follow migrations from {list(steps)}; each leads "
                "from its key to the next whole number, and the last to `version`"
            )
