"""Charts that belong to no machine, with all that python-statemachine lets them have."""

import enum
import os
import random
import subprocess
import sys
from functools import partial
from itertools import pairwise

import pytest
from statemachine import Event, HistoryState, State, StateChart, StateMachine
from statemachine.contrib.timeout import timeout
from statemachine.states import States
from support.graphviz_tools import (
    AWKWARD_NAMES,
    arrows,
    boxes,
    hide_pygraphviz,
    is_marked,
    lies_within,
    require_program,
    said,
)

from loopchart import ConfigError, LoopchartError, draw


class Player(StateChart):
    idle = State(initial=True)

    class playing(State.Parallel, enter="open_file", exit="close_file"):
        class sound(State.Compound):
            quiet = State()
            loud = State()
            toggle = quiet.to(loud) | loud.to(quiet)

        class picture(State.Compound):
            rough = State()
            sharp = State(invoke=timeout(5, on="stall"))
            last = HistoryState(type="deep")
            last.to(rough)
            rough.to(sharp, cond="buffered or offline", unless="metered")
            stall = sharp.to(rough)

    paused = State()
    off = State(final=True)

    play = idle.to(playing)
    party = idle.to([playing.sound.loud, playing.picture.sharp])
    hush = playing.to(playing.sound.quiet, internal=True)
    reload = playing.picture.sharp.to(playing)
    rewind = playing.to.itself()
    ping = playing.to(None, on="pong")
    pause = playing.to(paused)
    carry_on = paused.to(playing.picture.last)
    doze = Event(paused.to(off), delay=500)
    error_execution = idle.to(off)

    buffered = offline = metered = False

    def open_file(self): ...

    close_file = pong = open_file


def test_states_lie_within_their_parents():
    found = boxes(draw(Player))
    around = {
        name: [other for other in found if lies_within(found[name], found[other])]
        for name in ("idle", "sound", "loud", "H*")
    }
    assert around == {
        "idle": [],
        "sound": ["playing"],
        "loud": ["playing", "sound"],
        "H*": ["playing", "picture"],
    }


def test_a_box_lists_its_actions_and_the_transitions_to_itself():
    found = boxes(draw(Player))
    assert said(found["playing"]) == (
        "playing parallel enter / open_file exit / close_file rewind re-enters ping / pong stays"
    )
    assert said(found["sharp"]) == "sharp invoke / timeout(5, on='stall')"
    assert said(found["off"]) == "off final"


def test_each_kind_of_transition_has_its_label():
    assert sorted(filter(None, map(said, arrows(draw(Player))))) == [
        "always [(buffered or offline) and not metered]",
        *("carry_on", "default", "doze after 500 ms", "error_execution", "hush internal"),
        *("party", "pause", "play", "reload", "stall", "toggle", "toggle"),
    ]


def test_mermaid_nests_the_same_states_and_forks_to_both_targets():
    lines = [line.strip() for line in draw(Player).mermaid().splitlines()]
    assert [line for line in lines if line.startswith("subgraph") or line == "end"] == [
        'subgraph n1["playing <i>parallel</i>"]',
        *('subgraph n2["sound"]', "end", 'subgraph n5["picture"]', "end", "end"),
    ]
    (junction,) = [line.split()[-1] for line in lines if "party" in line]
    targets = [line.split()[-1] for line in lines if line.startswith(f"{junction} -->")]
    assert [next(line for line in lines if line.startswith(f"{key}("))[4:8] for key in targets] == [
        "loud",
        "shar",
    ]


def test_an_instance_has_every_active_state_marked():
    player = Player()
    player.send("party")
    marked = [name for name, box in boxes(draw(player)).items() if is_marked(box)]
    player.send("pause")  # which ends the timeout's thread
    assert sorted(marked) == ["loud", "sharp"]


def audit(reason): ...


class Kiln(StateMachine):
    cold = State(initial=True, exit=partial(audit, "lit"))
    on_hold = State("Holding heat")
    fired = State(final=True)

    hold = cold.to(
        on_hold, cond=lambda fuel: fuel > 3, unless=lambda door: door.open, before="vent"
    )
    finish = Event(on_hold.to(fired, validators="probe"))

    @cold.to(fired)
    def skip(self): ...

    @fired.enter
    def ring_bell(self): ...

    def after_hold(self): ...

    def on_enter_on_hold(self): ...

    def on_enter_state(self): ...

    vent = probe = after_hold


def test_callbacks_are_named_however_they_were_given():
    diagram = draw(Kiln)
    assert list(map(said, boxes(diagram).values())) == [
        "cold exit / audit",
        "on_hold Holding heat enter / on_enter_on_hold",
        "fired final enter / ring_bell",
    ]
    assert sorted(filter(None, map(said, arrows(diagram)))) == [
        "finish / check probe",
        "hold [(fuel > 3) and not (door.open)] / vent, after_hold",
        "skip / skip",
    ]


def test_an_instance_shows_the_callbacks_of_its_model():
    class Oven:
        state = None

        def on_finish(self): ...

    assert "on_finish" in draw(Kiln(Oven())).dot()
    assert "on_finish" not in draw(Kiln).dot()


def test_states_from_an_enum_go_by_their_names():
    Phase = enum.Enum("Phase", ["seed", "tree"])

    class Growth(StateChart):
        states = States.from_enum(Phase, initial=Phase.seed, final=Phase.tree)
        grow = states.seed.to(states.tree)

    assert list(boxes(draw(Growth))) == ["seed", "tree"]


def test_states_that_share_a_name_stay_apart():
    class Twins(StateChart):
        class left(State.Compound):
            same = State(value=1)

        class right(State.Compound):
            same = State(value=2)

        swap = left.to(right) | right.to(left)

    found = boxes(draw(Twins))
    assert lies_within(found["same"], found["left"])
    assert lies_within(found["same (2)"], found["right"])


@pytest.mark.parametrize("renderer", ["pygraphviz", "dot"])
def test_awkward_names_of_compound_states_and_actions_stay_text(renderer, monkeypatch):
    if renderer == "dot":
        require_program("dot")
        hide_pygraphviz(monkeypatch)
    body = {"validate_disconnected_states": False, "validate_trap_states": False}
    for number, name in enumerate(AWKWARD_NAMES):
        inner = State()._set_id(f"inner{number}")
        body[f"outer{number}"] = State(name, states=[inner], enter=name)
    found = boxes(draw(type(StateChart)("Awkward", (StateChart,), body)), by=said)
    for number, name in enumerate(AWKWARD_NAMES):
        assert f"outer{number} {name} enter / {name}" in found


def test_mermaid_cannot_take_a_label_for_a_statement_a_formula_an_icon_or_a_line_break():
    class Compass(StateChart):
        north = State("direction TB $$x$$ fa:fa-user \\n", final=True)

    mermaid = draw(Compass).mermaid()
    for syntax in ("direction TB", "#36;#36;", "#58;fa#45;", "#92;n"):
        assert syntax not in mermaid


def random_chart(seed):
    chance, states = random.Random(seed), []

    def state(depth):
        inner = [state(depth + 1) for _ in range(chance.choice([0, 0, 2, 3]) if depth < 3 else 0)]
        history = [HistoryState()._set_id(f"h{len(states)}")] if inner and seed % 2 else []
        parallel = bool(inner) and chance.random() < 0.3
        made = State(states=inner, history=history, parallel=parallel)._set_id(f"s{len(states)}")
        states.extend([*history, made])
        return made

    body = {each.id: each for each in [state(1) for _ in range(3)]}
    for number in range(12):
        source = chance.choice([each for each in states if not each.is_history])
        body[f"e{number}_"] = source.to(chance.sample(states, chance.choice([1, 1, 1, 2])))
    unchecked = {"validate_disconnected_states": False, "validate_trap_states": False}
    return type(StateChart)("Random", (StateChart,), body | unchecked), states


@pytest.mark.parametrize("seed", range(25))
def test_any_nesting_is_laid_out_with_every_state_in_its_parent_and_every_event(seed):
    chart, states = random_chart(seed)
    diagram = draw(chart)
    found, svg = boxes(diagram), diagram.svg()
    for state in states:
        if state.parent and not state.is_history:
            assert lies_within(found[state.id], found[state.parent.id])
    assert [number for number in range(12) if f">e{number}_<" not in svg] == []


def loopchart_diagram(*arguments, cwd):
    command = [sys.executable, "-m", "loopchart", "diagram", *arguments]
    environment = {**os.environ, "PYTHONHASHSEED": "11"}
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, env=environment)


def test_the_command_prints_the_same_bytes_in_another_process(tmp_path):
    tests = os.path.dirname(os.path.dirname(__file__))
    printed = loopchart_diagram(f"{__file__}:Kiln", "--format", "mermaid", cwd=tests)
    assert printed.stdout == draw(Kiln).mermaid()


def test_the_command_lists_a_files_charts_and_keeps_its_prints_out_of_the_diagram(tmp_path):
    (tmp_path / "door.py").write_text(
        "from statemachine import State, StateChart\n"
        "class Door(StateChart):\n"
        "    shut, ajar = State(), State(final=True)\n"
        "    push = shut.to(ajar)\n"
        "print('hello')\n"
    )
    refused = loopchart_diagram("door.py", cwd=tmp_path)
    assert refused.returncode != 0
    assert refused.stderr.endswith("name one of door.py:Door\n")
    assert loopchart_diagram("door.py:Door", cwd=tmp_path).stdout.startswith("digraph Door {")


def test_what_is_no_chart_is_refused():
    with pytest.raises(LoopchartError, match="StateChart has no states"):
        draw(StateChart)
    with pytest.raises(ConfigError, match="or a StateChart, not 7"):
        draw(7)


def test_a_chart_with_too_many_long_arrows_is_refused_and_still_has_its_text():
    states = {f"s{number}": State() for number in range(200)}
    for earlier, later in pairwise(states.values()):
        earlier.to(later)
        later.to(states["s0"], cond="failed")
    diagram = draw(type(StateChart)("Long", (StateChart,), states))
    with pytest.raises(LoopchartError, match="too many to lay out"):
        diagram.svg()
    assert "s199 -> s0" in diagram.dot()


def test_a_states_only_way_out_keeps_an_arrow_of_its_own():
    class Hub(StateChart):
        hub, north, east, south = State(), State(), State(), State()
        leave = hub.to(north, east, south)
        back = hub.from_(north, east, south)

    assert list(map(said, arrows(draw(Hub)))).count("back") == 3
