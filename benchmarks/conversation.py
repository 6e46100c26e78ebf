"""The log of a conversation that every call is given and returns whole: python conversation.py"""

import random
import tempfile
import time
from pathlib import Path

from loopchart import AutoLoop, NeedsContinuation, replay, run

MESSAGE_WORDS = 340


def measure(turns: int, shape: str, log: Path) -> str:
    choose = random.Random(0).choices
    words = ["".join(choose("abcdefghij", k=5)) for _ in range(3000)]
    messages: list[str] = []

    def dispatch(prompt, attempt):
        messages.append(" ".join(choose(words, k=MESSAGE_WORDS)))
        if shape == "text":
            return "".join(messages)
        return [{"role": "user", "content": each} for each in messages]

    def verify(conversation, attempt):
        return NeedsContinuation(conversation, "go on")

    began = time.process_time()
    run(AutoLoop("go", turns), dispatcher=dispatch, verifier=verify, log=log, fsync=False)
    ran = time.process_time()
    replay(log)
    return (
        f"| {shape}, {turns} turns | {sum(map(len, messages)) // 1000} "
        f"| {log.stat().st_size // 1000} | {ran - began:.2f} | {time.process_time() - ran:.2f} |"
    )


if __name__ == "__main__":
    print("|  | conversation, KB | log, KB | run, CPU s | replay, CPU s |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for shape in ("messages", "text"):
        for turns in (200, 400):
            with tempfile.TemporaryDirectory() as folder:
                print(measure(turns, shape, Path(folder, "run.jsonl")))
