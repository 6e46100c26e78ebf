"""Runs one loop in each library, and counts its lines: `python -m benchmarks.lines`."""

import ast
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAMS = {
    "loopchart": ROOT / "examples/evaluator_optimizer.py",
    "LangGraph": ROOT / "benchmarks/peers/langgraph_evaluator_optimizer.py",
}


def count_lines(program):
    """All but imports and blank lines. The docstring counts. Ruff has formatted both alike."""
    source = program.read_text()
    imports = {
        number
        for node in ast.parse(source).body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for number in range(node.lineno, node.end_lineno + 1)
    }
    lines = enumerate(source.splitlines(), 1)
    return sum(1 for number, line in lines if line.strip() and number not in imports)


if __name__ == "__main__":
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "examples")}
    for library, program in PROGRAMS.items():
        # -P, because benchmarks/peers has a module that is named like LangGraph's package.
        said = subprocess.check_output([sys.executable, "-P", program], env=environment, text=True)
        print(f"{library}: {count_lines(program)} lines\n  {said.strip()}")
