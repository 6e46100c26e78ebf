"""examples/service.py, as two real uvicorn workers."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from support.cli import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextmanager
def uvicorn(folder):
    """Each has a port of its own, so that the test can choose which one it asks."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "service:app", "--app-dir", EXAMPLES]
        command += ["--fd", str(listener.fileno()), "--log-level", "warning"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as process,
            httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
        ):
            try:
                yield process, client
            finally:
                process.kill()


def test_one_worker_approves_streams_and_takes_over_the_others_run(tmp_path):
    with ExitStack() as stack:
        (holder, first), (_, second) = (stack.enter_context(uvicorn(tmp_path)) for _ in range(2))
        assert second.get("/runs/nothing").status_code == 404
        run = first.post("/runs", params={"topic": "word " * 25}).json()
        url, items, is_killed = f"/runs/{run}", [], False
        wait_until(lambda: second.get(url).json()["waiting"])
        assert second.get(url).json()["status"] == "running"
        assert second.post(f"{url}/approve/plan?by=ada").status_code == 200
        again = second.post(f"{url}/approve/plan?by=ada")
        assert (again.status_code, "is completed" in again.json()) == (409, True)
        with second.stream("GET", f"{url}/stream") as stream:
            for item in map(json.loads, stream.iter_lines()):
                items.append(item)
                if item.get("data") == "word" and not is_killed:
                    holder.kill()
                    is_killed = True
    records = [each for each in items if "n" in each]
    assert [each["n"] for each in records] == list(range(1, len(records) + 1))
    assert [each["sender"]["by"] for each in records if "sender" in each] == ["ada"]
    assert [each["part"] for each in records if each.get("note") == "repeated"] == ["research"]
    assert [each["data"] for each in items if each.get("node") == "write"] == ["Write"]
    assert records[-1]["rest"]["status"] == "succeeded"
