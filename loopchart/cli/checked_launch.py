"""What `auto` and `goal` share: one agent, one check, and a cap on iterations."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from loopchart.actors.judge.check import Check
from loopchart.actors.seat import Seat
from loopchart.actors.secrets import Secrets
from loopchart.actors.settings import AgentSettings, CheckSettings
from loopchart.amounts import format_duration
from loopchart.cli.launch import Fact, Launch, Stage, file_facts
from loopchart.cli.terminal import counted, excerpt
from loopchart.engine import StateKind
from loopchart.engine.execution import Execution

_LINES_OF_A_CHECK = 4


@frozen
class CheckedLaunch(Launch):
    agent: AgentSettings
    check: CheckSettings

    @abstractmethod
    def last_check(self, ctx: Any) -> str | None:
        """How the check ended when it last ran, or why it has not."""

    def crew(self, stage: Stage) -> tuple[Seat, Check]:
        site = stage.site()
        return self.agent.seat(site, check=self.check.command), self.check.check(
            site, stage.own_files
        )

    def commands(self, machine: Any) -> Iterable[Fact]:
        return [("agent", self.agent), ("check", self.check.command)]

    def limits(self, machine: Any) -> Iterable[str]:
        yield counted(machine.max_iterations, "iteration")
        yield f"{format_duration(self.agent.timeout * 1000)} a turn"
        yield f"{format_duration(self.agent.idle_timeout * 1000)} of silence"
        yield f"{format_duration(self.check.timeout * 1000)} a check"

    def progress(self, run: Execution[Any]) -> str:
        ctx: Any = run.root.context
        return f"iteration {ctx.iterations}/{ctx.config.max_iterations}"

    def closing_facts(self, run: Execution[Any], stage: Stage) -> Iterable[Fact]:
        ctx: Any = run.root.context
        passed = run.root.state.kind is StateKind.SUCCESS
        verified = f"`{self.check.command}` exited 0, with no protected file changed"
        yield "verified", Secrets().hide(verified) if passed else "no"
        if not passed and (report := self.last_check(ctx)):
            yield "last check", excerpt(report, _LINES_OF_A_CHECK)
        yield "iterations", f"{ctx.iterations} of {ctx.config.max_iterations}"
        yield from file_facts(stage, run)
