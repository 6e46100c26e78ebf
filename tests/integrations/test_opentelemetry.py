"""The real SDK, exporting to memory."""

import asyncio
import runpy
import threading
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support.cli import report

from loopchart import (
    ActorError,
    Attest,
    AutoLoop,
    CancelToken,
    Completed,
    ConfigError,
    GoalLoop,
    Graph,
    Node,
    Stepper,
    Usage,
    ValidatorLoop,
    arun,
    current_call,
    resume,
    run,
)
from loopchart.actors.recipe import AgentSettings, CheckSettings, Recipe
from loopchart.actors.wiring import build_actors
from loopchart.actors.work_folder import Watcher
from loopchart.integrations.opentelemetry import Tracing
from loopchart.machines.goal import GoalVerdict, TaskResult
from loopchart.machines.graph import Answer, Approve, Escalate, ReviseNeeded
from loopchart.runs.store import RunStore
from loopchart.runs.stored_run import work_folder
from loopchart.testing import Script, Slow, VirtualClock

ERROR = trace.StatusCode.ERROR


class Recorder(SimpleSpanProcessor):
    def __init__(self):
        super().__init__(InMemorySpanExporter())
        self.started = 0
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("test").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started += 1

    def listeners(self, **options):
        return [Tracing(self.provider, **options)]

    @property
    def spans(self):
        return self.span_exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])}/{span.name}" if span.parent else span.name

        return sorted(map(path, self.spans))

    def errors(self):
        failed = [span for span in self.spans if span.status.status_code is ERROR]
        return [(span.name, span.attributes["error.type"]) for span in failed]

    def usage(self, name):
        names = ("loopchart.usage.tokens", "loopchart.usage.cost_usd")
        return [tuple(map(span.attributes.get, names)) for span in self.named(name)]


@pytest.fixture
def otel(caplog):
    recorder = Recorder()
    yield recorder
    assert recorder.started == len(recorder.spans), "a span was left open"
    assert trace.get_current_span() is trace.INVALID_SPAN
    complaints = [each for each in caplog.get_records("call") if "opentelemetry" in each.name]
    assert complaints == []


def run_async(machine, **options):
    return asyncio.run(arun(machine, **options))


def verify(result, attempt):
    return Completed(result)


@pytest.mark.parametrize("drive", [run, run_async])
@pytest.mark.parametrize("kind", ["sync", "async", "lambda"])
def test_an_actors_spans_nest_under_its_call_and_the_run_under_the_hosts(otel, drive, kind):
    def dispatch(prompt, attempt):
        with otel.span("model"):
            return "draft"

    async def adispatch(prompt, attempt):
        await asyncio.sleep(0)
        return dispatch(prompt, attempt)

    actor = {"sync": dispatch, "async": adispatch, "lambda": lambda *args: adispatch(*args)}[kind]
    with otel.span("host"):
        drive(AutoLoop("go"), dispatcher=actor, verifier=verify, listeners=otel.listeners())
    assert otel.paths() == [
        "host",
        "host/run auto",
        "host/run auto/call dispatcher",
        "host/run auto/call dispatcher/model",
        "host/run auto/call verifier",
    ]
    assert otel.named("call verifier")[0].attributes["loopchart.to"] == "completed"
    assert otel.named("run auto")[0].attributes["loopchart.status"] == "completed"
    assert otel.errors() == []


@pytest.mark.parametrize("drive", [run, run_async])
def test_nodes_that_overlap_on_threads_keep_their_own_spans(otel, drive, log):
    both = threading.Barrier(2, timeout=10)

    def work(request):
        with otel.span(f"in {request.node_id}"):
            both.wait()

    drive(Graph([Node("a"), Node("b")]), worker=work, listeners=otel.listeners(), log=log)
    assert [path for path in otel.paths() if "/in " in path] == [
        "run graph/node a/call worker/in a",
        "run graph/node b/call worker/in b",
    ]


def test_usage_adds_up_through_loop_node_and_run_and_unknown_cost_is_left_out(otel):
    def runner(spec):
        current_call().report(Usage(10, 0.25))
        current_call().remember("seen", True, Usage(1, 0.25))
        return TaskResult(declared_done=True, tokens=100, cost_usd=1.0)

    run(
        Graph([Node("a", loop=GoalLoop("go")), Node("b", needs=["a"])]),
        runner=runner,
        done_check=Script(GoalVerdict(True, usage=Usage(5, 0.5))),
        worker=lambda request: Answer("ok", Usage(7)),
        listeners=otel.listeners(),
    )
    assert "run graph/node a/loop goal/call runner" in otel.paths()
    assert otel.usage("call runner") == [(111, 1.5)]
    assert otel.usage("loop goal") == otel.usage("node a") == [(116, 2.0)]
    assert otel.usage("node b") == [(7, None)]
    assert otel.usage("run graph") == [(123, None)]


@pytest.mark.parametrize("capture", [False, True])
def test_no_text_leaves_unless_asked(otel, capture):
    graph = Graph([Node("a", prompt="SECRET-prompt"), Node("b", needs=["a"])])
    worker = Script("SECRET-answer", ValueError("SECRET-error"))
    run(graph, worker=worker, listeners=otel.listeners(capture_content=capture))
    with pytest.raises(ActorError):
        run(
            AutoLoop("go"),
            dispatcher=Script(OSError("SECRET-crash")),
            verifier=verify,
            listeners=otel.listeners(capture_content=capture),
        )
    exported = "".join(span.to_json() for span in otel.spans)
    for secret in ("SECRET-prompt", "SECRET-answer", "SECRET-error", "SECRET-crash"):
        assert (secret in exported) is capture
    assert otel.errors() == [
        ("call worker", "ValueError"),
        ("node b", "escalated"),
        ("run graph", "failed"),
        ("call dispatcher", "OSError"),
        ("run auto", "interrupted"),
    ]


def test_a_resume_is_a_new_span_of_the_same_run_and_counts_only_its_own_spend(otel, log):
    task = TaskResult(tokens=100)
    runner = Script(task, OSError(), TaskResult(declared_done=True, tokens=5))
    actors = {"runner": runner, "done_check": Script(GoalVerdict(True))}
    with pytest.raises(ActorError):
        run(GoalLoop("go"), log=log, listeners=otel.listeners(), **actors)
    resume(log, listeners=otel.listeners(), **actors)
    resume(log, listeners=otel.listeners(), **actors)  # it is over, so there is nothing to trace

    first, second = (span.attributes for span in otel.named("run goal"))
    assert first["loopchart.run.id"] == second["loopchart.run.id"]
    assert (first["loopchart.resumed"], second["loopchart.resumed"]) == (False, True)
    assert (second["loopchart.usage.tokens"], second["loopchart.run.tokens"]) == (5, 105)
    _, failed, repeated = (span.attributes for span in otel.named("call runner"))
    assert failed["loopchart.call.id"] == repeated["loopchart.call.id"]
    assert repeated["loopchart.call.repeats"] == 1


def test_a_missed_deadline_is_an_error(otel):
    run(
        ValidatorLoop("T1", suppress_audit=True),
        spawn_validator=Script(Slow(400_000, Attest()), Attest()),
        respawn_worker=Script(),
        clock=VirtualClock(),
        listeners=otel.listeners(),
    )
    assert otel.errors() == [("call spawn_validator", "timeout")]
    assert len(otel.named("call sleep")) == 1


def test_the_loser_of_a_race_is_withdrawn_and_no_error(otel):
    async def work(request):
        await asyncio.sleep(60 if request.node_id == "slow" else 0)

    graph = Graph([Node("slow"), Node("fast"), Node("end", needs=["slow", "fast"], join="any")])
    run(graph, worker=work, listeners=otel.listeners())
    withdrawn = [span for span in otel.spans if "loopchart.call.withdrawn" in span.attributes]
    assert [span.attributes["loopchart.node"] for span in withdrawn] == ["slow"]
    assert (otel.errors(), len(otel.named("run graph"))) == ([], 1)


def test_a_cancelled_calls_late_usage_is_on_its_span(otel):
    cancel = CancelToken()

    def runner(spec):
        cancel.cancel()
        spec.signal.wait(10)
        return TaskResult(tokens=9)

    actors = {"runner": runner, "done_check": Script()}
    run(GoalLoop("go"), cancel=cancel, listeners=otel.listeners(), **actors)
    assert otel.usage("call runner") == otel.usage("run goal") == [(9, None)]


def test_retries_share_a_nodes_span_and_a_revision_starts_another(otel):
    graph = Graph([Node("a", max_retries=1), Node("b", needs=["a"], revises="a")])
    worker = Script(Escalate("no"), "v1", ReviseNeeded("again"), "v2", "good")
    run(graph, worker=worker, clock=VirtualClock(), listeners=otel.listeners())
    nodes = [span for span in otel.spans if span.name.startswith("node")]
    assert [(span.name, span.attributes["loopchart.status"]) for span in nodes] == [
        ("node a", "completed"),
        ("node b", "cancelled"),
        ("node a", "completed"),
        ("node b", "completed"),
    ]


def test_a_run_stepped_by_hand_is_exported_whenever_it_rests(otel):
    stepper = Stepper(Graph([Node("a", gate=True)]), listeners=otel.listeners())
    stepper.answer(stepper.start().calls[0], Answer("v1", Usage(3, 0.5)))
    assert otel.usage("call worker") == [(3, 0.5)]
    stepper.send(Approve("a"))
    statuses = [span.attributes["loopchart.status"] for span in otel.named("run graph")]
    assert statuses == ["waiting", "succeeded"]


def test_one_listener_serves_runs_in_turn_but_not_at_once(otel):
    listeners = otel.listeners()
    actors = {"dispatcher": lambda prompt, attempt: "draft", "verifier": verify}
    with Stepper(AutoLoop("first"), listeners=listeners) as first:
        first.start()
        with pytest.raises(ConfigError, match="make one for each run"):
            run(AutoLoop("second"), listeners=listeners, **actors)
        run(first, **actors)
    run(AutoLoop("third"), listeners=listeners, **actors)
    assert (len(otel.named("run auto")), otel.errors()) == (2, [])


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/traced_graph.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[:5] == [
        "run graph (1000 tokens)",
        "  node plan (500 tokens)",
        "    call worker (500 tokens)",
        "      ask the model",
        "  node build (500 tokens)",
    ]


def test_an_agents_turn_follows_the_conventions_for_generative_ai(tmp_path):
    usage = {"input_tokens": 100, "cache_read_tokens": 20, "output_tokens": 5}
    agent = AgentSettings(f"touch work; {report(usage=usage)}", model="big")
    recipe, recorder = Recipe(agent=agent, check=CheckSettings("true")), Recorder()
    (folder := tmp_path / "work").mkdir()
    work = work_folder(RunStore(), tmp_path / "log", "run", recipe, folder, Watcher())
    loop = AutoLoop("Work.", judge=recipe.check.judge)
    run(loop, **build_actors(loop, recipe, work), listeners=[Tracing(recorder.provider)])
    turn, whole = (
        {key: value for key, value in span.attributes.items() if key.startswith("gen_ai.")}
        for span in recorder.span_exporter.get_finished_spans()
        if "gen_ai.operation.name" in span.attributes
    )
    assert whole == {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "auto"}
    assert (turn["gen_ai.operation.name"], turn["gen_ai.request.model"]) == ("invoke_agent", "big")
    assert (turn["gen_ai.usage.input_tokens"], turn["gen_ai.usage.output_tokens"]) == (120, 5)
