"""`transitions` as a bare state machine: the host makes each call, and then fires one trigger."""

from transitions import Machine

from benchmarks.work import PROMPT


class Run:
    def __init__(self, cap):
        self.attempt, self.cap = 1, cap

    def attempts_left(self):
        return self.attempt < self.cap


def plain(work, folder, cleanup):
    machine = Machine(
        model=None,
        states=["dispatching", "verifying", "completed", "exhausted"],
        transitions=[
            ["dispatched", "dispatching", "verifying"],
            ["passed", "verifying", "completed"],
            ["failed", "verifying", "dispatching", "attempts_left"],
            ["failed", "verifying", "exhausted"],
        ],
        initial="dispatching",
        auto_transitions=False,
    )

    def run_once(number):
        machine.add_model(run := Run(work.iterations))
        while run.state == "dispatching":
            draft = work.dispatch(PROMPT, run.attempt)
            run.dispatched()
            done, text = work.verify(draft, run.attempt)
            (run.passed if done else run.failed)()
            run.attempt += 1
        machine.remove_model(run)
        return run.state == "completed" and text

    return run_once
