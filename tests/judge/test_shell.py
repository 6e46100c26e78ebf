import pytest

from loopchart.actors.judge.shell import require_check_can_fail
from loopchart.engine.errors import ConfigError

CANNOT_FAIL = [
    "pytest -q || true",
    "pytest -q || :",
    "pytest -q || echo failed",
    "pytest -q || exit 0",
    "pytest -q; echo done",
    "pytest -q\necho done # the end",
    "pytest -q; exit 0",
    "pytest -q &",
    "pytest -q; sleep 1",
    "pytest -q | grep -v x",
    "pytest -q | sort",
    "pytest -q 2>&1 | /usr/bin/tee log",
    "pytest -q | sed s/a/b/",
    "(pytest -q | tail)",
    "{ pytest -q || true; } > log",
    "sh -c 'pytest -q | tail'",
    'uv run bash -lc "pytest || true"',
    "pytest -q | tail -3 && echo ok",
    "cd app && pytest 2>&1 | tail",
    "pytest && echo ok || echo bad",
    "if pytest; then echo ok; else echo bad; fi",
    "set -e; pytest || true",
    "set -o pipefail; pytest | tail; true",
    "for each in a b; do pytest $each || true; done",
    "echo pytest",
    "exit 0",
    " ",
]
CAN_FAIL = [
    "pytest -q",
    "pytest -k 'a || true'",
    "pytest -q && echo ok",
    "pytest -q || exit 1",
    "pytest -q || { echo bad; exit 1; }; echo ok",
    "pytest -q; code=$?; echo done; exit $code",
    "set -e; pytest -q; echo done",
    "set -o pipefail; pytest -q | tail",
    "bash -o pipefail -c 'pytest -q | tail'",
    "sh -ec 'pytest; echo done'",
    "pytest && echo ok 2>&1 | tee log",
    "python app.py | grep -q hello",
    "python app.py | diff - expected.txt",
    "python app.py | awk '/bad/ { exit 1 }'",
    "make lint || true; pytest",
    "if pytest; then echo ok; else exit 1; fi",
    "! grep -r TODO src",
    "[ -f done ]",
    "cat answer.txt",
    "out=$(pytest)",
    "exec pytest; true",
    "python - <<EOF\nassert 1\nEOF",
    " && ".join(["pytest"] * 1500),
    "true",
]


@pytest.mark.parametrize("check", CANNOT_FAIL)
def test_a_check_that_cannot_fail_is_refused(check):
    with pytest.raises(ConfigError, match="would pass anything"):
        require_check_can_fail(check)


@pytest.mark.parametrize("check", CAN_FAIL, ids=lambda check: check[:50])
def test_a_check_that_can_fail_is_taken(check):
    assert require_check_can_fail(check) is None
