"""`loopchart verify`"""

from collections.abc import Iterator

import click
from attrs import asdict

from loopchart.actors.work_folder import Watcher
from loopchart.cli.exit_codes import ExitCode
from loopchart.cli.opening import command_facts
from loopchart.cli.options import json_option, yes_option
from loopchart.cli.signals import Signalled, run_until_signalled
from loopchart.cli.summary import evidence_facts
from loopchart.cli.terminal import (
    Fact,
    excerpt,
    facts,
    inert,
    print_json,
    require_trust,
    spelt_out,
    styled,
    tell,
)
from loopchart.engine.wording import listed
from loopchart.runs import verifying
from loopchart.runs.evidence import grounds_of
from loopchart.runs.stored_run import StoredRun


class _Notices(Watcher):
    def notice(self, node: str | None, text: str) -> None:
        tell(inert(text))


@click.command()
@click.argument("run")
@yes_option
@json_option
def verify(run: str, yes: bool, as_json: bool) -> ExitCode:
    """Judge a run's files again, with no agent.

    It exits 0 only if they are still the files that were judged, and the verdict holds.
    """
    stored = StoredRun.find(run)
    if not (yes or stored.trusted):
        tell(facts((label, spelt_out(each)) for label, each in command_facts(stored.recipe())))
        require_trust()
    try:
        why = verifying.lacks_verdict(stored)
        found = [] if why else run_until_signalled(verifying.verify(stored, _Notices()))
    except Signalled as stopped:
        return stopped.exit_code
    holds = why is None and all(each.holds for each in found)
    if as_json:
        print_json({"verified": holds, "why": why, "checks": list(map(_as_json, found))})
    else:
        heading = styled("verified" if holds else "not verified", fg="green" if holds else "red")
        rows = [("why", why)] if why else [row for each in found for row in _facts(each)]
        click.echo(f"{heading}\n{facts(rows)}")
    return ExitCode.SUCCESS if holds else ExitCode.FAILED


def _facts(found: verifying.Verification) -> Iterator[Fact]:
    if found.node is not None:
        yield "node", found.node
    if found.differences:
        yield "files", f"not those that were judged: {listed(found.differences)}"
    else:
        yield "files", "those that were judged"
    judgement = found.judgement
    yield "check", "passes" if judgement.holds else excerpt(judgement.report)
    yield from evidence_facts([grounds_of(None, judgement.evidence, judgement.holds)])


def _as_json(found: verifying.Verification) -> dict[str, object]:
    return {
        "node": found.node,
        "differences": found.differences,
        "passes": found.judgement.holds,
        "report": found.judgement.report,
        "evidence": asdict(found.judgement.evidence),
    }
