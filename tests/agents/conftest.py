"""Points the real agent programs at a scripted server. `make test-agents` sets the scene."""

import json
import os
import shutil
import socket

import pytest
from support.model_server import ModelServer

CODEX_CONFIG = """
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
# Its sandbox can leave an empty .git in any folder that it may write to.
sandbox_workspace_write.exclude_slash_tmp = true

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"
"""


def opencode_config(url):
    model = {"cost": {"input": 3, "output": 15}, "limit": {"context": 100_000, "output": 1000}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "made-up-key"},
        "models": {"usual": model, "other": model},
    }
    return json.dumps({"model": "mock/usual", "provider": {"mock": provider}})


@pytest.fixture
def model(request, tmp_path, monkeypatch):
    """The server, with an environment that leads each program to it and nowhere else."""
    own_copies = all(
        (shutil.which(name) or "").startswith(str(request.config.rootpath / "build"))
        for name in ("claude", "codex", "gemini", "opencode")
    )
    only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (own_copies and only_loopback) or "HOME" in os.environ:
        pytest.fail("these tests run only in the isolation of `make test-agents`")

    home = tmp_path / "home"
    (home / ".codex").mkdir(parents=True)
    (tmp_path / "tmp").mkdir()
    with ModelServer() as server:
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=server.url))
        for name, value in {
            "HOME": str(home),
            "TMPDIR": str(tmp_path / "tmp"),
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "made-up-key",
            "MOCK_API_KEY": "made-up-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
            "GOOGLE_GEMINI_BASE_URL": server.url,
            "GEMINI_API_KEY": "made-up-key",
            "GEMINI_MODEL": "gemini-2.5-flash",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "OPENCODE_CONFIG_CONTENT": opencode_config(server.url),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "npm_config_offline": "true",
        }.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def project(tmp_path):
    """A folder whose check, `sh check.sh`, passes once `answer.txt` holds 42."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "check.sh").write_text("echo checking-$((6 * 7)); grep -qx 42 answer.txt\n")
    return folder
