"""A goal played by scripts on a virtual clock."""

from attrs import frozen
from support.drivers import run_async

from loopchart import GoalLoop, resume
from loopchart.machines.goal import GoalResult, GoalVerdict, TaskResult
from loopchart.testing import Script, VirtualClock

WORKED, DECLARED = TaskResult(), TaskResult(declared_done=True)
PASS, FAIL = GoalVerdict(True), GoalVerdict(False, "2 tests fail")


@frozen
class Played:
    result: GoalResult
    specs: list
    checked: list

    @property
    def ending(self):
        return self.result.status, self.result.iterations


def _play(drive, tasks, verdicts, clock):
    runner, check = Script(*tasks), Script(*verdicts)
    result = drive(runner=runner, done_check=check, clock=clock or VirtualClock(), fsync=False)
    return Played(result, [spec for (spec,) in runner.calls], [state for state, _ in check.calls])


def play(tasks, verdicts=(), *, log=None, clock=None, **config):
    goal = GoalLoop("port the parser", **config)
    return _play(lambda **options: run_async(goal, log=log, **options), tasks, verdicts, clock)


def go_on(log, tasks, verdicts=(), *, command=None, clock=None):
    return _play(lambda **options: resume(log, command, **options), tasks, verdicts, clock)
