"""Strict reading of the JSON that agents hand back."""

import json
import math
from collections.abc import Mapping
from typing import Any

from loopchart.actors.process.output import cap
from loopchart.actors.secrets import Secrets
from loopchart.audit.nesting import nests_beyond

Schema = Mapping[str, Any]

MAX_NESTING = 50
"""Well within what a log takes, so that no answer stops a run by being unloggable."""


class BadOutput(Exception):
    """An agent's JSON is not what was asked for. The message names the place and the cause."""


def parse_json(text: str | bytes) -> Any:
    """Parse and mask JSON, refusing what is ambiguous: repeated keys, NaN and infinities."""
    try:
        value = json.loads(
            text, object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
        )
        if not nests_beyond(MAX_NESTING, value):
            return Secrets().mask_json(value)
    except ValueError as error:
        raise BadOutput(f"not valid JSON: {Secrets().mask(str(error))}") from None
    except RecursionError:
        pass
    raise BadOutput(f"nested too deeply: the most is {MAX_NESTING} levels")


def validate(value: Any, schema: Schema) -> None:
    """Raise `BadOutput` unless the value fits the JSON Schema. Nothing is coerced or fetched."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    if error := best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value)):
        raise BadOutput(f"at {error.json_path}: {cap(error.message, 400)}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" is given twice')
        found[key] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def closed_object(**properties: Any) -> Schema:
    """An object with exactly these properties, the only kind that codex takes."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
