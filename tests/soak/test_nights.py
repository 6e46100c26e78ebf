"""Simulated nights, held against the agents' own record. `make test-soak` runs them."""

import os
from collections import Counter

import pytest
from support.nights import Night

from loopchart import replay

pytestmark = pytest.mark.soak

CENT = 0.01


@pytest.mark.parametrize("seed", range(int(os.environ.get("NIGHTS", "200"))))
def test_a_night_survives_passing_faults_inside_its_limits(seed, tmp_path, record_property):
    night = Night(seed, tmp_path).run()
    run, calls, spends = replay(night.log), night.record("does"), night.record("spent")
    spent = sum(each["spent"] for each in spends)
    unheard, cut_short = night.unheard(), night.spent_before_a_report()

    # No passing fault ends it. Only a budget may, once it is spent.
    ending = "success"
    if night.code != 0:
        ending = "budget"
        assert night.budget is not None, night.text
        assert night.code == (1 if night.loop == "graph" else 4), night.text
        assert "budget is spent" in " ".join(night.text.split()), night.text
        assert spent >= night.budget - CENT, night.text
    else:
        assert (night.work / ("a" if night.loop == "graph" else ".") / "finished").exists()

    # It waits for a person only to ask, or after each two turns whose spend nobody can tell it.
    assert night.questions <= [each["does"] for each in calls].count("question")
    for number, untold in enumerate(night.write_offs, 1):
        assert len(untold) + night.unseen_turns >= 2 * number, night.text

    # An obedient agent passes no budget, but by what it had not yet told when it was cut off.
    if night.budget is not None:
        assert spent <= night.budget + cut_short + 1e-9, night.text
    assert "overspent" not in night.text or cut_short, night.text

    # All that the driver can have heard is counted, once. If more was spent, the total says so.
    assert spent - sum(unheard.values()) - CENT <= run.spent.cost_usd <= spent + CENT
    assert run.spent.cost_usd == pytest.approx(spent, abs=CENT) or not run.spent.cost_is_known
    assert run.spent.incomplete_turns >= run.spent.unknown_turns >= 0

    # No count is above the worst case that was printed.
    whole = Counter(each["who"][1] for each in calls if each["does"] == "work")
    most = {
        "worker": night.most("agent turn"),
        "validator": night.most("validation"),
        "node": night.most("(?:other )?node run"),
    }
    # A turn that is over when its driver is killed, but not yet recorded, is a retry.
    assert all(count <= most[role] + night.stops for role, count in whole.items()), (whole, most)
    assert len(calls) <= sum(most.values()) + night.most("retries")
    assert night.checks <= night.most("check")

    faults = sum(each["does"] != "work" for each in calls)
    over = night.budget is not None and spent > night.budget + 1e-9
    facts = {"turns": len(calls), "faults": faults, "stops": night.stops, ending: 1, "over": over}
    record_property("night", facts | {"paused on unknown spend": bool(night.write_offs)})
