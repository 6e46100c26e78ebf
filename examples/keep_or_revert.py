"""An agent tries to lower a number. A turn that does not, or that breaks the check, is rewound.

python keep_or_revert.py AGENT CHECK SCORE    # in your project; SCORE prints the number last
"""

import math
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from statemachine import State, StateMachine

from loopchart import Usage, resume, run
from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for
from loopchart.actors.workspace.snapshots import Snapshots
from loopchart.engine import Call, Context, Failure, Machine, Success

HOME = Path(".keep-or-revert")  # the log and the snapshots; with them, a second start resumes


@dataclass
class Worked:
    usage: Usage


@dataclass
class Measured:
    files: str
    score: float | None  # None if the check or the scoring failed


@dataclass
class Climb(Context["KeepOrRevert"]):
    best: Measured | None = None
    turns: int = 0


def work(ctx: Climb, _: object) -> Call:
    ctx.turns += 1
    task = f"Lower the number that `{ctx.config.score}` prints, which is now {ctx.best.score}."
    return Call(ctx.config.agent, f"{task} `{ctx.config.check}` must still pass.")


def measure(ctx: Climb, _: object) -> Call:
    return Call(ctx.config.check, ctx.config.score)


def revert(ctx: Climb, _: object) -> Call:
    return Call(ctx.best.files)


def keep(ctx: Climb, now: Measured) -> None:
    ctx.best = now


def improved(ctx: Climb, now: Measured) -> bool:
    return now.score is not None and (ctx.best is None or now.score < ctx.best.score)


def turns_left(ctx: Climb, _: object) -> bool:
    return ctx.turns < ctx.config.max_turns


@dataclass(frozen=True)
class KeepOrRevert(Machine):
    agent: str = "claude"
    check: str = "make test"
    score: str = "make score"
    max_turns: int = 5

    class chart(StateMachine):
        baseline, measuring = State(initial=True, enter=measure), State(enter=measure)
        deciding, working, reverting = State(), State(enter=work), State(enter=revert)
        finished, broken_at_start = Success(), Failure()

        measured = deciding.from_(baseline, measuring, cond=improved, on=keep)
        measured |= baseline.to(broken_at_start) | measuring.to(reverting)
        worked, reverted = working.to(measuring), reverting.to(deciding)
        deciding.to(working, cond=turns_left)
        deciding.to(finished)

    events = {"measured": Measured, "worked": Worked, "reverted": str}


class Workshop:
    def __init__(self) -> None:
        self.snapshots = Snapshots(HOME / "snapshots", ignore=[HOME])

    async def work(self, agent: str, prompt: str) -> Worked:
        spent = (await agent_for(agent).run(Turn(prompt))).usage
        return Worked(Usage(spent.tokens, spent.cost_usd))

    def measure(self, check: str, score: str) -> Measured:
        files, command = self.snapshots.take(), f"({check}) >&2 && ({score})"
        try:
            number = float(subprocess.check_output(command, shell=True, timeout=1800).split()[-1])
        except (subprocess.SubprocessError, ValueError, IndexError):
            number = math.nan
        return Measured(files, number if math.isfinite(number) else None)

    def revert(self, files: str) -> str:
        return self.snapshots.restore(files).after


if __name__ == "__main__":
    HOME.mkdir(exist_ok=True)
    shop, log = Workshop(), HOME / "run.jsonl"
    actors = {"work": shop.work, "measure": shop.measure, "revert": shop.revert}
    if log.exists():
        print(resume(log, machine=KeepOrRevert, **actors))
    else:
        print(run(KeepOrRevert(*sys.argv[1:]), log=log, **actors))
