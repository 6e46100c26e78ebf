"""What cannot run, or cannot pass through Temporal, gets a clear error and never hangs."""

import re
import subprocess
import sys

import pytest
from attrs import define, frozen
from support.temporal_crew import OWN_TYPES, Count, Tally, noise
from temporalio.worker import Worker

from loopchart import (
    AutoLoop,
    ConfigError,
    GoalLoop,
    Graph,
    LogError,
    LoopchartError,
    Node,
    current_call,
    replay,
)
from loopchart.engine.errors import RepeatLimit
from loopchart.integrations.temporal import LoopchartPlugin, PayloadTooLarge, TemporalRun

pytestmark = pytest.mark.temporal


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['temporalio'] = None; import loopchart.integrations.temporal"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[temporal]"' in failed.stderr


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"verifer": print}, "did you mean 'verifier'"),
        ({"sleep": print}, "timers"),
        ({"machine": Count()}, "classes of machines"),
    ],
)
def test_a_worker_refuses_what_it_cannot_use(options, why):
    with pytest.raises(ConfigError, match=why):
        LoopchartPlugin(**options)


async def test_a_missing_actor_is_refused_before_any_call(cluster):
    made = []
    plugin = LoopchartPlugin(dispatcher=lambda *args: made.append(args))
    async with Worker(cluster.client, task_queue="short", plugins=[plugin]):
        run = await cluster.start(AutoLoop("go"), "short")
        with pytest.raises(ConfigError, match="needs the actor 'verifier'"):
            await run.result()
    assert made == []


async def test_a_machine_must_be_registered(cluster):
    @frozen
    class Stranger(Count):
        pass

    with pytest.raises(ConfigError, match="'Stranger' is not registered"):
        await (await cluster.start(Stranger())).result()


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ("auto", "not a run"),
        ({"machine": "auto", "config": {"prompt": "go"}}, "configuration cannot be loaded"),
        (
            {"machine": "auto", "config": {"initial_prompt": {"$type": "os.system"}}},
            "imports nothing",
        ),
    ],
)
async def test_bad_input_fails_the_workflow_and_imports_nothing(cluster, given, why):
    await cluster.client.start_workflow("loopchart", given, id=why, task_queue="loops")
    with pytest.raises(LoopchartError, match=why):
        await TemporalRun(cluster.client, why).result()


async def test_ids_options_and_files_are_checked(cluster):
    run = await cluster.start(AutoLoop("1"), id="once")
    await run.result()
    with pytest.raises(ConfigError, match="exists already"):
        await cluster.start(AutoLoop("1"), id="once")
    with pytest.raises(ConfigError, match="max_repeats"):
        await cluster.start(AutoLoop("1"), max_repeats=-1)
    with pytest.raises(ConfigError, match="no workflow 'never'"):
        await TemporalRun(cluster.client, "never").status()
    with pytest.raises(LogError, match="exists already"):
        await run.export_log(await cluster.export(run))


async def test_a_configuration_or_outcome_past_the_payload_limit(cluster):
    with pytest.raises(PayloadTooLarge, match="configuration of auto"):
        await cluster.start(AutoLoop(noise(3_000_000)))
    run = await cluster.start(AutoLoop("huge outcome"))
    with pytest.raises(PayloadTooLarge, match=r"Dispatched would take 3,000,0\d\d bytes"):
        await run.result()
    assert len(cluster.marks("outcome")) == 1


async def test_a_conversation_that_outgrows_the_payload_limit(cluster):
    run = await cluster.start(GoalLoop("wordy"))
    with pytest.raises(PayloadTooLarge, match="resume it locally"):
        await run.result()
    assert len(replay(await cluster.export(run)).context.messages) >= 2


async def test_calls_and_results_that_only_together_pass_the_limit(cluster):
    wide = [Node("source", "bulky", data={"size": 700_000})]
    wide += [Node(f"reader {n}", needs=["source"]) for n in range(8)]
    big = [Node(str(n), "bulky", data={"size": 1_000_000 + 2 * n}) for n in range(5)]
    big += [Node(f"small {n}") for n in range(3)]
    for nodes in (wide, big):
        run = await cluster.start(Graph(nodes, max_parallel=8 if nodes is wide else 1))
        assert (await run.result()).outcome == "succeeded"


async def test_a_context_that_is_not_data_stops_only_an_actor_that_reads_it(cluster):
    @define
    class Haunted(Tally):
        pattern: object = re.compile("a")

    @frozen
    class Seance(Count):
        context = Haunted

    def counter(ticket):
        return current_call().context.total if "peek" in ticket.tags else 1

    plugin = LoopchartPlugin(machine=Seance, types=OWN_TYPES, counter=counter)
    async with Worker(cluster.client, task_queue="haunted", plugins=[plugin]):
        assert (await (await cluster.start(Seance(), "haunted")).result()).number == 4
        with pytest.raises(RepeatLimit, match=r"cannot read 'total'.*Pattern"):
            await (await cluster.start(Seance(tag="peek"), "haunted", max_repeats=0)).result()
