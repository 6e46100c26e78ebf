"""Logs worth drawing, made by the real machines on a virtual clock."""

from loopchart import GoalLoop, Graph, Node, Usage, current_call, run
from loopchart.engine.virtual_clock import VirtualClock
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Answer, Escalate, ReviseNeeded
from loopchart.testing import Script, Slow

NEW_YEAR_MS = 1_798_797_600_000
PYTEST_OUTPUT = """\
tests/test_limits.py ..F.                                    [100%]

____________________ test_a_burst_is_refused ____________________
>       assert responses[-1].headers["Retry-After"] == "30"
E       KeyError: 'Retry-After'

1 failed, 3 passed in 0.41s"""


def task(seconds, text, tokens, **more):
    return Slow(seconds * 1000, TaskResult(text=text, tokens=tokens, cost_usd=tokens / 1e5, **more))


def answer(seconds, text, tokens, signal=Answer):
    return Slow(seconds * 1000, signal(text, Usage(tokens, tokens / 1e5)))


def by_node(**scripts):
    """An actor that plays each node's own script."""

    async def actor(*args):
        return await scripts[current_call().call.node](*args)

    return actor


def run_goal_to_its_cap(log):
    return run(
        GoalLoop("Make the rate limiter's tests pass.", 3),
        runner=Script(
            task(48, "I read the tests and sketched a token bucket.", 9_000),
            task(75, "The limiter is in place.", 21_000, declared_done=True),
            task(31, "Fixed the window arithmetic.", 12_000, declared_done=True),
        ),
        done_check=Script(*[Slow(4_000, GoalVerdict(False, PYTEST_OUTPUT))] * 2),
        log=log,
        fsync=False,
        clock=VirtualClock(NEW_YEAR_MS),
    )


RELEASE = Graph(
    [
        Node("plan", "Plan rate limiting for the public API."),
        Node("api", "Add the limiter to the API.", ["plan"], loop=GoalLoop("api", 4)),
        Node("docs", "Document the limits.", ["plan"], max_retries=1, backoff_ms=20_000),
        Node("review", "Review the change.", ["api", "docs"], revises="api", max_revisions=2),
        Node("triage", "Say what went wrong.", on_signal={"api": "escalate"}),
        Node("ship", "Write the release note.", ["review"], gate=True),
    ]
)


def run_release_to_its_gate(log):
    passed = Slow(9_000, GoalVerdict(True))
    return run(
        RELEASE,
        worker=by_node(
            plan=Script(answer(42, "1. A token bucket for each key.\n2. Answer 429.", 6_200)),
            docs=Script(
                answer(35, "the docs build broke", 2_100, Escalate),
                answer(70, "Added a page on limits.", 7_400),
            ),
            review=Script(
                answer(38, "The bucket is not shared between workers.", 8_300, ReviseNeeded),
                answer(31, "Looks right.", 7_000),
            ),
            ship=Script(answer(24, "Requests are now limited to 100 a minute.", 1_900)),
        ),
        runner=Script(
            task(118, "Added the limiter and its tests.", 31_000, declared_done=True),
            task(64, "A refusal now carries Retry-After.", 14_500, declared_done=True),
            task(92, "Moved the bucket to Redis.", 22_800, declared_done=True),
        ),
        done_check=Script(Slow(9_000, GoalVerdict(False, PYTEST_OUTPUT)), passed, passed),
        log=log,
        fsync=False,
        clock=VirtualClock(NEW_YEAR_MS),
    )
