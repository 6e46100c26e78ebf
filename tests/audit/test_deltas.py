"""A value that mostly repeats an earlier one is stored as its difference."""

import json
import random
import tracemalloc
import weakref
from dataclasses import dataclass, field
from hashlib import sha256

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statemachine import State, StateMachine

from loopchart import (
    AutoLoop,
    Completed,
    Graph,
    NeedsContinuation,
    Node,
    Stepper,
    fork,
    replay,
    run,
)
from loopchart.audit import DamagedLog
from loopchart.audit.codec import Codec
from loopchart.audit.reader import LogReader
from loopchart.engine import Call, Context, Machine, Success
from loopchart.engine.errors import ChartError
from loopchart.testing import Script

TURNS = 60
LINES_PER_TURN_BYTES = 1000


class Message(pydantic.BaseModel):
    role: str
    content: str


def words(seed, length=1000):
    rng = random.Random(str(seed))
    return "".join(
        rng.choices(["the ", "tests ", 'say "no"', "é", "\n", "日本", *"xyz"], k=length // 3)
    )


def size_of(value):
    return len(json.dumps(value, default=dict, ensure_ascii=False).encode())


GROWTH = {
    "dicts": ([], lambda talk, n: [*talk, {"role": "user", "content": words(n, 300)}]),
    "models": ([], lambda talk, n: [*talk, Message(role="user", content=words(n, 300))]),
    "text": ("", lambda talk, n: talk + words(n)),
    "newest first": ("", lambda talk, n: words(n) + talk),
    "identical": ([], lambda talk, n: [*talk, "x" * 1000]),
    "in a frame": ({"all": ""}, lambda talk, n: {"n": n, "all": talk["all"] + words(n), "z": n}),
}


@pytest.mark.parametrize("shape", GROWTH)
def test_a_conversation_that_is_passed_and_returned_whole_is_stored_once(shape, log):
    talk, grow = GROWTH[shape]
    Stepper(AutoLoop("go", TURNS), log=log, fsync=False).close()
    for turns in (range(TURNS // 2), range(TURNS // 2, TURNS)):
        with Stepper.open(log, types=[Message], fsync=False) as stepper:
            for turn in turns:
                [call] = stepper.pending or stepper.start().calls
                [call] = stepper.answer(call, talk := grow(talk, turn)).calls
                stepper.answer(call, NeedsContinuation(call.args[0], "more"))
    assert log.stat().st_size < 1.4 * size_of(talk) + TURNS * LINES_PER_TURN_BYTES + 10_000
    assert replay(log, types=[Message]).result.final_result == talk


def test_parallel_nodes_each_store_their_own_conversation_once(log):
    names, turns = [f"n{n}" for n in range(80)], 6
    nodes = [Node(name, loop=AutoLoop("go", turns)) for name in names]
    talks = dict.fromkeys(names, words("shared", 2000))
    with Stepper(Graph(nodes, max_parallel=80), log=log, fsync=False) as stepper:
        stepper.start()
        while stepper.pending:
            for call in list(stepper.pending):
                if call.actor == "dispatcher":
                    talks[call.node] += words(call.id, 3000)
                    stepper.answer(call, talks[call.node])
                elif call.args[1] < turns:
                    stepper.answer(call, NeedsContinuation(call.args[0], "more"))
                else:
                    stepper.answer(call, Completed(call.args[0]))
    assert log.stat().st_size < 1.3 * size_of(talks) + 80 * turns * 1.5 * LINES_PER_TURN_BYTES
    assert {name: node.result for name, node in replay(log).result.nodes.items()} == talks


@dataclass(frozen=True)
class Frozen:
    content: str


@dataclass(frozen=True)
class Shallow:
    """Frozen, and yet it can change, in a way that `==` does not see."""

    content: list = field(compare=False)


SHAPES = {
    "text": str,
    "dict": lambda text: {"content": [text]},
    "frozen": Frozen,
    "shallow": lambda text: Shallow([text]),
    "model": lambda text: Message(role="user", content=text),
}


@dataclass
class Talk(Context["Chat"]):
    messages: list = field(default_factory=list)
    system: str = words("system", 600)
    tools: str = words("tools", 600)


@dataclass
class Said:
    text: str
    how: str = "append"
    at: int = 0


def hear(ctx: Talk, said: Said) -> None:
    messages, new = ctx.messages, SHAPES[ctx.config.shape](said.text)
    if said.how == "fill":
        messages += [SHAPES[ctx.config.shape](f"{n} {said.text}") for n in range(said.at)]
    elif said.how == "replace":
        messages[said.at] = new
    elif said.how == "drop":
        del messages[said.at]
    elif said.how == "change" and isinstance(old := messages[said.at], dict | Shallow):
        (old["content"] if isinstance(old, dict) else old.content).append(said.text)
    elif said.how in ("system", "tools"):
        setattr(ctx, said.how, said.text + getattr(ctx, said.how))
    else:
        messages.append(new)


def model(ctx: Talk, event: object) -> Call:
    return Call(ctx.system, {"messages": ctx.messages, "tools": ctx.tools}, len(ctx.messages))


@dataclass(frozen=True)
class Chat(Machine):
    shape: str

    class chart(StateMachine):
        asking, over = State(initial=True, enter=model), Success()
        said = asking.to.itself(on=hear)
        cancel = asking.to(over)


@pytest.mark.parametrize("shape", ["text", "dict", "frozen"])
def test_a_turn_handles_none_of_the_earlier_messages_text(shape, log):
    def least_memory(turns):
        peaks = []
        tracemalloc.start()
        try:
            for _ in turns:
                held, peak = tracemalloc.get_traced_memory()
                peaks.append(peak - held)
                tracemalloc.reset_peak()
        finally:
            tracemalloc.stop()
        return min(peaks[-4:])

    with Stepper(Chat(shape), log=log, fsync=False) as stepper:
        stepper.start()
        stepper.send(Said("x" * 20_000, "fill", 50))
        written = least_memory(stepper.send(Said(words(n, 2000))) for n in range(8))
    with LogReader(log) as reader:
        assert max(written, least_memory(reader)) < 200_000  # of a million


def test_long_lists_that_calls_have_done_with_are_let_go(log):
    made = []

    def dispatch(prompt, attempt):
        return [Frozen(f"{attempt} {n}") for n in range(40)]

    def verify(documents, attempt):
        made.append(weakref.ref(documents[0]))
        assert sum(each() is not None for each in made) < 8
        return NeedsContinuation(None, "more")

    run(AutoLoop("go", 20), dispatcher=dispatch, verifier=verify, log=log, fsync=False)


def test_a_short_value_that_repeats_a_list_is_no_source_for_later_ones(log):
    numbers, long, other = list(range(32)), words(1, 2000), "x" * 700
    results = [(numbers, long), (numbers, other), ([*numbers, 1], other + long)]
    verifier = Script(*[NeedsContinuation(None, "more")] * 3)
    result = run(AutoLoop("go", 3), dispatcher=Script(*results), verifier=verifier, log=log)
    assert replay(log, strict=True).result == result


CHANGE = st.builds(
    Said,
    st.sampled_from(["", "é", words(1, 1500)]),
    st.sampled_from(["append", "append", "replace", "drop", "change", "system", "tools"]),
    st.sampled_from([0, 7, -1]),
)


@given(st.sampled_from(list(SHAPES)), st.lists(st.lists(CHANGE, max_size=5), max_size=2))
def test_a_conversation_is_recorded_as_each_call_got_it(tmp_path_factory, shape, sittings):
    log, given_to_calls = tmp_path_factory.mktemp("log") / "log", []
    with Stepper(Chat(shape), log=log, fsync=False) as stepper:
        stepper.start()
        stepper.send(Said("hello", "fill", 34))
    for changes in sittings:
        with Stepper.open(log, machine=Chat, fsync=False) as stepper:
            for change in changes:
                [call] = stepper.send(change).calls
                given_to_calls.append(Codec().dump(list(model(stepper.context, None).args)))
                assert Codec().dump(list(call.args)) == given_to_calls[-1]
                before = Codec().dump(stepper.context.messages)
                for message in call.args[1]["messages"]:
                    if isinstance(message, dict | Shallow):
                        (message["content"] if shape == "dict" else message.content).clear()
                assert Codec().dump(stepper.context.messages) == before
    with LogReader(log) as reader:
        assert [call.args for each in reader for call in each.calls][2:] == given_to_calls
    replay(log, machine=Chat, strict=True)


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("reopened", [True, False])
def test_a_change_to_a_value_that_is_only_equal_is_recorded(in_place, reopened, log):
    values = [1, True, 1.0, 0.0, -0.0, False, {"a": "x", "b": 1}, {"b": 1, "a": "x"}]

    def mark(ctx: Talk, said: Said) -> None:
        hear(ctx, said)
        if said.how == "mark":
            marked = ctx.messages[3] if in_place else {}
            marked["content"] = [values[said.at]]
            ctx.messages[3] = marked

    @dataclass(frozen=True)
    class Marking(Machine):
        shape: str = "dict"

        class chart(StateMachine):
            asking, over = State(initial=True, enter=model), Success()
            said = asking.to.itself(on=mark)
            cancel = asking.to(over)

    stepper = Stepper(Marking(), log=log, fsync=False)
    stepper.start()
    stepper.send(Said("hello", "fill", 40))
    for at in range(len(values)):
        if reopened:
            stepper.close()
            stepper = Stepper.open(log, machine=Marking, fsync=False)
        stepper.send(Said("more", "mark", at))
    stepper.close()
    with LogReader(log) as reader:
        logged = [call.args[1]["messages"] for each in reader for call in each.calls][2:]
    assert repr([each[3]["content"][0] for each in logged]) == repr(values)


EDIT = st.tuples(
    st.integers(0, 3000), st.integers(0, 300), st.sampled_from(["", "é", "è", '"', "本"])
)


@given(st.lists(st.lists(EDIT, max_size=4), min_size=1, max_size=5), st.booleans())
def test_any_edits_read_back_exactly_and_fork(tmp_path_factory, rounds, is_repetitive):
    folder = tmp_path_factory.mktemp("log")
    text, texts = "é日" * 1500 if is_repetitive else words(0, 3000), []
    with Stepper(AutoLoop("go", len(rounds)), log=folder / "log", fsync=False) as stepper:
        stepper.start()
        for edits in rounds:
            for at, cut, new in edits:
                text = text[:at] + new + text[at + cut :]
            texts.append(text)
            [call] = stepper.answer(stepper.pending[0], text).calls
            stepper.answer(call, NeedsContinuation(None, "more"))
    fork(folder / "log", 2 * len(rounds), folder / "fork")
    with LogReader(folder / "fork") as reader:
        assert [each.payload["result"] for each in reader if each.event == "dispatched"] == texts


def with_deltas(log, *all_deltas):
    """A soundly chained log: a long payload in record 2, and then a note for each of these."""
    with Stepper(AutoLoop("go"), log=log) as stepper:
        stepper.answer(stepper.start().calls[0], "x" * 2000)
    last = stepper.last_hash
    with log.open("a") as file:
        for n, deltas in enumerate(all_deltas, 3):
            body = json.dumps({"n": n, "t": 0, "note": "dropped", "deltas": deltas})[:-1]
            last = sha256((last + body).encode()).hexdigest()[:32]
            file.write(f'{body},"hash":"{last}"}}\n')
    return log


@pytest.mark.parametrize(
    ("deltas", "why"),
    [
        ({"payload": [[9, "payload", 0, 5]]}, "leads nowhere"),
        ({"payload": [[2, "calls.0", 5, 9000]]}, "leads nowhere"),
        ({"payload": [[2, "calls.0", -1, 1]]}, ">= 0"),
        ({"payload": [[2, "calls.0", 0, 9]]}, "truncated"),
        ({"calls.3": ["1"]}, "does not have"),
        ({"payload": ["[" * 300, "]" * 300]}, "nested"),
    ],
)
def test_a_bad_delta_is_damage(deltas, why, log):
    with pytest.raises(DamagedLog, match=f"line 4: .*{why}"):
        replay(with_deltas(log, deltas))


def test_deltas_that_double_a_value_cannot_fill_the_memory(log):
    doubling = [{"payload": ['"', [2, "calls.0", 2, 2000], '"']}]
    for n in range(3, 40):
        half = [n, "payload", 1, 2000 * 2 ** (n - 3)]
        doubling.append({"payload": ['"', half, half, '"']})
    with_deltas(log, *doubling)
    tracemalloc.start()
    try:
        with pytest.raises(DamagedLog, match="more text than"):
            replay(log)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_a_long_list_of_arrays_beside_one_of_texts_is_refused_by_name(log):
    class Array:
        def __eq__(self, other):
            raise ValueError("the truth value of an array is ambiguous")

    def embed(ctx, event) -> Call:
        return Call(["text"] * 40, [Array()] * 40)

    @dataclass(frozen=True)
    class Embedder(Machine):
        events = {"said": Said}

        class chart(StateMachine):
            asking, over = State(initial=True, enter=embed), Success()
            said = asking.to(over)

    with pytest.raises(ChartError, match=r"no way to store .*Array"):
        run(Embedder(), embed=lambda texts, arrays: Said(""), log=log)
