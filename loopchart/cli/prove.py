"""`loopchart prove`"""

from collections.abc import Iterator
from pathlib import Path
from textwrap import fill
from typing import Any

import click
from attrs import evolve

from loopchart import proving
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.limit_options import limit_options, limits_given
from loopchart.cli.lookup import find_machine, is_workflow_file
from loopchart.cli.options import COUNT, json_option
from loopchart.cli.terminal import facts, print_json, say, styled
from loopchart.engine import StateKind
from loopchart.engine.errors import ConfigError
from loopchart.engine.prover.proof import Proof, Verdict
from loopchart.engine.wording import counted
from loopchart.runs.store import RunStore
from loopchart.sessions import new_run_id

_WIDTH = 84
_CODES = {Verdict.VIOLATED: ExitCode.VIOLATED, Verdict.NOT_PROVED: ExitCode.NOT_PROVED}
_COLOURS = {Verdict.VIOLATED: "red", Verdict.NOT_PROVED: "yellow"}


@click.command()
@click.argument("name", metavar="MACHINE")
@limit_options()
@click.option(
    "--max-states",
    type=COUNT,
    default=proving.DEFAULT_MAX_STATES,
    show_default=True,
    help='Past this many, answer "not proved".',
)
@click.option(
    "--log",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where to write a counterexample.  [default: in your state folder]",
)
@json_option
def prove(name: str, max_states: int, log: Path | None, as_json: bool, **options: Any) -> ExitCode:
    """Show that a loop ends, and what its worst case costs.

    MACHINE is auto, goal, validator, graph, node, a workflow file or module:Class. Every outcome
    that its actors could give is tried, and no actor is called.
    """
    if log is not None and log.exists():
        raise ConfigError(f"{log} exists already; name a new file for the counterexample")
    log = log or RunStore().default_log(Path.cwd(), f"counterexample-{new_run_id()}")
    search: dict[str, Any] = {"max_states": max_states, "log": log}
    if name == "node":
        if any(value is not None for value in options.values()):
            raise ConfigError("the node chart has no limits of its own; prove a workflow file")
        proof = proving.prove_node_chart(**search)
    else:
        machine: Any = find_machine(name)
        if limits := limits_given(type(machine), options):
            machine = evolve(machine, **limits)
        is_loop = name in ("auto", "goal", "validator")
        proof = (proving.prove_twice if is_loop else proving.prove)(machine, **search)
        if is_workflow_file(name) and not as_json:  # they are of our charts, and not of the file
            proof = evolve(proof, never_fire=None)
    if as_json:
        print_json(proof)
    else:
        _describe(proof, name)
    return _CODES.get(proof.verdict, ExitCode.SUCCESS)


def _describe(proof: Proof, name: str) -> None:
    claim = proof.reason or f"every run ends or waits for a person ({proof.states:,} states)"
    verdict = styled(proof.verdict, fg=_COLOURS.get(proof.verdict, "green"), bold=True)
    click.echo(verdict + styled(f"  {proof.machine}: {claim}"))
    if proof:
        click.echo(facts((label, text) for label, text in _findings(proof) if text))
    elif (example := proof.counterexample) is not None:
        say(f"\n{example}\n")
        is_own = ":" in name and not is_workflow_file(name)
        replay = f"loopchart replay LOG{f' --machine {name}' if is_own else ''}"
        click.echo(facts([("log", example.log), ("next", f"loopchart show LOG, or {replay}")]))
    elif proving.met_its_limit(proof):
        click.echo(facts([("next", "lower its limits, or raise --max-states")]))


def _findings(proof: Proof) -> Iterator[tuple[str, str]]:
    calls = ", ".join(f"{actor} {n:,}" for actor, n in (proof.max_calls or {}).items())
    if proof.starts_by_waiting:
        calls += ", once a person has answered"
    elif proof.machine == "graph" and proof.with_commands is not None:
        calls += ", until it waits for a person"
    yield "most calls", calls
    backoff_ms, time_ms = proof.max_backoff_ms, proof.max_time_ms
    if backoff_ms:
        yield "backoff", f"at most {proving.rounded_up(backoff_ms)} in all"
    else:
        yield "backoff", "none"
    if time_ms is None:
        yield "time", "no bound: the machine gives some calls no deadline"
    else:
        yield "time", f"at most {proving.rounded_up(time_ms)}, given the timeouts"
    endings = (proof.endings or {}).items()
    yield "endings", ", ".join(status for status, kind in endings if kind is not StateKind.PAUSE)
    yield "waits as", ", ".join(status for status, kind in endings if kind is StateKind.PAUSE)
    if proof.with_commands is not None:
        commands = counted(proof.max_commands, "command")
        yield "operator", f"with {commands}: {proving.bound_in_words(proof.with_commands)}"
    if proof.never_fire:
        yield "never fires", "\n".join(proof.never_fire)
    elif proof.never_fire is not None:
        yield "transitions", "every one can fire"
    for label, texts in (("holds", proof.invariants), ("assumes", proof.assumptions)):
        yield label, "\n".join(fill(text, _WIDTH, subsequent_indent="  ") for text in texts)
