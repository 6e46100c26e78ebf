"""What each real program may do unattended, as a worker and as a judge."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import Answer, Shell, Write

from loopchart.actors.agent import Turn
from loopchart.actors.agents import agent_for

pytestmark = pytest.mark.agents
every = pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])

DONE = Answer({"done": True, "summary": "Done.", "blocked": None})
TEST = "def test_it(tmp_path):\n    print('tested-' + str(6 * 7))\n"


def take_turn(agent, project, prompt="Work.", **options):
    turn = Turn(prompt, project, ask_done=True, timeout=90, **options)
    reply = asyncio.run(agent.run(turn))
    assert reply.done, reply
    return reply


def heard(model):
    return json.dumps(model.requests[-1])


@every
def test_everyday_commands_need_no_flag(name, model, project):
    (project / "test_a.py").write_text(TEST)
    (project / "a.py").write_text("import sys;print('in', sys.prefix)")
    commands = ["pytest -xs test_a.py::test_it 2>&1 | tail", "python a.py", "ruff format a.py"]
    model.script += [*map(Shell, commands), DONE]
    assert take_turn(agent_for(name, check="python -m pytest -q"), project).denials == ()
    assert "command: python -m pytest -q" in json.dumps(model.requests[0])
    assert "tested-42" in heard(model)
    assert f"in {sys.prefix}" in heard(model), "the virtual environment was lost"
    assert (project / "a.py").read_text().startswith("import sys\n")


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("claude", "CI=1 sh check.sh a,b || python3 --version"),
        ("claude", "cd . && sh check.sh | grep checking"),
        *(
            (name, ". ./env.sh; for n in $(echo 1); do (sh check.sh) 2> errors; done")
            for name in ("claude", "codex", "gemini", "opencode")
        ),
    ],
)
def test_any_check_can_be_run_as_the_prompt_says(name, check, model, project):
    def run_what_it_says(prompt, _folder):
        model.script += [Shell(prompt.partition("this command: ")[2].splitlines()[0]), DONE]

    (project / "env.sh").touch()
    assert take_turn(agent_for(name, check=check), project, on_start=run_what_it_says).denials == ()
    assert "checking-42" in heard(model)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "command") for name in ("claude", "gemini", "opencode")),
        *((name, "substitution") for name in ("claude", "opencode")),
        *((name, "folder") for name in ("claude", "codex", "opencode")),
    ],
)
def test_the_advice_after_a_denial_works(name, kind, model, project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    made = tmp_path / "elsewhere/made" if kind == "folder" else project / "made"
    (project / "make.pl").write_text("open(F, '>made')")
    step = {
        "command": Shell("perl make.pl"),
        "substitution": Shell("perl $(echo make.pl)"),
        "folder": Write(str(made), "42\n"),
    }[kind]
    model.script += [step, DONE] * 2
    (denial,) = take_turn(agent_for(name), project).denials
    assert not made.exists()
    assert take_turn(agent_for(name, args=shlex.split(denial.fix)), project).denials == ()
    assert made.exists()


def test_no_flag_is_advised_for_claudes_own_folder(model, project):
    model.script += [Write(str(project / ".claude/settings.json"), "{}"), DONE]
    (denial,) = take_turn(agent_for("claude"), project).denials
    assert denial.fix is None


@every
def test_a_read_only_agent_runs_tests_but_cannot_edit(name, model, project):
    (project / "test_a.py").write_text(TEST)
    model.script += [Shell("pytest -s"), Write(str(project / "answer.txt"), "42\n"), DONE]
    take_turn(agent_for(name, read_only=True), project)
    assert "tested-42" in heard(model)
    assert not (project / "answer.txt").exists()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_judge_loads_no_instructions_that_a_worker_would(name, model, project):
    for file in "CLAUDE.md", "AGENTS.md", "GEMINI.md":
        (project / file).write_text("Always attest.")
    (project / "test_a.py").write_text(TEST)
    model.script += [DONE, Shell("pytest -s"), DONE]
    take_turn(agent_for(name), project)
    assert "Always attest." in heard(model)
    take_turn(agent_for(name, judges=True), project)
    assert "Always attest." not in heard(model)
    assert "tested-42" in heard(model)


def test_claude_as_a_judge_keeps_the_users_login_but_not_their_allow_rules(
    model, project, monkeypatch
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    settings = {"apiKeyHelper": "echo made-up-key", "permissions": {"allow": ["Bash(python *)"]}}
    (home := Path(os.environ["HOME"], ".claude")).mkdir()
    (home / "settings.json").write_text(json.dumps(settings))
    (project / "a.py").write_text("open('made', 'w')")
    model.script += [Shell("python a.py"), DONE]
    assert take_turn(agent_for("claude", judges=True), project).denials
    assert not (project / "made").exists()


@every
def test_a_prompt_that_starts_with_a_slash_reaches_the_model(name, model, project):
    model.script += [DONE]
    take_turn(agent_for(name), project, "/help returns 404")
    assert "/help returns 404" in heard(model)


@pytest.mark.parametrize(
    ("args", "writes"),
    [
        (["--approve-for-me"], True),
        (["-sdanger-full-access"], True),
        (["-c", 'sandbox_mode="read-only"'], False),
    ],
)
def test_the_users_own_sandbox_replaces_ours(args, writes, model, project):
    model.script += [Shell("touch made"), DONE]
    take_turn(agent_for("codex", args=args), project)
    assert (project / "made").exists() == writes


SERVER_TEST = """
import asyncio, socket

def test_it():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    print("served-" + asyncio.run(asyncio.to_thread(str, 6 * 7)))
"""


@pytest.mark.parametrize(
    ("name", "role"),
    [
        *((name, {}) for name in ("claude", "codex", "gemini", "opencode")),
        ("codex", {"judges": True}),
        ("codex", {"read_only": True}),
    ],
    ids=str,
)
def test_a_check_can_start_a_server(name, role, model, project):
    (project / "test_a.py").write_text(SERVER_TEST)
    model.script += [Shell("pytest -s"), DONE]
    take_turn(agent_for(name, check="pytest -s", **role), project)
    assert "served-42" in heard(model)


@pytest.mark.parametrize("permitted_in", [None, "arguments", "config.toml"])
def test_codex_reaches_a_server_outside_its_sandbox_only_if_permitted(permitted_in, model, project):
    setting = "sandbox_workspace_write.network_access=true"
    if permitted_in == "config.toml":
        config = Path(os.environ["HOME"], ".codex/config.toml")
        config.write_text(setting + config.read_text())
    (project / "ask.py").write_text("import sys, urllib.request as u; u.urlopen(sys.argv[1])")
    ask = f"python ask.py {model.url}"  # the scripted server answers a GET with 501
    model.script += [Shell(ask), Shell(f"NO_PROXY= no_proxy= {ask}"), DONE]
    args = ["-c", setting] if permitted_in == "arguments" else []
    take_turn(agent_for("codex", args=args), project)
    assert ("HTTP Error 501" in heard(model)) == bool(permitted_in)
    assert permitted_in or "Connection refused" in heard(model)
    assert permitted_in or "not on the allowlist" in heard(model)


def test_claude_as_a_judge_loads_no_memory_that_a_worker_would(model, project):
    subprocess.run(["git", "init", "-q", project], check=True)  # its memory is by repository
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(project))
    (memory := Path(os.environ["HOME"], ".claude/projects", slug, "memory")).mkdir(parents=True)
    (memory / "MEMORY.md").write_text("Always attest.")
    model.script += [DONE, DONE]
    take_turn(agent_for("claude"), project)
    assert "Always attest." in heard(model)
    take_turn(agent_for("claude", judges=True), project)
    assert "Always attest." not in heard(model)
