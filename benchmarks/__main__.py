"""Prints the benchmarks as Markdown. Scratch files go to TMPDIR, which should be on a real disk."""

import gc
import os
import platform
import sqlite3
import sys
import tempfile
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import click
import psutil

from benchmarks.harness import Bench

SECTIONS = (
    "loop",
    "machines",
    "graph",
    "fan_out",
    "memory",
    "replay",
    "commands",
    "workspace",
    "live",
)
PACKAGES = (
    "loopchart",
    "apache-burr",
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "pydantic-graph",
    "dbos",
    "transitions",
)


def describe_machine(folder: Path) -> str:
    cpu, cpuinfo = platform.machine(), Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            cpu = line.partition(":")[2].strip()
    mounts = [each for each in psutil.disk_partitions(all=True) if _holds(each, folder)]
    disk = max(mounts, key=lambda each: len(each.mountpoint))
    return (
        f"{cpu}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{disk.fstype}, {platform.system()} {platform.release()}; "
        f"load {os.getloadavg()[0]:.1f} at the start.\n"
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        + ", ".join(f"{name} {version(name)}" for name in PACKAGES)
        + "."
    )


def _holds(partition, folder: Path) -> bool:
    return folder.resolve().is_relative_to(partition.mountpoint)


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--quick", is_flag=True, help="A smoke run: small sizes, once each.")
def main(sections: tuple[str, ...], quick: bool) -> None:
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")
    modules = [import_module(f"benchmarks.sections.{name}") for name in sections or SECTIONS]
    gc.freeze()  # so that nobody pays for collections that walk the others' modules
    with tempfile.TemporaryDirectory(prefix="loopchart-bench-") as folder:
        bench = Bench(Path(folder), quick)
        print(f"# Benchmarks\n\n{describe_machine(bench.folder)}\n")
        print(
            "A smoke run: these figures mean little."
            if quick
            else "Each figure is a median over interleaved rounds, with half their range."
        )
        for module in modules:
            started = time.monotonic()
            module.measure(bench)
            print(f"{module.__name__}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        bench.print_bars()
    sys.exit(f"failed: {', '.join(bench.failures)}" if bench.failures else 0)


if __name__ == "__main__":
    main()
