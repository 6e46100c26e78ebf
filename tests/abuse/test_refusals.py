"""Input that is past a limit, or that makes no sense though its hashes are sound."""

import asyncio
import json

import pytest
from support.scenarios import SCENARIOS

from loopchart import fork, replay, run
from loopchart.actors.process.orphans import stop_orphans
from loopchart.audit import DamagedLog, LogError
from loopchart.audit.format import seal
from loopchart.audit.reader import LogReader
from loopchart.engine.amounts import format_duration
from loopchart.engine.errors import ConfigError
from loopchart.workflow import load_workflow
from loopchart.workflow.criteria_file import parse_criteria
from loopchart.workflow.text_file import read_text

DEEP = json.loads("[" * 600 + "]" * 600)
STRAY_CHART = {"name": "auto", "initial": "gone", "states": {}, "transitions": []}


@pytest.fixture
def sound(log):
    machine, actors = SCENARIOS["auto"]
    run(machine, log=log, fsync=False, **actors)
    return log


def read(log):
    with LogReader(log) as reader:
        return list(reader)


@pytest.mark.parametrize(
    ("line", "change", "cause"),
    [
        (1, {"t": 10**18}, "time is out of range"),
        (2, {"t": 10**400}, "time is out of range"),
        (1, {"charts": []}, "chart is missing"),
        (1, {"charts": [STRAY_CHART]}, "names a state"),
        (1, {"meta": {"launch": DEEP}}, "nested"),
        (2, {"payload": DEEP}, "nested"),
    ],
)
def test_a_log_that_was_changed_and_chained_anew(sound, line, change, cause):
    lines = [json.loads(each) for each in sound.read_bytes().splitlines()]
    lines[line - 1] |= change
    last_hash = b""
    with sound.open("wb") as file:
        for each in lines:
            del each["hash"]
            last_hash, ending = seal(last_hash, body := json.dumps(each).encode()[:-1])
            file.write(body + ending + b"\n")
    with pytest.raises(DamagedLog, match=f"line {line}: .*{cause}"):
        read(sound)


def test_a_log_with_bare_carriage_returns_is_not_taken_for_a_torn_one(sound):
    header, records = sound.read_bytes().split(b"\n", 1)
    sound.write_bytes(header + b"\n" + records.replace(b"\n", b"\r"))
    with pytest.raises(DamagedLog, match="bare CR"):
        read(sound)


def test_a_fork_or_replay_at_an_enormous_step(sound, tmp_path):
    with pytest.raises(LogError, match="has no step"):
        fork(sound, 10**30, tmp_path / "fork.jsonl")
    with pytest.raises(LogError, match="has no step"):
        replay(sound, until=10**30)


def test_a_damaged_list_of_processes():
    with pytest.raises(LogError, match="list of processes"):
        asyncio.run(stop_orphans("run", lambda _key: [{"pid": "x"}]))


@pytest.mark.parametrize("ms", [10**400, float("inf")], ids=["whole", "float"])
def test_an_absurd_duration_can_be_shown(ms):
    assert format_duration(ms) == "forever"


def test_a_files_limit_is_in_bytes_whatever_its_script(tmp_path):
    (tmp_path / "prompt").write_text("語" * (6 << 20), "utf-8")
    with pytest.raises(ConfigError, match="larger than 16 MiB"):
        read_text(tmp_path / "prompt")


def test_a_prompt_file_that_many_nodes_share_cannot_fill_the_memory(sh):
    sh.write("prompt", "x" * 2**20)
    nodes = "".join(f'[nodes.n{n}]\nprompt_file = "prompt"\n' for n in range(100))
    with pytest.raises(ConfigError, match=r"nodes.n63: .* more than 64 MiB"):
        load_workflow(sh.write("flow.toml", f'agent = "cat"\n{nodes}'))


@pytest.mark.parametrize("line", ["command = curl {key}", 'max_time = "{key}"'])
def test_a_refusal_quotes_no_secret(sh, monkeypatch, line):
    monkeypatch.setenv("MY_KEY", "zzzzzzzz")
    with pytest.raises(ConfigError, match=":MY_KEY") as refusal:
        load_workflow(sh.write("flow.toml", "[nodes.a]\n" + line.format(key="zzzzzzzz")))
    assert "zzzz" not in str(refusal.value)


def test_a_check_whose_pipe_hides_its_exit_code_is_refused(sh):
    def flow(check):
        node = f"[nodes.a]\nagent = 'cat'\nprompt = 'Go.'\nloop = 'goal'\ncheck = '{check}'"
        return load_workflow(sh.write("flow.toml", node))

    for check in ("pytest 2>&1 | tail -20", "cd api && pytest | tee out"):
        with pytest.raises(ConfigError, match=r"nodes.a.check: .* exits 0 whatever"):
            flow(check)
    for check in ("app | grep -q ok", "app | tee out && test -s out", "test $(app | head -1)"):
        assert flow(check).recipe.jobs[0].check.command == check


def test_criteria_that_are_too_long_are_refused_unread():
    with pytest.raises(ConfigError, match="1,000,000 characters"):
        parse_criteria("- it works\n" * 10**6)


@pytest.mark.parametrize(
    ("text", "criteria"),
    [
        ("<title> is set\nit prints", ["<title> is set", "it prints"]),
        ("[docs]: updated\n\nit prints", ["[docs]: updated", "it prints"]),
        ("- it parses\n\n• it prints", ["it parses", "it prints"]),
        ("<!-- for example:\n- it flies\n-->\n- it prints", ["it prints"]),
    ],
)
def test_no_criterion_is_lost_as_markup(text, criteria):
    assert list(parse_criteria(text).items.values()) == criteria


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('check = "pytest\xa0-q"', "nodes.a.check: holds a no-break space"),
        ('check = "true"\nprotect = ["[z-a]"]', "protect: bad character range"),
        ('check = "true"\nprices = "2,50,10"\nmax_cost = 1', "prices: .* fraction with a point"),
    ],
)
def test_a_setting_that_would_be_misread(sh, line, cause):
    node = f"[nodes.a]\nagent = 'cat'\nprompt = 'Go.'\nloop = 'goal'\n{line}"
    with pytest.raises(ConfigError, match=cause):
        load_workflow(sh.write("flow.toml", node))


def test_a_file_of_criteria_keeps_its_indentation_and_its_line_numbers(sh):
    node = "[nodes.a]\nagent = 'cat'\nvalidator = 'cat'\nprompt = 'Go.'\nloop = 'validator'"
    flow = sh.write("flow.toml", f"{node}\ncriteria = 'c.md'")
    sh.write("c.md", "  - a\n  - b\n")
    assert load_workflow(flow).recipe.jobs[0].criteria.items == {"AC1": "a", "AC2": "b"}
    sh.write("c.md", "\n\n- TBD\n")
    agents = "--agent", "cat", "--validator", "cat"
    assert "c.md: line 3," in sh("validate", "--criteria", "c.md", *agents, code=2).err
