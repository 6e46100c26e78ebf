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
