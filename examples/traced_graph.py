"""Traces a graph with OpenTelemetry, and prints its spans as a tree.

For a real backend, give the provider a `BatchSpanProcessor` with your exporter.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopchart import Graph, Node, Usage, run
from loopchart.integrations.opentelemetry import Tracing
from loopchart.machines.graph import Answer

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("example")


def work(request):
    with tracer.start_as_current_span("ask the model"):
        return Answer(f"{request.node_id} is done", Usage(tokens=500, cost_usd=0.01))


def print_tree(parent=None, depth=0):
    for span in sorted(exporter.get_finished_spans(), key=lambda span: span.start_time):
        if span.parent == parent:
            tokens = span.attributes.get("loopchart.usage.tokens")
            print("  " * depth + span.name + (f" ({tokens} tokens)" if tokens else ""))
            print_tree(span.context, depth + 1)


if __name__ == "__main__":
    graph = Graph([Node("plan"), Node("build", needs=["plan"])])
    run(graph, worker=work, listeners=[Tracing(provider)])
    print_tree()
