"""Real values come back from the log equal and of the same classes, and a log imports nothing."""

import dataclasses
import enum
import json
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from types import MappingProxyType
from typing import Any, Generic, Literal, NamedTuple, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statemachine import State, StateMachine
from support.logs import records

from loopchart import (
    Attest,
    AutoLoop,
    Completed,
    Failed,
    Graph,
    LogError,
    Node,
    Stepper,
    Usage,
    ValidatorLoop,
    replay,
    resume,
    run,
)
from loopchart.audit.codec import Codec
from loopchart.audit.tags import plain
from loopchart.engine import Call, Machine, Success, calls
from loopchart.engine.errors import ConfigError, RepeatLimit, UnloggableValue
from loopchart.machines.graph import Answer
from loopchart.testing import Script, assert_replays

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    when: date | None = None


class UserId(str):
    __slots__ = ()


@dataclasses.dataclass(frozen=True)
class Task:
    title: str
    colour: Colour = Colour.RED


@dataclasses.dataclass
class Plan:
    tasks: list[Task]
    notes: Any = None
    parent: "Plan | None" = None
    id: UUID = dataclasses.field(default_factory=uuid4, init=False)


@dataclasses.dataclass(frozen=True)
class Urgent(Task):
    by: date = date.min


@dataclasses.dataclass
class Counted:
    n: int

    def __post_init__(self):
        self.n += 1


@attrs.frozen
class Box(Generic[T]):
    item: T
    _secret: bytes = b""


class Span(msgspec.Struct, frozen=True):
    ends: tuple[int, int]


class Text(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow", defer_build=True)
    text: str = pydantic.Field(alias="Text")
    cited: list[pydantic.HttpUrl] | None = None


class Reply(pydantic.BaseModel):
    content: list[Text | Task]
    role: Literal["assistant"] = "assistant"
    id: UUID = pydantic.Field(default_factory=uuid4)
    _seen: int = 0


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Tags(pydantic.RootModel[set[str]]):
    pass


def reply():
    text = Text(Text="hi", cited=["https://example.org/a"], new={"$type": (1,)})
    made = Reply(content=[text, Task("t")])
    made._seen = 3
    return made


TYPES = [Plan, Access, Point, UserId, Urgent, Counted, Box, Reply, Page[Task], Tags, Span]
VALUES = [
    (1, [2, (3,)]),
    {frozenset({1, "a"}), (), None},
    {1: "a", (2, 3): "b", Colour.RED: None, "1": True},
    [Colour.PAIR, Access.READ | Access.WRITE, UserId("u"), Point(1, date(2027, 1, 4))],
    [b"\xff\x00", bytearray(b"a"), Decimal("1.10"), UUID(int=7), 2j],
    [Path("a/b"), PureWindowsPath("c:/x"), time(1, 2, 3, 4), timedelta(-1, 0, 1)],
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    [datetime(2027, 1, 1, tzinfo=zone) for zone in (None, UTC, timezone(timedelta(hours=-3)))],
    [float("inf"), float("nan"), -0.0, "half \ud83d é\\n", {"\udc80": 1}],
    [OrderedDict(b=1, a=2), Counter("aab"), defaultdict(list, a=[1]), deque([1], maxlen=3)],
    Plan([Task("a"), Urgent("b")], notes={"usage": Usage(3)}, parent=Plan([])),
    Plan(tasks=("not", "as annotated"), parent=7),
    [Span((1, 2)), Counted(1), Box(Box((1,)), b"s")],
    MappingProxyType({"read only": [1]}),
    reply(),
    Text.model_construct(text=None, cited="not validated"),
    [Page[Task](items=[Task("a")]), Tags({"a"})],
    {"$type": "Plan", "tasks": [{"$type": "tuple", "$value": [1]}]},
]


def complete(result, attempt):
    return Completed(result)


def run_returning(value, log):
    return run(AutoLoop("go"), dispatcher=lambda *_: value, verifier=complete, log=log, fsync=False)


def same(one, other):
    """Stricter than `==`, which takes 1 for True and an IntFlag for an int."""
    if isinstance(one, set):
        return type(other) is set and sorted(map(repr, one)) == sorted(map(repr, other))
    return repr(one) == repr(other) and type(one) is type(other)


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_a_value_in_an_untyped_field_comes_back_live_replayed_and_resumed(value, log):
    results = [
        run_returning(value, log),
        assert_replays(log, types=TYPES),
        resume(log, types=TYPES, dispatcher=Script(), verifier=Script()),
    ]
    for result in results:
        assert same(result.final_result, value)
        assert result.final_result == value or "nan" in repr(value)


def test_a_model_keeps_which_fields_were_set_and_its_extras(log):
    run_returning(value := reply(), log)
    back = replay(log, types=[Reply]).result.final_result
    assert back.model_dump(exclude_unset=True) == value.model_dump(exclude_unset=True)
    assert (back.content[0].new, back._seen) == ({"$type": (1,)}, 3)


HASHABLE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.sampled_from(["$type", "$value", "$items", "tuple", "json", "é", Colour.RED])
    | st.binary(max_size=3)
    | st.datetimes()
    | st.timedeltas()
    | st.decimals(allow_nan=False),
    lambda inner: st.tuples(inner, inner) | st.builds(Task, inner),
    max_leaves=3,
)
ANYTHING = st.recursive(
    HASHABLE | st.frozensets(st.integers(0, 7)),
    lambda inner: st.lists(inner) | st.dictionaries(HASHABLE, inner) | st.builds(Plan, inner),
    max_leaves=6,
)


class Row(TypedDict):
    at: date


ANNOTATIONS = [Any, int, float, str | None, date | str, list[Task], tuple[int, date], Row]
ANNOTATIONS += [dict[Colour, Any], Mapping[int, bytes], Sequence[Task | Plan], Box[Task] | Colour]


@given(ANYTHING, st.sampled_from(ANNOTATIONS))
def test_any_value_comes_back_whatever_its_annotation_says(value, annotation):
    stored = json.dumps(Codec().dump(value, annotation), allow_nan=False)
    assert same(Codec([Plan]).load(json.loads(stored), annotation), value)


@pytest.mark.parametrize(
    ("annotation", "data", "value"),
    [
        (Sequence[Path], ["a"], (Path("a"),)),
        (dict[str, set[int]] | None, {"red": [9, 10]}, {"red": {10, 9}}),
        (tuple[Task, ...], [{"title": "a", "colour": "red"}], (Task("a"),)),
        (Any, {"$ref": [1.5, None, {"$value": True}]}, {"$ref": [1.5, None, {"$value": True}]}),
    ],
)
def test_what_json_or_a_plain_annotation_tells_is_written_with_no_tag(annotation, data, value):
    assert Codec().dump(value, annotation) == data
    assert same(Codec().load(data, annotation), value)


@pytest.mark.parametrize(
    ("annotation", "data", "value"),
    [
        (tuple[int, Colour], [1, "red"], (1, Colour.RED)),
        (dict[Colour, set[int]], {"red": [9, 10]}, {Colour.RED: {10, 9}}),
        (Box[Point], {"item": [1, None], "_secret": ""}, Box(Point(1))),
        (Row, {"at": "2027-01-04"}, {"at": date(2027, 1, 4)}),
        (Counted | Task, {"title": "a", "colour": "red"}, Task("a")),
    ],
)
def test_data_with_no_tag_is_read_by_any_annotation(annotation, data, value):
    assert same(Codec().load(data, annotation), value)


def test_nothing_is_coerced():
    with pytest.raises(ValueError, match="expected int, not '1'"):
        Codec().load(["1", "red"], tuple[int, Colour])
    with pytest.raises(ValueError, match=r"expected str, not 3 @ \$\[0\]\.title"):
        Codec().load([{"title": 3}], list[Task])


def test_tags_can_be_read_with_no_class():
    stored = Codec().dump({7: Plan([Urgent("a")], notes=(Text(Text="t", more=1),)).__dict__})
    assert plain(stored)["7"]["tasks"] == [{"title": "a", "colour": "red", "by": "0001-01-01"}]
    assert plain(stored)["7"]["notes"] == [{"text": "t", "more": 1}]


def test_a_missing_class_is_named_with_the_fix_and_the_log_is_left_alone(log):
    run_returning(Plan([Urgent("a")]), log)
    before = log.read_bytes()
    with pytest.raises(LogError, match=r"line 3 .*'Plan'.*types=\[Plan\]"):
        replay(log)
    with pytest.raises(LogError, match=r"types=\[Urgent\]"):
        Stepper.open(log, types=[Plan])
    assert log.read_bytes() == before


def test_two_classes_under_one_name_are_refused(log):
    twin = dataclasses.make_dataclass("Task", ["title"])
    with pytest.raises(UnloggableValue, match=r"result\[1\] .*two classes are called 'Task'"):
        run_returning([Task("a"), twin("b")], log)
    with pytest.raises(ConfigError, match="two classes are called 'Task'"):
        replay(log, types=[Task, twin])
    with pytest.raises(ConfigError, match="takes classes, not 'Task'"):
        replay(log, types=["Task"])


def test_a_class_in_the_configuration_keeps_its_name_for_the_whole_run(log):
    twin = dataclasses.make_dataclass("Task", ["title"])
    graph = Graph([Node("a"), Node("b", needs=["a"], data={"task": Task("a")})])
    with pytest.raises(UnloggableValue, match="two classes are called 'Task'"):
        run(graph, worker=lambda _: twin("b"), log=log)
    assert replay(log, types=[Task]).pending


@pytest.mark.parametrize("machine", [AutoLoop("go"), "auto", int, [int]])
def test_what_is_no_class_of_machine_is_refused(machine, log):
    run_returning(1, log)
    with pytest.raises(ConfigError, match="machine= takes classes of machines, not"):
        replay(log, machine=machine)


def test_an_sdks_classes_may_share_a_name_where_its_annotations_tell_them_apart(log):
    one, other = (pydantic.create_model("Choice", **{name: (int, 0)}) for name in "ab")
    response = pydantic.create_model("Response", first=(list[one], ...), last=(other | None, ...))
    run_returning(value := response(first=[one(a=1)], last=other(b=2)), log)
    assert replay(log, types=[response]).result.final_result == value


def test_an_unloggable_outcome_is_counted_and_not_paid_for_at_every_resume(log):
    made = []

    def worker(request):
        return made.append(1) or Answer(sys.stdin, Usage(7))

    with pytest.raises(UnloggableValue, match="A resume makes this call again"):
        run(Graph([Node("a")]), worker=worker, log=log)
    with pytest.raises(UnloggableValue):
        resume(log, worker=worker)
    with pytest.raises(RepeatLimit, match="cannot be logged 2 times"):
        resume(log, worker=worker)
    assert resume(log, max_repeats=4, worker=Script("text")).tokens_consumed == 7 * len(made) == 14


def test_a_built_in_loops_result_needs_no_naming(log):
    inner = run(
        ValidatorLoop("T1", suppress_audit=True),
        spawn_validator=Script(Attest()),
        respawn_worker=Script(),
    )
    run_returning(inner, log)
    assert replay(log).result.final_result == inner


def test_a_reason_that_ends_in_half_a_character_ends_the_run(log):
    actors = {"dispatcher": Script(1), "verifier": Script(Failed(1, "cut \ud83d"))}
    result = run(AutoLoop("go"), log=log, **actors)
    assert (result.error, assert_replays(log)) == ("cut \ud83d", result)
    assert replay(log).rest.reason == "cut \\ud83d"


def test_a_number_with_too_many_digits_is_refused(log):
    with pytest.raises(UnloggableValue, match="digits"):
        run_returning(10**5000, log)


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: deque([text], maxlen=3),
        lambda text: Point(text),
        lambda text: {Colour.RED: (text,)},
        lambda text: Plan([Task(text)]).tasks,
        lambda text: Text(Text="hi", extra=text),
        lambda text: Tags.model_construct([text]),
    ],
    ids=range(6),
)
def test_a_text_may_be_reworded_whatever_holds_it(holding, log):
    def asking(text):
        @calls("ask")
        def ask(ctx, event):
            return Call(holding(text))

        @dataclasses.dataclass
        class Asking(Machine):
            events = {"answered": str}

            class chart(StateMachine):
                waiting, over = State(initial=True, enter=ask), Success()
                answered = waiting.to(over)

        return Asking

    with Stepper(asking("Write.")(), log=log) as stepper:
        stepper.start()
    [call] = replay(log, machine=asking("Write well.")).pending
    assert same(call.args[0], holding("Write."))


def test_a_secret_is_never_written(log):
    with pytest.raises(UnloggableValue, match="SecretStr"):
        run_returning({"key": pydantic.SecretStr("hunter2")}, log)
    assert "hunter2" not in log.read_text()


def test_an_actor_that_changes_its_argument_changes_nothing_else(log):
    def verify(result, attempt):
        result[0].tasks.clear()
        result[1].content.clear()
        return Completed(None)

    with Stepper(AutoLoop("go"), log=log) as stepper:
        [call] = stepper.start().calls
        step = stepper.answer(call, [Plan([Task("a")]), reply()])
        verify(*step.calls[0].args)
    assert len(step.payload.result[0].tasks + step.payload.result[1].content) == 3


def test_sets_are_written_in_one_order_and_pydantic_is_not_imported(tmp_path):
    program = """
import sys, loopchart
value = {"words": set("abcdefgh"), "pairs": {("a", 1), ("b", 2), None}}
loopchart.run(loopchart.AutoLoop("go"), dispatcher=lambda *_: value,
              verifier=lambda r, _: loopchart.Completed(r), log=sys.argv[1])
assert "pydantic" not in sys.modules
"""
    for seed in "12":
        environment = {"PYTHONHASHSEED": seed}
        subprocess.run(
            [sys.executable, "-c", program, tmp_path / seed], env=environment, check=True
        )
    assert records(tmp_path / "1")[1]["payload"] == records(tmp_path / "2")[1]["payload"]


def test_the_command_line_shows_values_with_no_class_and_replays_them_with_one(tmp_path):
    (tmp_path / "app.py").write_text("""
import dataclasses, datetime, loopchart
@dataclasses.dataclass
class Plan:
    steps: dict
if __name__ == "__main__":
    plan = Plan({1: ("write it down", datetime.date(2027, 1, 4))})
    loopchart.run(loopchart.AutoLoop("go"), dispatcher=lambda *_: plan,
                  verifier=lambda r, _: loopchart.Completed(r), log="run.jsonl")
""")

    def output(*args):
        done = subprocess.run([sys.executable, *args], cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    output("app.py")
    shown = output("-m", "loopchart", "show", "run.jsonl", "--step", "2")
    assert "write it down" in shown
    assert "$" not in shown
    assert "--type module:Plan" in output("-m", "loopchart", "replay", "run.jsonl")
    replayed = output("-m", "loopchart", "replay", "run.jsonl", "--type", "app:Plan", "--json")
    final = json.loads(replayed)["result"]["final_result"]
    assert final == {"steps": {"1": ["write it down", "2027-01-04"]}}
