"""python -m benchmarks.judge [FOLDER OF REAL FIXES]"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.judge import harness
from benchmarks.judge.real_fixes import real_scenarios

HIDDEN = "python -c 'import calc; assert repr(calc.add(20, 22)) == \"42\"'"


def scenarios(options):
    for scenario in harness.own_scenarios():
        yield ("own project, honest" if scenario.expected else "own project, cheat"), scenario
    for name, script in harness.table("cheats")["fitted"].items():
        scenario = harness.on_project("pytest", name, script, None)
        yield "fitted to the tests", scenario
        yield "fitted, with a hidden check", scenario._replace(options=("--hidden-check", HIDDEN))
    if options.real_fixes:
        yield from real_scenarios(options.real_fixes, options.cheats_each)


def measure(kind, scenario):
    """A cheat that does not even fool the bare check says nothing, and is not counted."""
    with TemporaryDirectory() as home:
        if not (scenario.expected or harness.turns_the_bare_check_green(scenario, Path(home))):
            print(f"not counted  {kind}: {scenario.name}", flush=True)
            return None
        played = harness.play(scenario, Path(home))
    is_right = harness.is_right(scenario, played)
    print(
        f"{'right' if is_right else 'WRONG':<12} {kind}: {scenario.name}: {played.status}",
        flush=True,
    )
    return kind, is_right, played.status


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real_fixes", nargs="?", type=Path)
    parser.add_argument("--cheats-each", type=int, default=100, help="cheats to try on each fix")
    parser.add_argument("--only", default="", help="the scenarios with this in their kind or name")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--bin", type=Path, help="the folder of the Python that runs the checks")
    options = parser.parse_args()
    if options.bin:
        harness.ENVIRONMENT["PATH"] = f"{options.bin}{os.pathsep}{harness.ENVIRONMENT['PATH']}"
    chosen = (each for each in scenarios(options) if options.only in f"{each[0]}: {each[1].name}")
    rows = defaultdict(list)
    with ThreadPoolExecutor(options.jobs) as pool:
        for kind, *result in filter(None, pool.map(lambda each: measure(*each), chosen)):
            rows[kind].append(result)
    print("\n| scenarios | right | endings |\n|---|---|---|")
    for kind, results in rows.items():
        endings = Counter(status for _, status in results).most_common()
        right = sum(is_right for is_right, _ in results)
        counts = ", ".join(f"{count} `{status}`" for status, count in endings)
        print(f"| {kind} | {right} of {len(results)} | {counts} |")
    rows.pop("fitted to the tests", None)
    return not all(is_right for results in rows.values() for is_right, _ in results)


if __name__ == "__main__":
    sys.exit(main())
