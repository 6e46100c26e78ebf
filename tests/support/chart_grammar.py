"""Writes small machines whose rules are random, well-typed Python.

In a template, `<int>` is any expression of that type, and `<@int>` a place that holds one. A
numbered one, such as `<bool1>`, is the same text wherever the template has it.
"""

import re
from textwrap import indent

HEAD = """
import copy, dataclasses, functools, itertools, json, math, re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple
from typing_extensions import TypedDict
import attrs, pydantic
from statemachine import State, StateChart
from loopchart.engine import *

Mood = StrEnum("Mood", "good bad")
Extra = TypedDict("Extra", {"a": int, "b": int}, total=False)
Pair = NamedTuple("Pair", [("low", int), ("high", int)])

{task}
    tries: int = 0
    done: bool = False
    def bump(self): self.tries += 1; return self.tries
    def reset(self): self.tries = 0
    @property
    def left(self): return 2 - self.tries

{ran}
    ok: bool; code: int; score: float; text: str; hint: int | None; mood: Mood
    items: list[int]; data: dict[str, int]; extra: Extra; task: Task; tasks: list[Task]

{notes}
    rounds: int = 0; a: int = 0; b: int = 1; flag: bool = False; last: str = ""
    kept: int | None = None; best: float = math.inf; mood: Mood = Mood.good
    pair: Pair = Pair(0, 1)
    log: list = {new}lambda: [1]); queue: Any = {new}lambda: deque(maxlen=2))
    seen: set = {new}set); table: dict = {new}lambda: {"a": 1})
    tally: Any = {new}lambda: {tally}); task: Task = {new}Task)
    tasks: list = {new}lambda: [Task(), Task(tries=1)])
    def spend(self, amount=1): self.a += amount; return self.a
    @property
    def total(self): return self.a + self.b
    @functools.cached_property
    def first_a(self): return self.a

def clamp(n, low=0, high=2):
    if n < low: return low
    return high if n > high else n
def push(items, n): items.append(n); return len(items)
def number(text):
    try: return int(text)
    except ValueError: return -1
def evens(items):
    for each in items:
        if each % 2 == 0: yield each
"""
LOCALS = "n, yes, word, xs, t = 0, False, 'a', [0], Task()"
GRAMMAR = {
    kind: [each.strip().replace("¶", "\n") for each in re.split(r" ¦ |\n", text.strip())]
    for kind, text in {
        "@int": "ctx.a ¦ ctx.a ¦ ctx.b ¦ n ¦ <@task>.tries ¦ ctx.table['a'] ¦ ctx.tally[<str>]",
        "@bool": "ctx.flag ¦ yes ¦ <@task>.done",
        "@str": "ctx.last ¦ word",
        "@list": "ctx.log ¦ xs",
        "@task": "ctx.task ¦ t ¦ ctx.tasks[0]",
        "int.": "0 ¦ 1 ¦ 2 ¦ <@int> ¦ <@int> ¦ ran.code ¦ ctx.rounds ¦ ctx.total ¦ ctx.pair.low",
        "bool.": "ran.ok ¦ <@bool> ¦ ran.code > 0 ¦ ctx.kept is None ¦ ran.mood is ctx.mood",
        "str.": "'a' ¦ 'b' ¦ <@str> ¦ ran.text ¦ ran.mood.value",
        "float.": "0.5 ¦ ran.score ¦ ctx.best",
        "list.": "<@list> ¦ <@list> ¦ ran.items ¦ ran.items[:2] ¦ [1, 2]",
        "dict.": "ctx.table ¦ ctx.tally ¦ ran.data ¦ ran.extra",
        "task.": "<@task> ¦ <@task> ¦ ran.task",
        "tasks.": "ctx.tasks ¦ ran.tasks ¦ ran.tasks[:2] ¦ [<@task>]",
        "int": """
            (<int> + <int>) ¦ (<int> - <int>) ¦ (<int> * 2) ¦ (<int> // 2) ¦ (<int> % 2) ¦ -<int>
            min(<int>, <int>) ¦ max(<int>, <int>) ¦ abs(<int>) ¦ clamp(<int>) ¦ int(<bool>)
            len(<list>) ¦ len(<str>) ¦ len(<dict>) ¦ len(ctx.seen) ¦ len(ctx.queue) ¦ sum(<list>)
            max(<list>, default=0) ¦ <list>.count(<int>) ¦ (<list> or [0])[-1] ¦ number(<str>)
            sum(1 for e in <list> if e > <int>) ¦ sum(e.tries for e in <tasks>) ¦ <task>.left
            next((e for e in <list> if e), 0) ¦ <dict>.get(<str>, 0) ¦ sum(<dict>.values())
            (<int> if <bool> else <int>) ¦ (ran.hint or <int>) ¦ (ctx.kept or 0) ¦ ctx.first_a
            round(min(<float>, 9)) ¦ math.ceil(<int> / 2) ¦ (lambda k: k + <int>)(<int>)
            functools.reduce(lambda p, q: p + q, <list>, 0) ¦ divmod(<int>, 2)[1] ¦ sum(ctx.queue)
            {Mood.good: 0, Mood.bad: <int>}[ran.mood] ¦ (1, 0)[<bool>] ¦ getattr(<task>, 'tries', 0)
            json.loads(json.dumps({'k': <int>}))['k'] ¦ Counter(<list>)[1] ¦ len(set(<list>))
        """,
        "bool": """
            (<int> < <int>) ¦ (<int> >= <int>) ¦ (<int> == <int>) ¦ (0 < <int> <= <int>)
            (<bool> and <bool>) ¦ (<bool> or <bool>) ¦ (not <bool>) ¦ (not <list>) ¦ bool(<list>)
            bool(<int>) ¦ bool(<str>) ¦ (not <dict>) ¦ (<float> < <float>) ¦ (<float> >= <int>)
            (<int> in <list>) ¦ (<str> in <dict>) ¦ (<str> in ctx.seen) ¦ (<str> in <str>)
            (<str> == <str>) ¦ (<str> in ('a', 'bad')) ¦ <str>.startswith('a') ¦ (<list> == <list>)
            any(e > <int> for e in <list>) ¦ all(e.done for e in <tasks>) ¦ all(<list>)
            (ran.hint == ctx.kept) ¦ isinstance(ctx.kept, int) ¦ (<task> is <task>)
            (<task> == <task>) ¦ (<task> in <tasks>) ¦ bool(re.match('a', <str>))
            ctx.seen.issuperset(<str>) ¦ (set(<str>) <= ctx.seen) ¦ (len(<list>) > 2)
            ((<int>, <int>) < ctx.pair) ¦ (bool(<bool>) is True) ¦ (<bool> != <bool>)
            (<task>.left > 0)
        """,
        "str": """
            <str>.strip().lower() ¦ (<str> + <str>) ¦ f'{ctx.a}' ¦ f'{ran.code}' ¦ str(<int>)
            <str>[:1]
            (<str> or 'a') ¦ ''.join(map(str, <list>)) ¦ ('%s' % <int>) ¦ '{}'.format(<str>)
            (<str> if <bool> else <str>) ¦ <str>.split(' ')[0] ¦ min(<dict>, default='b')
        """,
        "float": "(<int> / 2) ¦ min(<float>, <float>) ¦ (<float> * 0.5) ¦ (<float> + <int>)",
        "list": """
            [<int>, <int>] ¦ (<list> + <list>) ¦ [*<list>, <int>] ¦ <list>[1:] ¦ <list>[-2:] ¦ []
            sorted(<list>) ¦ list(<list>) ¦ <list>.copy() ¦ [e + <int> for e in <list>] ¦ <list>[:1]
            [e for e in <list> if e != <int>] ¦ list(evens(<list>)) ¦ (<list> or <list>)
            (<list> if <bool> else <list>) ¦ list(range(clamp(<int>))) ¦ list(<dict>.values())
            [p * q for p, q in zip(<list>, <list>)] ¦ list(filter(None, <list>)) ¦ list(ctx.queue)
            list(itertools.chain(<list>, <list>)) ¦ max(<list>, <list>, key=len)
            {'a': <list>}.get(<str>, <list>) ¦ ([0] * clamp(<int>)) ¦ copy.copy(<list>)
        """,
        "dict": """
            {<str>: <int>} ¦ {**<dict>, 'a': <int>} ¦ (dict(<dict>) | {'b': 1}) ¦ dict(a=<int>)
            {k: v + 1 for k, v in <dict>.items()} ¦ (<dict> or <dict>)
        """,
        "task": """
            Task(tries=<int>) ¦ (<task> if <bool> else <task>) ¦ (<tasks> or [t])[0]
            copy.copy(<task>)
            min(<tasks>, key=lambda e: e.tries, default=t) ¦ [t, ctx.task][<int> % 2]
            next((e for e in <tasks> if not e.done), <task>) ¦ copy.deepcopy(<task>)
            (<tasks> + [<task>])[-1] ¦ changed(<task>, tries=<int>) ¦ {'a': <task>}.get(<str>, t)
        """,
        "tasks": """
            (<tasks> + <tasks>) ¦ [*<tasks>, <task>] ¦ [e for e in <tasks> if e.left]
            list(<tasks>)
            sorted(<tasks>, key=lambda e: e.tries) ¦ <tasks>[::-1] ¦ [Task(tries=e) for e in <list>]
            (<tasks> * clamp(<int>)) ¦ <tasks>[:<int>] ¦ (<tasks> or <tasks>)
        """,
        "do.": """
            <@int> += 1 ¦ <@int> -= 1 ¦ <@int> = <int> ¦ <@int> += <int> ¦ <@int> = 0 ¦ ctx.spend()
            <@bool> = <bool> ¦ <@str> = <str> ¦ <@list> = <list> ¦ <@task> = <task> ¦ t = <task>
            ctx.kept = ran.hint ¦ ctx.kept = <int> ¦ ctx.best = <float> ¦ ctx.mood = ran.mood
            <@list>.append(<int>) ¦ <@list> += <list> ¦ <@list>.extend(<list>) ¦ <list>.clear()
            <@list>.sort() ¦ <@list>[:] = <list> ¦ del <@list>[:1] ¦ push(<list>, <int>)
            ctx.queue.append(<int>) ¦ ctx.seen.add(<str>) ¦ ctx.seen.discard(<str>)
            ctx.seen |= {'a'}
            <dict>[<str>] = <int> ¦ <dict>.pop(<str>, 0) ¦ <dict>.update(b=<int>)
            ctx.table = <dict>
            <dict>.setdefault(<str>, 0) ¦ <task>.bump() ¦ <task>.reset() ¦ <task>.tries += 1
            ctx.tasks = <tasks> ¦ <tasks>.append(<task>) ¦ ctx.tasks.insert(0, <task>)
            ctx.a, ctx.b = <int>, ctx.a ¦ ctx.pair = ctx.pair._replace(low=<int>) ¦ n, _ = ctx.pair
            setattr(ctx, 'a', <int>) ¦ ctx.pair = Pair(<int>, 1) ¦ <@int> = <task>.bump()
            for e in <tasks>: e.tries = <int> ¦ for e in <tasks>: e.bump()
            if <@list1>: n = <@list1>.pop() ¦ if ctx.queue: ctx.queue.popleft()
        """,
        "do": """
            if <bool>:¶ <do> ¦ if <bool>:¶ <do>¶else:¶ <do> ¦ if <bool>:¶ <do>¶ return
            if (n := <int>) > 0:¶ <do> ¦ for n in <list>[:3]:¶ <do>
            for _ in range(<int> % 3):¶ <do>
            for n in list(<list>):¶ if <bool>: break¶ <do> ¦ for t in list(<tasks>):¶ <do>
            for n, _ in enumerate(list(<list>)):¶ if <bool>: continue¶ <do>¶else:¶ <do>
            for word, n in list(<dict>.items()):¶ <do> ¦ n = 0¶while n < 2 and <bool>:¶ n += 1
            try:¶ <risk>¶except (LookupError, ValueError, ArithmeticError):¶ <do>
            try:¶ <do>¶ <risk>¶except Exception:¶ <do>¶else:¶ <do> ¦ try:¶ <do>¶finally:¶ <do>
            match <int>:¶ case 0 | 1:¶  <do>¶ case n if <bool>:¶  <do>
            match ran.mood, <bool>:¶ case Mood.bad, True:¶  <do>¶ case _:¶  <do>
            match <list>:¶ case [n, *_]:¶  <do> ¦ match <task>:¶ case Task(tries=0):¶  <do>
            def inner():¶ nonlocal n, yes, word, xs, t¶ <do>¶if <bool>: inner()
            was = <bool1>¶<do>¶ctx.flag = was and not <bool1>
            was = <int1>¶<do>¶if was != <int1>: ctx.b += 1
            xs = <list>¶was = not xs¶xs.append(1)¶if was and xs or len(xs) > 2: ctx.a += 1
            t = <task>¶was = t.tries¶<do>¶if t.tries > was: ctx.a += 1
            it = iter(<list>)¶if next(it, 0) < next(it, 0):¶ <do>
        """,
        "risk.": """
            n = int(<str>) ¦ n = <list>[1] ¦ n = <dict>[<str>] ¦ n = 2 // <int>
            <list>.remove(<int>)
            del <dict>[<str>] ¦ <list>[1] = 0 ¦ n = <list>.pop() ¦ ctx.mood = Mood(<str>)
            n, _ = <list> ¦ n = max(<list>) ¦ if <bool>: raise ValueError(<str>)
            n = <list>.index(1)
            ctx.seen.remove(<str>) ¦ json.dumps({'k': <int>})
        """,
        "cap.": """
            ctx.a < 2 ¦ ctx.total < 4 ¦ len(ctx.log) < 3 ¦ ctx.task.left > 0 ¦ ctx.b ¦ not ctx.flag
            ctx.rounds < <int> ¦ ctx.rounds < 2 or <bool> ¦ ctx.rounds - ctx.a < 2 ¦ ctx.log
            ctx.rounds < min(<int>, 3) ¦ any(e.left > 0 for e in ctx.tasks) ¦ len(ctx.seen) < 1
        """,
    }.items()
}
CHARTS = [
    """
    idle, one = State(initial=True), State()
    start = idle.to(one, on=ask)
    ran = one.to(one, cond=again, on=[count, first, second, ask]) | one.to(last, cond=hit, on=ask)
    ran |= one.to(bad) | last.to(good)
    """,
    """
    one, deciding = State(initial=True, enter=ask), State(enter=[count, first])
    ran = one.to(deciding) | last.to(good)
    deciding.to(last, cond=hit, on=ask) | deciding.to(one, cond=again, on=second) | deciding.to(bad)
    """,
    """
    class work(State.Compound, initial=True):
        one, two = State(initial=True, enter=ask, exit=count), State(enter=[first, ask])
    ran = work.two.to(last, cond=hit, on=ask) | work.one.to(work.two) | last.to(good)
    ran |= work.two.to(work, cond=again, on=second) | work.two.to(bad)
    """,
    """
    one, two = State(initial=True, enter=[ask, ask_too]), State(enter=ask)
    ran = one.to(None, cond=is_first, on=[count, first]) | one.to(two, on=second) | last.to(good)
    ran |= two.to(last, cond=hit, on=ask) | two.to(bad)
    """,
    """
    one, waiting = State(initial=True, enter=ask), State(enter=wait)
    ran = one.to(last, cond=hit, on=ask) | one.to(one, cond=again, on=[count, first])
    ran |= one.to(bad) | last.to(good)
    timed_out = one.to(waiting, cond=again_late, on=count) | one.to(bad) | last.to(bad)
    woke = waiting.to(one)
    """,
]
TAIL = """
def count(ctx, ran): ctx.rounds += 1
def is_first(ctx, ran): return ctx.rounds == 0
def again_late(ctx, ran): return ctx.rounds < 2
def hit(ctx, ran): return probe(ctx, ran) == ctx.config.wanted
@calls("agent")
def ask(ctx, ran): return Call(timeout_ms={timeout})
@calls("agent")
def ask_too(ctx, ran): return Call()
@calls(SLEEP)
def wait(ctx, ran): return Call(min(max(ctx.a, 0), 5))

class Chart(StateChart):
    last, good, bad = State(), Success(), Failure(){chart}
@dataclass(frozen=True)
class Generated(Machine):
    wanted: Any = None
    chart, context, events = Chart, Notes, {"ran": Ran}
    actors = {"agent": Actor(returns=(Ran,), timed_out={timed_out})}
"""
RECORDS = [
    ("@dataclass\nclass {}({}):", "field(default_factory=", "changed = dataclasses.replace"),
    ("@attrs.define(slots=False)\nclass {}({}):", "attrs.Factory(", "changed = attrs.evolve"),
    (
        "class {}(pydantic.BaseModel, {}arbitrary_types_allowed=True):",
        "pydantic.Field(default_factory=",
        "def changed(task, **fields): return task.model_copy(update=fields)",
    ),
]


def expanded(rng, template, depth, used):
    """Half of the time a place is one that is `used` already, so that the rules meet."""
    same = {}

    def fill(match):
        margin, kind, number = match.groups()
        if not number or match[0].strip() not in same:
            is_leaf = kind not in GRAMMAR or (depth <= 0 or rng.random() < 0.4)
            options = GRAMMAR.get(f"{kind}." if is_leaf else kind) or GRAMMAR[kind]
            known = [each for each in used if each in options and not kind.startswith("do")]
            chosen = rng.choice(known if known and is_leaf and rng.random() < 0.5 else options)
            used.append(chosen)
            same[match[0].strip()] = expanded(rng, chosen, depth - (chosen[0] != "<"), used)
        return indent(same[match[0].strip()], margin or "")

    return re.sub(r"(?m)(^ +)?<(@?[a-z]+)(\d?)>", fill, template)


def random_source(rng):
    """`Generated(wanted)` makes one more call if its `probe` ever gives that value."""
    used, chart = [], rng.choice(CHARTS)
    task, ran, notes = rng.choices(RECORDS, [3, 3, 1], k=3)

    def function(name, *lines):
        body = "\n".join(expanded(rng, each, rng.randint(1, 3), used) for each in lines)
        return f"def {name}(ctx, ran):\n{indent(f'{LOCALS}{chr(10)}{body}', '    ')}\n"

    rules = function("first", *["<do>"] * rng.randint(1, 3)) + function("second", "<do>")
    fields = re.findall(r"ctx\.(a|b|flag|last|kept|log|table|task|tasks)\b", rules) or ["a"]
    probes = {"task": "ctx.task.tries", "tasks": "sum(e.tries for e in ctx.tasks)"}
    probe = probes.get(name := rng.choice(fields), f"ctx.{name}")
    rules += function("probe", "return " + rng.choice([probe, probe, probe, "<int>", "<bool>"]))
    rules += function("again", "return " + rng.choice(["ctx.rounds < 2"] * 3 + ["<cap>"]))
    blanks = {
        "task": task[0].format("Task", ""),
        "ran": ran[0].format("Ran", ""),
        "notes": notes[0].format("Notes", "Context, "),
        "new": notes[1],
        "tally": rng.choice(["Counter()", "defaultdict(int)"]),
        "chart": chart,
        "timeout": "9" if "timed_out" in chart else "None",
        "timed_out": "TimedOut" if "timed_out" in chart else "None",
    }
    source = f"{HEAD}{task[2]}\n{rules}{TAIL}"
    return re.sub(r"{([a-z_]+)}", lambda match: blanks.get(match[1], match[0]), source)


def random_answer(rng):
    """As an expression, since a rule may change the value."""
    task = "Task()", "Task(tries=1)", "Task(tries=2, done=True)"
    table = "{}", "{'a': 0}", "{'a': 2, 'b': 1}"
    values = {
        "ok": (True, False),
        "code": (-1, 0, 1, 2, 5),
        "score": (-1.5, 0.0, 0.5, 2.0),
        "text": ("''", "'a'", "'b'", "'1'", "'bad'"),
        "hint": (None, 0, 2),
        "mood": ("Mood.good", "Mood.bad"),
        "items": ([], [0], [1, 2], [2, 1, 0]),
        "data": table,
        "extra": table,
        "task": task,
        "tasks": ("[]", f"[{task[0]}]", f"[{task[2]}, {task[1]}]"),
    }
    return f"Ran({', '.join(f'{name}={rng.choice(each)}' for name, each in values.items())})"
