"""Times rivals in turn, and prints tables and bars.

A case is a function of a `Watch`. It holds the watch around the work, asserts that the work was
done, and returns how many units of it there were.
"""

import gc
import math
import multiprocessing
import resource
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from statistics import median

from attrs import Factory, define, frozen

ROUNDS = 5
SHORTEST_SAMPLE_SECONDS = 0.04
SLOW_CASE_SECONDS = 8
"""A case that takes longer than this is not repeated. Its figure shows no range."""
MICROSECONDS, MILLISECONDS = 1e6, 1e3


class Watch:
    """Adds up the time for which it is held. `folder` is empty, and on the disk under test."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seconds = 0.0

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, *_exception: object) -> None:
        self.seconds += time.perf_counter() - self._started


Case = Callable[[Watch], int]


@frozen
class Figure:
    """NaN stands for a case that failed."""

    samples: list[float] = Factory(list)

    @property
    def value(self) -> float:
        return median(self.samples) if self.samples else math.nan

    def __truediv__(self, other: "Figure") -> float:
        return self.value / other.value

    def __str__(self) -> str:
        if len(self.samples) < 2:
            return number(self.value)
        half_range = (max(self.samples) - min(self.samples)) / 2
        return f"{number(self.value)} ±{half_range / self.value:.0%}"


def fastest(figures: Iterable[Figure]) -> Figure:
    """A rival that failed could have been the fastest, so that makes the answer unknown."""
    return min(figures, key=lambda each: each.value if each.samples else -math.inf)


def number(value: float) -> str:
    if math.isnan(value):
        return "failed"
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


@define
class Bench:
    folder: Path
    quick: bool
    failures: list[str] = Factory(list)
    _bars: list[tuple[str, ...]] = Factory(list)

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def race(
        self, cases: Mapping[Hashable, Case], scale: float = MICROSECONDS, rounds: int = ROUNDS
    ) -> dict[Hashable, Figure]:
        """The time per unit of each case. A round runs them all, and the next goes backwards."""
        figures = {name: Figure() for name in cases}
        running = list(cases)
        for _ in range(self.size(rounds, 1)):
            for name in running.copy():
                try:
                    seconds, units = self._sample(cases[name])
                except Exception:
                    traceback.print_exc()
                    self.failures.append(str(name))
                    figures[name].samples.clear()
                    running.remove(name)
                    continue
                figures[name].samples.append(scale * seconds / units)
                if seconds > SLOW_CASE_SECONDS and len(figures[name].samples) == 1:
                    running.remove(name)
            running.reverse()
        return figures

    def table(self, title: str, note: str, cells: Mapping[tuple[str, str], object]) -> None:
        """`cells` is keyed by row and column."""
        rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        lines = [[row, *(str(cells.get((row, column), "")) for column in columns)] for row in rows]
        _print_table(title, note, ["", *columns], lines)

    def bar(
        self,
        claim: str,
        measured: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        unit: str = "x",
    ) -> None:
        if at_least is not None:
            target, met = f"at least {at_least:g}{unit}", measured >= at_least
        else:
            target, met = f"at most {at_most:g}{unit}", measured <= at_most
        if math.isnan(measured):
            self._bars.append((claim, target, "", "**not measured**"))
        else:
            self._bars.append(
                (claim, target, number(measured) + unit, "met" if met else "**missed**")
            )

    def print_bars(self) -> None:
        if self._bars:
            note = "Ratios are of the medians above."
            _print_table("The bars", note, ["", "bar", "measured", "verdict"], self._bars)

    def _sample(self, case: Case) -> tuple[float, int]:
        seconds, units = 0.0, 0
        gc.collect()
        # A brief case is repeated within its sample, unless its set-up makes that slow.
        give_up = time.monotonic() + (0 if self.quick else 5 * SHORTEST_SAMPLE_SECONDS)
        while not units or (seconds < SHORTEST_SAMPLE_SECONDS and time.monotonic() < give_up):
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                watch = Watch(Path(folder))
                units += case(watch)
            assert units, "the case did no work"
            assert watch.seconds, "the case never held its watch"
            seconds += watch.seconds
        return seconds, units


def peak_bytes(function: Callable[..., object], *args: object) -> int:
    """The peak resident memory of a new process that makes this call."""
    # A spawned process would start from this one's peak.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(_call_for_peak, (function, args))


def _call_for_peak(function: Callable[..., object], args: tuple[object, ...]) -> int:
    function(*args)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _print_table(title: str, note: str, head: list[str], rows: Iterable[Iterable[str]]) -> None:
    print(f"\n## {title}\n\n{note}\n")
    for row in (head, ["---", *["---:"] * (len(head) - 1)], *rows):
        print(f"| {' | '.join(row)} |", flush=True)
