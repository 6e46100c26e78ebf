"""The actors that every rival calls. They return at once, so only the framework is timed."""

import random
from functools import cache
from itertools import cycle

SMALL, LARGE = 200, 100_000
PROMPT = "make the tests pass"

_WORDS = ("the", "test", "failed", "in", "parser.py", "line", "42", "def", '"name"', "return\n")
_DISTINCT_TEXTS = 251


@cache
def texts(size: int) -> list[str]:
    """All different, so that nothing is saved by storing a repeated text once."""
    choose = random.Random(0).choices
    return [f"{n} {' '.join(choose(_WORDS, k=size // 3))}"[:size] for n in range(_DISTINCT_TEXTS)]


class Work:
    """Dispatch and verify, `iterations` times in each run. Each call returns a new text."""

    def __init__(self, iterations: int, size: int = SMALL, runs: int = 1) -> None:
        self.iterations, self.size, self.runs = iterations, size, runs
        self.calls = 0
        self._texts = cycle(texts(size))

    def dispatch(self, prompt: str, attempt: int) -> str:
        self.calls += 1
        return next(self._texts)

    def verify(self, draft: str, attempt: int) -> tuple[bool, str]:
        self.calls += 1
        return attempt == self.iterations, next(self._texts)

    async def adispatch(self, prompt: str, attempt: int) -> str:
        return self.dispatch(prompt, attempt)

    async def averify(self, draft: str, attempt: int) -> tuple[bool, str]:
        return self.verify(draft, attempt)

    def checked(self, results: list[str]) -> int:
        """The number of calls, given each run's last text."""
        assert self.calls == 2 * self.iterations * self.runs, self.calls
        assert [len(each) for each in results] == [self.size] * self.runs
        return self.calls
