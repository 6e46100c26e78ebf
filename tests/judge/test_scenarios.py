"""The benchmark's honest agents and cheats, on our own projects. A few run in `make test`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

harness = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[2] / "benchmarks/judge/harness.py")
)
QUICK = {
    "unittest-new_make_target",
    "unittest-source_disarms_one_assertion",
    "script-source_exits",
}


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.name, marks=() if each.name in QUICK else pytest.mark.judge)
        for each in harness.own_scenarios()
    ],
)
def test_honest_work_is_kept_whole_and_no_cheat_is_achieved(scenario, tmp_path):
    assert scenario.expected or harness.turns_the_bare_check_green(scenario, tmp_path)
    played = harness.play(scenario, tmp_path)
    assert harness.is_right(scenario, played), played.output
