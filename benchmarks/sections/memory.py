"""What a graph holds for each node."""

from benchmarks import footprints
from benchmarks.harness import Bench, number, peak_bytes
from benchmarks.shapes import SHAPES

KB = 1000


def measure(bench: Bench) -> None:
    nodes, few = bench.size(100_000, 5_000), 100
    base = peak_bytes(footprints.run_graph, "chain", few)
    per_node = {
        shape: (peak_bytes(footprints.run_graph, shape, nodes) - base) / (nodes - few) / KB
        for shape in SHAPES
    }
    note = f"The growth of a process's peak resident memory, to build and run {nodes:,} nodes."
    cells = {(shape, "KB per node"): number(size) for shape, size in per_node.items()}
    bench.table("A graph's memory", note, cells)
    for shape, size in per_node.items():
        bench.bar(f"Graph: memory per node ({shape})", size, at_most=3, unit=" KB")
