import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopchart.actors.process.command import run_command
from loopchart.actors.process.output import MaskedStream
from loopchart.actors.secrets import Secrets
from loopchart.engine.errors import ConfigError

KEY = 'sk-é"1/2\\345678'
SECRETS = Secrets({"API_KEY": KEY, "LONG_TOKEN": KEY + "9", "OTHER_SECRET": "78sk-abab"})
PIECES = [KEY, KEY[:5], "9", "78", "sk-abab", "{{secret:", "API_KEY}}", ":", "{", "\n", "語"]
PIECES += ["\x1b[01;31m", "\x1b[K", KEY[5:]]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
quick = settings(derandomize=True, max_examples=150, deadline=None)


@pytest.mark.parametrize(
    "name", ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "MYSQL_PWD", "db_pass", "SENTRY_DSN"]
)
def test_secret_looking_names(name):
    assert Secrets({name: "12345678"}).mask("a12345678b") == f"a[masked:{name}]b"
    assert Secrets({name: "1234567"}).mask("1234567") == "1234567"


@pytest.mark.parametrize(
    "name", ["PATH", "PWD", "OLDPWD", "SSH_AUTH_SOCK", "GIT_AUTHOR_EMAIL", "KEYMAP", "TOKEN_FILE"]
)
def test_ordinary_names(name):
    assert Secrets({name: "12345678"}).mask("12345678") == "12345678"


def test_the_password_in_a_url():
    secrets = Secrets({"DATABASE_URL": "postgres://me:hunter2hunter2@db/app"})
    assert secrets.mask("hunter2hunter2") == "[masked:DATABASE_URL.password]"
    assert secrets.refill(secrets.hide("-p hunter2hunter2")) == "-p hunter2hunter2"


@pytest.mark.parametrize(
    ("value", "printing"),
    [
        ("sk-zzzzzzzz", "env | grep --color=always =sk-"),
        ("-----BEGIN KEY-----\n" + "z" * 64 + "\n" + "z" * 20, "echo $MY_KEY"),
        ("zzzz'zzzz", "export -p"),
        ("zzzz+/zzzz=", "echo https://example.test/?key=zzzz%2B%2Fzzzz%3D"),
    ],
    ids=["coloured", "lines joined", "shell-quoted", "in a URL"],
)
def test_a_secret_as_common_tools_print_it(value, printing):
    output = asyncio.run(run_command(printing, env={"MY_KEY": value})).output
    assert "[masked:MY_KEY]" in output
    assert "zzzz" not in output


def test_a_token_as_the_user_of_a_url():
    token = "ghp_" + "z" * 36
    assert token not in Secrets({"REMOTE": f"https://{token}@example.test/a.git"}).mask(token)


@pytest.mark.parametrize("ascii_only", [True, False])
def test_a_secret_inside_json(ascii_only):
    once = json.dumps(KEY, ensure_ascii=ascii_only)
    assert json.loads(SECRETS.mask(once)) == "[masked:API_KEY]"
    assert json.loads(json.loads(SECRETS.mask(json.dumps(once)))) == "[masked:API_KEY]"


@quick
@given(texts, st.integers(1, 20))
def test_chunk_boundaries_make_no_difference(text, size):
    stream, data = MaskedStream(SECRETS), text.encode()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert "".join(map(stream.feed, [*chunks, b""])) == SECRETS.mask(text)


@quick
@given(texts)
def test_hidden_text_holds_no_secret_and_comes_back(text):
    hidden = SECRETS.hide(text)
    assert KEY not in hidden
    assert SECRETS.refill(hidden) == text


@quick
@given(texts)
def test_output_fed_into_a_prompt_is_never_refilled(output):
    assert SECRETS.refill(SECRETS.mask(output)) == SECRETS.mask(output)


def test_refilling_takes_todays_value_or_names_the_missing_variable():
    hidden = SECRETS.hide(f"curl -u {KEY}")
    assert Secrets({"API_KEY": "rotated-key"}).refill(hidden) == "curl -u rotated-key"
    with pytest.raises(ConfigError, match="API_KEY"):
        Secrets({}).refill(hidden)


def test_a_commands_output_is_masked_before_it_is_capped_or_shown():
    shown = []
    command = r'printf "%s\377%0100d%s" "$MY_KEY" 0 "$MY_KEY"'
    options = {"max_output": 20, "on_output": lambda _, text: shown.append(text)}
    result = asyncio.run(run_command(command, env={"MY_KEY": "z" * 30}, **options))
    assert "z" not in result.stdout + result.output
    assert "".join(shown) == f"[masked:MY_KEY]\ufffd{'0' * 100}[masked:MY_KEY]"


@pytest.fixture(autouse=True)
def nothing_typed_earlier(monkeypatch):
    monkeypatch.setattr("loopchart.actors.secrets._noted", {})


def test_the_values_in_a_projects_env_files(tmp_path):
    for name, text in {
        ".git": "",
        ".env": "\ufeffexport DB_PASSWORD='top secret 1' # mine\r\nHOST=example.org\r\n",
        "app/.env.local": "STRIPE=a1b2c3d4e5f6g7h8i9\nPOSTGRES_PASSWORD=postgres\n",
        "app/api/.env": "DB_PASSWORD=another-one\n",
        "app/.env.example": "API_KEY=your-key-here\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
    secrets = Secrets({}, tmp_path / "app")
    assert secrets.mask("top secret 1, a1b2c3d4e5f6g7h8i9, another-one") == (
        "[masked:DB_PASSWORD.env], [masked:STRIPE.env], [masked:DB_PASSWORD.env2]"
    )
    harmless = "postgres example.org your-key-here"
    assert secrets.mask(harmless) == harmless
    hidden = secrets.hide("use another-one")
    assert Secrets({}, tmp_path / "app").refill(hidden) == "use another-one"


@pytest.mark.parametrize(
    "line",
    ['API_KEY="{}', "API_KEY='{}'' # x", "API_KEY: {}", "set API_KEY={}", "A='\nB_KEY={}\nC='"],
)
def test_a_value_that_dotenv_does_not_read_is_masked_too(line, tmp_path):
    (tmp_path / ".env").write_text(line.format("zzzzzzzz"))
    assert "zzzz" not in Secrets({}, tmp_path).mask("zzzzzzzz")


def test_a_secret_that_a_command_sets_is_not_confused_with_the_variable_of_that_name():
    command = "API_KEY=inline-value sh -c 'DB_PASS=\"two words\" go --token=$TOKEN_ONE A=12345678'"
    secrets = Secrets({"API_KEY": "from-the-shell"})
    secrets.note_command(command)
    hidden = secrets.hide(command)
    assert hidden == command.replace("inline-value", "{{secret:API_KEY_2}}").replace(
        "two words", "{{secret:DB_PASS}}"
    )
    assert Secrets({}).refill(hidden) == command


PRIVATE_KEY = "-----BEGIN {0}-----\n{1}\n{1}\n-----END {0}-----".format("PRIVATE KEY", "Ab1/" * 16)
TOKENS = ["sk-ant-api03-" + "aB3" * 9, "ghp_" + "aB3" * 12, "AKIA" + "AB12" * 4, PRIVATE_KEY]


@pytest.mark.parametrize("token", TOKENS, ids=range(4))
def test_a_token_is_known_by_its_shape_wherever_the_stream_is_cut(token):
    text = f"task-{'a' * 40} key={token} end"
    whole = Secrets({}).mask(text)
    assert whole.startswith(f"task-{'a' * 40} key=[masked:token]")
    assert whole.endswith("[masked:token] end")
    for cut in range(1, len(text)):
        stream = MaskedStream(Secrets({}))
        chunks = text[:cut].encode(), text[cut:].encode(), b""
        assert "".join(map(stream.feed, chunks)) == whole
    assert Secrets({}).hide(text).endswith("key={{secret:PASTED_TOKEN}} end")


def test_a_diff_keeps_its_lines_and_loses_a_value_that_is_no_longer_set():
    key = "".join(f"+{line}\n" for line in PRIVATE_KEY.splitlines())
    patch = (
        "diff --git a/app/.env b/app/.env\n@@ -1 +1 @@\n-OLD=gone-by-now\n+PORT=80\n"
        f"diff --git a/a.py b/a.py\n@@ -0,0 +1,5 @@\n+name=ordinary_code\n{key}"
    )
    assert Secrets({}).mask_diff(patch) == patch.replace("gone-by-now", "[masked:OLD]").replace(
        key, "+[masked:token]\n" * 4
    )


def test_code_and_paths_in_a_command_are_no_secrets():
    command = "SSH_KEY=~/.ssh/id_rsa TLS_KEY=certs/a.pem python -c 'max(x, key=itemgetter(0))'"
    secrets = Secrets({})
    secrets.note_command(command)
    assert secrets.hide(command) == command


def test_many_tokens_noted_at_once_each_come_back_as_themselves(monkeypatch):
    monkeypatch.setattr("loopchart.actors.secrets._noted", {})
    secrets, lines = Secrets({}), [f"use ghp_{number:036}" for number in range(50)]
    secrets.note_tokens("\n".join(lines[10:]))
    hidden = list(map(secrets.hide, lines))
    assert not any("ghp_" in line for line in hidden)
    assert list(map(Secrets({}).refill, hidden)) == lines
