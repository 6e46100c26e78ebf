"""Reading a workflow file: what it means, and how a faulty one is refused."""

import json
import random
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from loopchart.engine.errors import ConfigError
from loopchart.workflow import load_workflow, workflow_schema
from loopchart.workflow.toml_file import MAX_BYTES

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples/workflow/workflow.toml").read_text()
EVERYTHING = """
agent = "claude"
model = "opus"
max_parallel = 2
max_tokens = "200k"
max_retries = 1
check = "make test"
[conditions.urgent]
test = "at_least"
value = 8
path = "severity"
[nodes.triage]
prompt = "Rate it."
output = "json"
timeout = "1m30s"
backoff = 2
max_cost = "$0.50"
[nodes.fix]
prompt = "Fix it."
on_condition = { triage = "urgent" }
loop = "goal"
agent = "codex"
max_iterations = 5
stall_limit = 0
protect = ["golden/**"]
[nodes.docs]
prompt = "Write."
needs = ["triage"]
loop = "validator"
validator = "codex"
criteria = ["It is short.", "It is true."]
max_attempts = 2
[nodes.page]
command = "notify"
on_signal = { fix = "escalate" }
[nodes.ship]
gate = "Ship?"
needs = ["fix", "docs"]
quorum = 1
"""
A = 'agent = "cat"\n[nodes.a]\nprompt = "p"\n'


@pytest.fixture
def load(tmp_path):
    def load(content, **limits):
        path = tmp_path / "flow.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_workflow(path, **limits)

    return load


def test_every_part_of_a_file_reaches_the_graph(load):
    workflow = load(EVERYTHING)
    graph = workflow.graph
    triage, fix, docs, page, ship = graph.nodes
    assert (graph.max_parallel, graph.max_tokens) == (2, 200_000)
    assert (triage.timeout_ms, triage.backoff_ms, triage.max_cost_usd) == (90_000, 2000, 0.5)
    assert (fix.loop.max_iterations, fix.loop.stall_limit, fix.max_retries) == (5, None, 1)
    assert (docs.loop.validator_retry_max, page.on_signal) == (2, {"fix": "escalate"})
    assert (ship.gate, ship.join, ship.max_retries) == (True, "quorum", 0)
    jobs = workflow.recipe.jobs
    assert (jobs[1].check.command, jobs[1].check.protect) == ("make test", ("golden/**",))
    assert jobs[2].criteria.items == {"AC1": "It is short.", "AC2": "It is true."}


def test_a_default_model_is_not_given_to_another_agent(load):
    assert [job.agent.model for job in load(EVERYTHING).recipe.jobs[:3]] == ["opus", None, "opus"]


def test_defaults_are_finite_and_limits_given_replace_the_files(load):
    graph = load(A).graph
    assert (graph.max_time_ms, graph.nodes[0].timeout_ms) == (86_400_000, 3_600_000)
    assert load(EVERYTHING, max_parallel=5).graph.max_parallel == 5


def test_prompts_and_criteria_are_read_from_beside_the_file(load, tmp_path):
    (tmp_path / "task.md").write_bytes(b"\xef\xbb\xbfOne\r\nTwo\r\n")
    (tmp_path / "criteria.md").write_text("- short\n- true\n")
    workflow = load(
        '[nodes.a]\nagent = "x"\nvalidator = "y"\nloop = "validator"\n'
        'prompt_file = "task.md"\ncriteria = "criteria.md"'
    )
    assert workflow.graph.nodes[0].prompt == "One\nTwo"
    assert len(workflow.recipe.jobs[0].criteria.items) == 2


def test_a_file_saved_on_windows_means_the_same(load):
    assert load("\ufeff" + EXAMPLE.replace("\n", "\r\n")) == load(EXAMPLE)


FAULTS = [
    (A + "need = []", "nodes.a: unknown key 'need' (did you mean 'needs'?)"),
    ("[node.a]", "unknown key 'node' (did you mean 'nodes'?)"),
    (A + '[nodes.b]\nprompt = "p"\nneeds = ["aa"]', "unknown node 'aa' (did you mean 'a'?)"),
    (A + 'needs = ["a"]', "node 'a' is in a cycle"),
    (A + 'needs = "b"', "nodes.a.needs: must be a list in [brackets], not 'b'"),
    (A + "gate = 1", "nodes.a.gate: must be true or false or text in quotes, not 1"),
    (A + 'gate = "false"', "nodes.a.gate: write false without quotes"),
    (A + "max_retries = true", "nodes.a.max_retries: must be a whole number, not true"),
    (A + "max_retries = -1", "nodes.a: max_retries must be at least 0"),
    (A + 'timeout = "soon"', "nodes.a.timeout: 'soon' is not a duration"),
    (A + "timeout = 00:10:00", "nodes.a.timeout: 00:10:00 is a date or a time"),
    (A + "max_cost = inf", "nodes.a.max_cost: is not a number of ordinary size"),
    (A + 'loop = "gaol"', "(did you mean 'goal'?)"),
    (A + 'loop = "goal"', "nodes.a.check: is missing"),
    (A + 'check = "make"', "nodes.a.check: does not go with an agent with no loop"),
    (A + 'command = "make"', "nodes.a.prompt: does not go with a command"),
    (A + "max_revisions = 2", "nodes.a.max_revisions: does nothing without `revises`"),
    (A + 'prices = "cheap"', "nodes.a.prices: the prices 'cheap' must be"),
    (A + "max_cost = 2", "nodes.a.prices: the agent 'cat' reports no cost"),
    ("max_cost = 2\n" + A, "nodes.a.prices: the agent 'cat' reports no cost"),
    ('[nodes.a]\nagent = "cat"', "nodes.a.prompt: is missing"),
    ('[nodes.a]\nagent = "cat"\nprompt_file = "no.md"', "no.md cannot be read"),
    ('[nodes."a b"]\nprompt = "p"', "nodes.'a b'.agent: is missing"),
    ('[nodes.a]\ncommand = " "', "nodes.a: command is empty"),
    ('[nodes.a]\ncommand = "\\u0000"', "nodes.a.command: holds a NUL"),
    (EVERYTHING.replace('output = "json"', ""), "give node 'triage' output = \"json\""),
    (EVERYTHING.replace("value = 8", 'value = "8"'), "conditions.urgent.value: the test"),
    (EVERYTHING.replace('= "urgent"', '= "urgnet"'), "(did you mean 'urgent'?)"),
    (A + "[nodes.a]", "is not valid TOML: Cannot declare"),
    ("[nodes]", "nodes: is empty"),
    (A.encode("utf-16"), "save it as UTF-8"),
    ("a = " + "[" * 5000, "nested more than 32 levels"),
    ("a." * 100_000 + "a = 1", "nested more than 32 levels"),
    ("#" * (MAX_BYTES + 1), "is larger than 4 MiB"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[each[1] for each in FAULTS])
def test_a_faulty_file_is_refused_with_the_place_and_the_cause(load, content, message):
    with pytest.raises(ConfigError, match=r"flow\.toml: ") as refusal:
        load(content)
    assert message in str(refusal.value)


def test_no_mangled_file_gives_anything_but_a_clear_error(load):
    rng, lines = random.Random(5), EVERYTHING.splitlines()
    keys = list(workflow_schema()["definitions"]["NodeTable"]["properties"])
    values = '0 -1 1.5 1e-30 true "" "fix" "auto" "~x" [] [""] [[1]] {} {fix=1} {a=""}'.split()  # noqa: SIM905
    refusals = []
    for _ in range(400):
        mangled, at = lines.copy(), rng.randrange(len(lines))
        key = rng.choice([rng.choice(keys), lines[at].partition(" ")[0]])
        mangled[at : at + rng.randrange(2)] = [f"{key} = {rng.choice(values)}"]
        try:
            load("\n".join(mangled))
        except ConfigError as error:
            refusals.append(str(error))
    assert 200 < len(refusals) < 400
    assert [text for text in refusals if "\n" in text or "Error" in text or "<" in text] == []


def test_the_published_schema_is_current_and_agrees_with_the_reader():
    """`make schemas` writes it again."""
    schema = json.loads((ROOT / "docs/workflow.schema.json").read_text())
    assert schema == workflow_schema()
    Draft7Validator.check_schema(schema)
    is_valid = Draft7Validator(schema).is_valid
    assert is_valid(tomllib.loads(EXAMPLE))
    assert is_valid(tomllib.loads(EVERYTHING))
    assert not is_valid(tomllib.loads(A + "need = []"))


def test_the_manual_names_every_key_and_the_schema_describes_it():
    manual, schema = (ROOT / "docs/workflows.md").read_text(), workflow_schema()
    tables = (schema, *schema["definitions"].values())
    keys = [key for each in tables for key in each.get("properties", {}).items()]
    assert [name for name, _ in keys if f"`{name}`" not in manual] == []
    assert [name for name, key in keys if not key["description"]] == []
