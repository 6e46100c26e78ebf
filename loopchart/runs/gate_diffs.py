"""The changes to files that a gate is about."""

from contextlib import suppress
from itertools import groupby

from loopchart.actors.secrets import Secrets
from loopchart.actors.workspace.turn_recorder import from_main_root
from loopchart.engine.errors import LoopchartError
from loopchart.machines.graph.state import NodeContext
from loopchart.runs.stored_run import StoredRun
from loopchart.runs.workspace import RunWorkspace


def gate_diff(stored: StoredRun, gate: NodeContext) -> str:
    """Masked: what the gate's node has changed, and those before it back to an earlier gate."""
    covered, patches = nodes_under_review(gate), []
    with suppress(LoopchartError, OSError):  # the snapshots may have been pruned
        run = RunWorkspace(stored)
        turns = [each for each in run.turns if each.changed and each.after]
        for (is_covered, root), group in groupby(turns, lambda t: (t.node in covered, t.root)):
            span = list(group)
            if is_covered:
                before, after, prefix = (
                    span[0].before,
                    str(span[-1].after),
                    from_main_root(root, ""),
                )
                others = [folder for each in span for folder in each.others]
                patches.append(
                    run.snapshots.at(root).diff(before, after, exclude=others, prefix=prefix)
                )
    return Secrets(folder=stored.folder).mask_diff(b"".join(patches).decode(errors="replace"))


def nodes_under_review(gate: NodeContext) -> set[str]:
    graph, nodes, found = gate.graph, [gate], {gate.config.id}
    for node in nodes:
        config = node.config
        earlier = map(graph.node, (*config.needs, *config.on_signal, *config.on_condition))
        for each in (*earlier, *node.listed_items):
            if each.config.id not in found and not each.config.gate:
                found.add(each.config.id)
                nodes.append(each)
    return found
