"""Random graphs, outcomes and commands, and how a graph without races must end."""

from loopchart import AutoLoop, Completed, Extend, Failed, Node, Usage
from loopchart.engine import Cancel
from loopchart.machines.graph import (
    Answer,
    Approve,
    CancelNode,
    Escalate,
    NeedApproval,
    RejectNode,
    Retry,
    ReviseNeeded,
    SendBack,
)


def random_nodes(random):
    nodes, ancestors = [], {}
    for node_id in "abcdefgh"[: random.randint(1, 8)]:
        sources = random.sample(sorted(ancestors), random.randint(0, min(3, len(ancestors))))
        ancestors[node_id] = set(sources).union(*(ancestors[each] for each in sources))
        options = {"needs": [], "on_signal": {}, "on_condition": {}}
        for source in sources:
            match random.randrange(7):
                case 0:
                    options["on_signal"][source] = random.choice(["escalate", "timeout"])
                case 1:
                    options["on_condition"][source] = random.choice(["truthy", "not truthy"])
                case _:
                    options["needs"].append(source)
        if sources:
            options["join"] = random.choice(["all", "all", "settled", "any", "quorum"])
            if options["join"] == "quorum":
                options["quorum"] = random.randint(1, len(sources))
            if random.random() < 0.4:
                options["revises"] = random.choice(sorted(ancestors[node_id]))
        nodes.append(
            Node(
                node_id,
                gate=random.random() < 0.15,
                max_retries=random.choice([0, 0, 1]),
                max_revisions=random.randint(0, 2),
                max_tokens=random.choice([None, None, None, 10]),
                loop=AutoLoop("x", 1) if random.random() < 0.1 else None,
                **options,
            )
        )
    random.shuffle(nodes)
    return nodes


def random_outcome(random, call):
    usage = Usage(random.randint(0, 9), 0.25)
    if call.actor == "verifier":
        return random.choice([Completed(True), Failed(None, "no")])
    if call.actor != "worker":
        return None
    answers = [Answer(random.random() < 0.7, usage)] * 5
    revision = ReviseNeeded(random.choice("xyz"), usage)
    return random.choice([*answers, revision, revision, Escalate("no", usage), NeedApproval(1)])


def random_command(random, nodes):
    node_id = random.choice(nodes).id
    retries = [Retry(node_id), Retry(node_id, "again"), Retry(node_id, dispatch=False)]
    verdicts = [Approve(node_id), RejectNode(node_id), SendBack(node_id, "no")]
    raised = Extend({"max_tokens": random.randint(1, 200)})
    return random.choice([*retries, *verdicts, CancelNode(node_id)] * 3 + [Cancel(), raised])


def expected_ending(nodes, answers):
    """The rules for graphs with no race, worked out input by input with no scheduler."""
    statuses = {}
    handled = {
        source
        for node in nodes
        for source, signal in node.on_signal.items()
        if signal == "escalate"
    }
    for node in sorted(nodes, key=lambda node: node.id):
        transitions = []
        for source in (*node.needs, *node.on_condition):
            wanted = node.on_condition.get(source)
            if statuses[source] == "completed":
                transitions.append(wanted is None or answers[source] == (wanted == "truthy"))
            else:
                transitions.append(
                    None if statuses[source] == "escalated" and source not in handled else False
                )
        for source, signal in node.on_signal.items():
            transitions.append(statuses[source] == "escalated" and signal == "escalate")
        if None in transitions:
            statuses[node.id] = "escalated"
        elif not (any if node.join == "settled" else all)(transitions):
            statuses[node.id] = "skipped"
        else:
            statuses[node.id] = "escalated" if type(answers[node.id]) is Escalate else "completed"
    followed = {source for node in nodes for source in (*node.needs, *node.on_condition)}
    stands = any(statuses[each] == "escalated" for each in statuses.keys() - handled - followed)
    return statuses, "failed" if stands else "succeeded"
