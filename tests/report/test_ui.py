"""`loopchart ui`: our own server on loopback, real runs, and Chromium."""

import json
import shlex
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.browser import PHONE, cut_off, text, visit
from support.cli import Shell, report, wait_until
from support.command_line_runs import DONE, HOSTILE
from support.folders import commit_all

from loopchart import Runs

PATIENCE = {"timeout": 30_000}
GATED = """
[nodes.notes]
prompt = "Write the notes."
agent = "cat >> ../prompts; echo notes"
gate = "Publish these notes?"

[nodes.publish]
command = "echo published >> ../published"
needs = ["notes"]
"""


class Server:
    def __init__(self, state):
        self.state, self.port = state, 0
        self.start()

    def start(self):
        shell = Shell(self.state.parent / "server")
        shell.env["LOOPCHART_STATE_DIR"] = str(self.state)
        self.process = shell.start("ui", "--port", self.port)
        parts = urlsplit(self.process.stdout.readline().strip())
        self.port, self.query = parts.port, parts.query

    def stop(self):
        self.process.terminate()
        assert "Traceback" not in self.process.communicate(timeout=30)[1]

    def address(self, path="/"):
        return f"http://127.0.0.1:{self.port}{path}?{self.query}"

    def ask(self, path, form=None, query=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        target = f"{path}?{self.query if query is None else query}"
        connection.request("POST" if form else "GET", target, form and json.dumps(form), headers)
        with connection.getresponse() as response:
            answer = response.status, response.read().decode()
        connection.close()
        return answer

    @property
    def latest(self):
        return Runs(self.state).list()[0]

    def open_latest(self, tab):
        return visit(tab, self.address(f"/runs/{self.latest.run}"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("ui") / "state")
    yield server
    server.stop()


@pytest.fixture
def sh(sh, server):
    sh.env["LOOPCHART_STATE_DIR"] = str(server.state)
    return sh


def choose(page, label, words=None):
    """Opens the choice, and gives its price once that is shown."""
    page.get_by_role("button", name=label).click(**PATIENCE)
    if words is not None:
        page.locator("dialog textarea").fill(words)
    expect(page.locator(".confirm")).to_be_enabled(**PATIENCE)
    return text(page, ".price")


def test_only_its_own_address_with_the_token_is_answered(server):
    status, page = server.ask("/", Origin=f"http://127.0.0.1:{server.port}")
    assert (status, "<h1>Runs</h1>" in page) == (200, True)
    for path, form in (("/", None), ("/news", None), ("/runs/x/commands", {"kind": "cancel"})):
        refused = [
            server.ask(path, form, query=""),
            server.ask(path, form, query="token=%C3%A9"),
            server.ask(path, form, Host=f"example.com:{server.port}"),
            server.ask(path, form, Origin="http://example.com"),
            server.ask(path, form, Origin="http://127.0.0.1:1"),
            server.ask(path, form, Origin="null"),
        ]
        assert {status for status, _ in refused} == {403}
    assert server.ask("/runs/no-such-run")[0] == 404
    stored = "".join(
        file.name + file.read_text() for file in (server.state / "ui-tokens").iterdir()
    )
    assert server.query.removeprefix("token=") not in stored


def test_a_port_in_use_is_a_plain_error(sh, server):
    assert f"cannot listen on port {server.port}" in sh("ui", "--port", server.port, code=2).err


@pytest.mark.pages
def test_a_pages_changes_follow_a_mend_between_two_pauses_and_a_reload(sh, server):
    def news(cursor=""):
        answer = server.ask(f"/runs/{run}/news", query=f"{server.query}&cursor={cursor}")[1]
        found = json.loads(answer)
        return found["cursor"], [change[0] for change in found["run"]["overview"]["changes"]]

    sh.write("kept", "")
    commit_all(sh.folder)
    gates = '[nodes.b]\ngate = true\nneeds = ["a"]\n[nodes.c]\ngate = true\nneeds = ["b"]'
    flow = sh.write("../flow.toml", f'[nodes.a]\ncommand = "touch a"\n{gates}')
    sh("graph", "run", flow, "--worktree", code=8)
    run = server.latest.run
    cursor, changed = news()
    assert changed == ["a"]

    (worktree,) = (server.state / "worktrees" / run).glob(sh.folder.name)
    (worktree / "mended").touch()
    sh("approve", run, code=8)
    assert news(cursor)[1] == ["a", "mended"]
    (worktree / "more").touch()
    assert news()[1] == ["a", "mended", "more"]


def test_a_gate_is_sent_back_and_then_approved_once_across_a_restart(sh, server, tab):
    sh("graph", "run", sh.write("release.toml", GATED), code=8)
    tab.set_viewport_size(PHONE)
    page = visit(tab, server.address())
    assert cut_off(page) == []
    page.locator(".waiting-runs .run", has_text="waits at notes").click()
    assert "at most" in choose(page, "Send back", "Make them shorter.").lower()
    assert cut_off(page) == []
    page.locator(".confirm").click()
    expect(page.locator("#pages")).to_contain_text("Turns2", **PATIENCE)
    assert "Make them shorter." in sh.read("../prompts")

    server.stop()
    expect(page.locator("#connection")).to_contain_text("cannot be reached")
    server.start()
    expect(page.locator("#connection")).to_have_text("live", **PATIENCE)
    commands = f"/runs/{server.latest.run}/commands"
    stale = {"kind": "approve", "node": "notes", "launch": "notes#1", "key": "stale"}
    assert server.ask(commands, stale)[0] == 409
    assert server.ask(commands, {"kind": "explode"})[0] == 400

    choose(page, "Approve")
    with page.expect_request(lambda request: "/commands" in request.url) as sent:
        page.locator(".confirm").dblclick()
    expect(page.locator(".verdict h2")).to_have_text("It worked.", **PATIENCE)
    assert server.ask(commands, sent.value.post_data_json)[0] == 200
    assert sh.read("../published") == "published\n"
    page.get_by_role("link", name="Chart").click()
    expect(page.locator(".workflow .node[data-tone=success]")).to_have_count(2, **PATIENCE)


@pytest.mark.pages
def test_a_gate_is_rejected_and_retried_and_a_killed_run_is_carried_on(sh, server, tab):
    hangs_once = "mkdir ../hung && sleep 60; echo published"
    sh("graph", "run", sh.write("flow.toml", GATED.replace("echo published", hangs_once)), code=8)
    page = server.open_latest(tab)
    assert "nothing more is run" in choose(page, "Reject", "Not these.").lower()
    page.locator(".confirm").click()
    expect(page.locator(".verdict")).to_contain_text("rejected: Not these.", **PATIENCE)
    assert "at most" in choose(page, "Retry notes", "Be brief.").lower()
    page.locator(".confirm").click()
    expect(page.locator(".verdict h2")).to_have_text("It waits for you.", **PATIENCE)
    assert "Be brief." in sh.read("../prompts")

    Runs(server.state).wait(server.latest.run)
    with sh.start("approve", "last") as driver:
        wait_until((sh.folder.parent / "hung").exists)
        driver.kill()
    expect(page.locator(".verdict h2")).to_have_text("It was interrupted.", **PATIENCE)
    assert "where it stopped" in choose(page, "Carry on")
    page.locator(".confirm").click()
    expect(page.locator(".verdict h2")).to_have_text("It worked.", **PATIENCE)
    assert sh.read("../published") == "published\n"

    sh.write("flow.toml", sh.read("flow.toml") + '[nodes.announce]\ncommand = "true"')
    sh("resume", "last", "--reload")
    expect(page.locator("#summary")).to_contain_text("announce", **PATIENCE)
    page.get_by_role("link", name="Chart").click()
    expect(page.locator(".workflow .node[data-tone=success]")).to_have_count(3, **PATIENCE)


@pytest.mark.pages
def test_a_limit_is_raised_and_the_work_is_merged(sh, server, tab):
    sh.write("readme", "")
    commit_all(sh.folder)
    agent = f"echo x >> work; {report(usage={'cost_usd': 0.5})}; {DONE}"
    check = 'test "$(cat work | wc -l)" -ge 2'
    sh(
        "goal",
        "go",
        "--agent",
        agent,
        "--check",
        check,
        "--max-iterations",
        1,
        "--worktree",
        code=3,
    )
    page = server.open_latest(tab)
    assert "at most 1 agent turn" in choose(page, "Raise the limit").lower()
    page.get_by_label("Iterations").fill("4")
    expect(page.locator(".price")).to_contain_text("3 agent turns", **PATIENCE)
    page.locator(".confirm").click()
    expect(page.locator(".figures dd").first).to_have_text("$1.00", **PATIENCE)
    expect(page.locator(".verdict h2")).to_have_text("It worked.", **PATIENCE)
    Runs(server.state).wait(server.latest.run)
    assert "1 file" in choose(page, "Merge")
    page.locator(".confirm").dblclick()
    expect(page.locator(".toast")).to_contain_text("Merged", **PATIENCE)
    assert sh.read("work") == "x\nx\n"
    page.get_by_role("link", name="Turns").click()
    expect(page.locator("#turn .add")).to_have_text("+x")


@pytest.mark.pages
def test_a_running_agent_is_watched_told_and_cancelled_but_cannot_command(sh, server, tab):
    post = (
        "import sys, urllib.request as web, urllib.error\n"
        'form = b\'{"kind": "cancel", "key": "mine"}\'\n'
        "try: web.build_opener(web.ProxyHandler({})).open(sys.argv[1], form)\n"
        "except urllib.error.HTTPError as error: print(error.read().decode(), flush=True)"
    )
    sh.write("../post.py", post)
    sh.write(
        "../agent.sh",
        "cat > ../prompt; until [ -s ../address ]; do sleep 0.05; done\n"
        f'said=$({shlex.quote(sys.executable)} ../post.py "$(cat ../address)")\n'
        f'while :; do echo "$said" {shlex.quote(HOSTILE)}; grep French ../prompt; sleep 0.1; done',
    )
    with sh.start("goal", "go", "--agent", "sh ../agent.sh", "--check", "test -e work") as process:
        try:
            sh.wait_for("../prompt")
            sh.write("../address", server.address(f"/runs/{server.latest.run}/commands"))
            page = server.open_latest(tab)
            expect(page.locator(".now pre")).to_contain_text(HOSTILE, **PATIENCE)
            assert "only a person may" in text(page, ".now pre")
            assert page.evaluate("[window.pwned, document.images.length]") == [None, 0]
            page.get_by_role("button", name="Tell the agent").click()
            page.locator("dialog textarea").fill("Write it in French.")
            page.get_by_label("End its present turn first").check()
            page.locator(".confirm").click(**PATIENCE)
            expect(page.locator(".now pre")).to_contain_text("Write it in French.", **PATIENCE)
            assert "Nothing more is spent" in choose(page, "Cancel the run")
            page.locator(".confirm").click()
            expect(page.locator(".verdict h2")).to_have_text("It was cancelled.", **PATIENCE)
            assert process.wait(30) == 9
        finally:
            process.terminate()
