"""A graph stepped by hand, node by node."""

from loopchart import Graph, Stepper
from loopchart.loops.graph import graph_status
from loopchart.testing import VirtualClock


class Hand:
    """Holds a started run. `requests` has every request that a worker has answered."""

    def __init__(self, *nodes, log=None, stepper=None, **settings):
        self.clock = VirtualClock()
        self.run = stepper or Stepper(
            Graph(nodes, **settings), log=log, fsync=False, clock=self.clock
        )
        self.requests = []
        if stepper is None:
            self.run.start()

    def call(self, node_id, actor="worker"):
        (call,) = [c for c in self.run.pending if c.node == node_id and c.actor == actor]
        return call

    def request(self, node_id):
        return self.call(node_id).args[0]

    def answer(self, node_id, value=None):
        """By default a node answers with its task id."""
        request = self.request(node_id)
        self.requests.append(request)
        return self.run.answer(self.call(node_id), request.task_id if value is None else value)

    def finish(self):
        while self.run.pending:
            call = self.run.pending[0]
            self.answer(call.node) if call.actor == "worker" else self.run.answer(call)
        return self.run.result

    def ran(self, node_id):
        return [request for request in self.requests if request.node_id == node_id]

    def status(self, **options):
        return graph_status(self.run, **options)

    def node(self, node_id):
        return self.status().nodes[node_id]

    @property
    def statuses(self):
        return {node_id: node.status for node_id, node in self.status().nodes.items()}

    @property
    def running(self):
        return [call.node for call in self.run.pending if call.actor == "worker"]
