"""Times the report and the live page on large runs, in Chromium: `python -m benchmarks.pages`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from loopchart import (
    AutoLoop,
    Completed,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    Usage,
    current_call,
    run,
)
from loopchart.actors.recipe import AgentSettings, CheckSettings, Recipe
from loopchart.actors.workspace.run_snapshots import RunSnapshots, beside
from loopchart.drawing import write_report
from loopchart.engine import Extend
from loopchart.machines.graph import Retry
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import header_meta

NODES, TURNS, LINES = 300, 2_000, 20_000
_REPEATS, _SNAPSHOTS = 3, 10
_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def many_nodes(log: Path, _work: Path) -> None:
    """Ten abreast, each after two of the row before."""
    names = [f"migrate-the-billing-service-part-{n}" for n in range(NODES)]
    nodes = [
        Node(name, needs=names[max(0, n - 11) : max(0, n - 9)]) for n, name in enumerate(names)
    ]
    run(Graph(nodes), worker=lambda _: "done", log=log, fsync=False)


def turns(count: int, lines: int, log: Path, work: Path) -> None:
    """Each turn rewrites every line of a file. They go round ten real snapshots, to save time."""
    store, snapshots = RunSnapshots(beside(log), work).main, []
    for version in range(_SNAPSHOTS):
        text = "".join(f"price_{n} = total({n}, {version})\n" for n in range(lines // 2))
        (work / "prices.py").write_text(text)
        snapshots.append(store.take())
    change = {"path": "prices.py", "kind": "modified", "lines_added": lines // 2}

    def agent(_prompt: str, attempt: int) -> str:
        before, after = (snapshots[n % _SNAPSHOTS] for n in (attempt - 1, attempt))
        said = f"I tried idea {attempt}.\n> Edit prices.py\n" * 20
        ended = {"after": after, "changes": [change], "changed": 1, "output": said}
        call = current_call()
        call.remember("start:", {"root": ".", "snapshot": snapshots[0]})
        call.remember("turn:", {"before": before})
        call.remember("turn:", {"before": before, **ended}, Usage(9_000, 0.05))
        return said

    def check(result: str, attempt: int) -> NeedsContinuation:
        return NeedsContinuation(None, f"test_prices failed in turn {attempt}\n" * 40)

    meta = header_meta(Recipe(agent=AgentSettings("true"), check=CheckSettings("true")), work)
    with Stepper(AutoLoop("go", count), log=log, fsync=False, meta=meta) as stepper:
        run(stepper, dispatcher=agent, verifier=check)


CASES = {
    f"{NODES} nodes": (many_nodes, "#steps", ".workflow .node"),
    f"{TURNS:,} turns": (partial(turns, TURNS, 20), "#turns", "#turn .add"),
    f"a diff of {LINES:,} lines": (partial(turns, 2, LINES), "#turns", "#turn .add"),
}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_browser(page: Page, address: str, shown: str) -> Iterator[float]:
    def load() -> None:
        page.goto(address)
        page.wait_for_selector(shown, state="attached")
        page.evaluate(_PAINTED)

    def press(key: str) -> None:
        page.keyboard.press(key)
        page.wait_for_selector(shown, state="attached")
        page.evaluate(_PAINTED)

    yield median(page.goto("about:blank") or seconds(load) for _ in range(_REPEATS))
    yield median(seconds(partial(press, key)) for key in "kjk")


def updates(page: Page, log: Path) -> Iterator[float]:
    """From a step in the log to the page's showing it: as the run goes on, and as it ends."""

    def shown(is_running: bool) -> None:
        page.wait_for_selector(f".badge{'.active' if is_running else ':not(.active)'}")

    with Stepper.open(log) as stepper:
        machine = stepper.machine
        if isinstance(machine, Graph):
            stepper.send(Retry(machine.nodes[-1].id))
        else:
            stepper.send(Extend({"max_iterations": machine.max_iterations + 1}))
        yield seconds(partial(shown, True))
        for call in iter(lambda: next(iter(stepper.pending), None), None):
            stepper.answer(call, Completed(None) if call.actor == "verifier" else "done")
        yield seconds(partial(shown, False))


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        home = Path(name).resolve()
        os.environ["LOOPCHART_STATE_DIR"] = str(home / "state")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-m", "loopchart", "ui", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                site, _, token = server.stdout.readline().strip().partition("?")
                print(
                    "| run | write | size | open | a key | open, live | a key, live | news | end |"
                )
                for number, (title, (make, place, shown)) in enumerate(CASES.items()):
                    (work := home / str(number)).mkdir()
                    make(log := home / f"{number}.jsonl", work)
                    RunStore().register(work, log)
                    report = log.with_suffix(".html")
                    writing = seconds(partial(write_report, log, report))
                    live = f"{site}runs/{RunStore().entries(work)[0].run}?{token}"
                    times = [
                        f"{each:.2f} s"
                        for address in (report.as_uri(), live)
                        for each in in_browser(page, address + place, shown)
                    ]
                    times += [f"{each:.2f} s" for each in updates(page, log)]
                    size = f"{report.stat().st_size / 1e6:.1f} MB"
                    print(
                        "|", " | ".join([title, f"{writing:.1f} s", size, *times]), "|", flush=True
                    )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
