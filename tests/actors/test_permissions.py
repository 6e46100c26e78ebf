import pytest

from loopchart.actors.permissions import command_prefixes, unpermitted


@pytest.mark.parametrize(
    ("check", "permitted", "refused"),
    [
        ("python -m pytest -q", "pytest -x a.py::b; python a.py; ruff format", "pip install x"),
        ("uv run pytest", "uv run pytest -x; uv run ruff check", "uv publish"),
        ("npm test", "npm test -- -t a; npm run lint; npx prettier -w .", "npm publish"),
        ("cargo test --all", "cargo test one; cargo fmt", "cargo publish"),
        ("sh check.sh", "sh check.sh one", "sh other.sh"),
        ("rm -rf build && mix test --cover", "rm -rf build; mix test a.exs", "rm -rf src"),
        ("git diff --exit-code && ./ci/run -q", "./ci/run one", "git push"),
    ],
)
def test_a_check_permits_its_runner_and_no_more(check, permitted, refused, tmp_path):
    prefixes = command_prefixes(check, tmp_path)
    assert unpermitted(f"{permitted}; {refused}", prefixes) == [refused]


def test_with_no_check_the_projects_files_say_what_runs_its_tests(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    commands = "python -m pytest; ruff format; python a.py; go test"
    assert unpermitted(commands, command_prefixes(None, tmp_path)) == ["go test"]
    as_judge = command_prefixes(None, tmp_path, read_only=True)
    assert unpermitted(commands, as_judge) == ["ruff format", "python a.py", "go test"]
