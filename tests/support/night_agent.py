"""A stand-in for claude, codex or a command, with seeded faults and a record of its own.

It is obedient: it never spends more dollars than it is told are left. $NIGHT is the folder with
its `plan.json` and its `record.jsonl`, and its first argument says whom it stands in for.
"""

import fcntl
import json
import os
import random
import signal
import sys
import time

NIGHT, (DIALECT, *ARGS) = os.environ["NIGHT"], sys.argv[1:]
TOKENS_A_DOLLAR = 1_000_000
QUICK = ("crash", "lost")
FAULTS = ("outage", "late outage", "limit", "hang", "kill", "term", "question", *QUICK)


def note(**fields):
    with open(f"{NIGHT}/record.jsonl", "a") as file:
        file.write(json.dumps(fields) + "\n")


def record():
    with open(f"{NIGHT}/record.jsonl") as file:
        return [json.loads(line) for line in file]


def option(flag):
    return ARGS[ARGS.index(flag) + 1] if flag in ARGS else None


def emit(**event):
    print(json.dumps(event), flush=True)


def choose(plan, role, resumed):
    """Every fault passes: at most three in a row, and no more crashes than get a retry."""
    everyone = [each for each in record() if "does" in each]
    mine = [each["does"] for each in everyone if each["who"] == [os.getcwd(), role]]
    dice = random.Random(f"{plan['seed']} {os.path.basename(os.getcwd())} {role} {len(mine)}")
    does = dice.choice(FAULTS) if dice.random() < 0.55 else "work"
    so_far = [each["does"] for each in everyone]
    is_barred = (
        (len(mine) >= 3 and "work" not in mine[-3:])
        or (does in QUICK and sum(map(mine.count, QUICK)) >= 2)
        or (does == "lost" and not resumed)
        or (does == "hang" and (role != "worker" or not plan["hangs"] or "hang" in so_far))
        or (does in ("kill", "term") and so_far.count("kill") + so_far.count("term") >= 2)
        or (does == "question" and "question" in so_far)
    )
    return "work" if is_barred else does, dice.choice([0.25, 0.5, 1.0])


class Command:
    """It reports as it goes."""

    resumed = None

    def __init__(self):
        self.left, self.fields = os.environ["LOOPCHART_MAX_COST"], {}
        self.spend(0)

    def report(self, **fields):
        self.fields |= fields
        path = os.environ["LOOPCHART_REPORT_FILE"]
        with open(f"{path}.new", "w") as file:
            json.dump(self.fields, file)
        os.replace(f"{path}.new", path)

    def spend(self, dollars):
        self.report(usage={"output_tokens": round(dollars * TOKENS_A_DOLLAR), "cost_usd": dollars})
        note(spent=dollars, call=os.getpid(), told_of=os.getpid())

    def fail(self, fault):
        if fault != "capped":
            self.report(**{"rate_limited" if fault == "limit" else "unavailable": True})

    def finish(self, output):
        if output.get("blocked"):
            self.report(blocked=output["blocked"])
        elif output.get("done"):
            open(os.environ["LOOPCHART_DONE_FILE"], "w").close()
        elif "done" not in output:
            self.report(output=output)


class Streaming:
    """It tells its session's total only as a turn ends."""

    def __init__(self):
        self.session = self.resumed or f"session-{os.getpid()}"

    @property
    def total(self):
        return sum(each["spent"] for each in record() if each.get("session") == self.session)

    def spend(self, dollars):
        note(spent=dollars, call=os.getpid(), session=self.session)


class Claude(Streaming):
    resumed, left = option("--resume"), option("--max-budget-usd")
    ERRORS = {
        "outage": {"api_error_status": 503, "result": "API Error: 503 service unavailable"},
        "late outage": {"api_error_status": None, "result": "API Error: Connection error."},
        "limit": {"api_error_status": 429, "result": "API Error: Request rejected (429)"},
        "lost": {"api_error_status": 400, "result": "Prompt is too long"},
        "capped": {"subtype": "error_max_budget_usd"},
    }

    def __init__(self):
        super().__init__()
        emit(type="system", subtype="init", session_id=self.session)

    def spend(self, dollars):
        message = {"id": "m", "content": [], "usage": {"input_tokens": 1}}
        emit(type="assistant", message=message)
        super().spend(dollars)

    def result(self, **fields):
        usage = {"m": {"inputTokens": round(self.total * TOKENS_A_DOLLAR)}}
        totals = {"total_cost_usd": self.total, "modelUsage": usage}
        emit(**{"type": "result", "subtype": "success", **totals, **fields})
        note(told_of=os.getpid())

    def fail(self, fault):
        self.result(is_error=True, **self.ERRORS[fault])
        sys.exit(1)

    def finish(self, output):
        self.result(is_error=False, result="Worked.", structured_output=output)


class Codex(Streaming):
    resumed, left = option("resume"), None
    ERRORS = {
        "outage": "Selected model is at capacity. Please try a different model.",
        "late outage": "stream disconnected before completion",
        "limit": "Rate limit reached. Please try again in 50ms.",
        "lost": "Codex ran out of room in the model's context window.",
    }

    def __init__(self):
        super().__init__()
        emit(type="thread.started", thread_id=self.session)

    def spend(self, dollars):
        emit(type="item.completed", item={"type": "reasoning"})
        super().spend(dollars)

    def fail(self, fault):
        emit(type="turn.failed", error={"message": self.ERRORS[fault]})
        sys.exit(1)

    def finish(self, output):
        emit(type="item.completed", item={"type": "agent_message", "text": json.dumps(output)})
        tokens = round(self.total * TOKENS_A_DOLLAR)
        emit(type="turn.completed", usage={"input_tokens": tokens, "output_tokens": 0})
        note(told_of=os.getpid())


def work(plan, role):
    if role == "validator":
        status = "pass" if os.path.exists("finished") else "fail"
        finding = {"criterion_id": "AC1", "status": status, "reasoning": "", "evidence": ""}
        return {"summary": status, "findings": [finding], "remediation_hints": []}
    with open("work", "a") as file:
        file.write("step\n")
    if done := os.path.getsize("work") >= plan["steps"] * len("step\n"):
        open("finished", "w").close()
    return {"signal": "answer", "text": "ok"} if role == "node" else {"done": done, "summary": "ok"}


def main():
    with open(f"{NIGHT}/plan.json") as file:
        plan = json.load(file)
    prompt = sys.stdin.read()
    # A stop must not fall between something that it does and its note of that.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    role = "validator" if "Judge another" in prompt else "node" if "signals" in prompt else "worker"
    agent = {"claude": Claude, "codex": Codex, "command": Command}[DIALECT]()
    with open(f"{NIGHT}/plan.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        does, wanted = choose(plan, role, agent.resumed)
        # Only a goal lets claude and codex ask.
        if does == "question" and DIALECT != "command" and "blocked" not in prompt:
            does = "work"
        note(does=does, who=[os.getcwd(), role], call=os.getpid())
    if does in ("outage", "limit", "lost"):
        return agent.fail(does)
    agent.spend(dollars := min(wanted, float(agent.left or wanted)))
    if does == "late outage":
        return agent.fail(does)
    if does == "crash":
        sys.exit("internal error")
    if does in ("hang", "kill", "term"):
        note(wants=does)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        time.sleep(60)
    if does == "question":
        return agent.finish({"done": False, "summary": "", "blocked": "Which database?"})
    if dollars < wanted and DIALECT == "claude":
        return agent.fail("capped")
    return agent.finish(work(plan, role))


main()
