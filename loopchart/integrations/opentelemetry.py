"""A run as OpenTelemetry spans: the run, its nodes and nested loops, and each actor call."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import time_ns
from typing import Any

from attrs import Factory, define

from loopchart.engine import Call, Note, NoteKind, Rest, Spend, StateKind, Step, Usage
from loopchart.engine.errors import ChartError, ConfigError
from loopchart.engine.execution import Execution
from loopchart.engine.listener import Listener
from loopchart.engine.part import Part
from loopchart.engine.records import MEMO_AGENT, MEMO_USAGE
from loopchart.engine.table import Transition
from loopchart.integrations.extras import needs_extra

with needs_extra("otel"):
    from opentelemetry import context, trace

__all__ = ["Tracing"]


@define
class _Scope:
    """An open span, and what has been spent under it."""

    span: trace.Span
    spent: Spend = Factory(Spend)
    nested: Part | None = None

    def end(self, at_ns: int | None = None) -> None:
        self.span.set_attributes(_spend_attributes("loopchart.usage", self.spent))
        self.span.end(at_ns)


@define
class _Try:
    """A call. Its span outlives the actor, because its usage comes with the outcome's record."""

    call: Call
    asked_ns: int = Factory(time_ns)
    scope: _Scope | None = None
    returned_ns: int | None = None
    withdrawn: bool = False


class Tracing(Listener):
    """Pass one to a run in `listeners=`. It serves one run at a time.

    Args:
        tracer_provider: By default, the global one.
        capture_content: Also record prompts, outputs, reasons and exceptions' messages.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, capture_content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("loopchart", tracer_provider=tracer_provider)
        self._capture = capture_content
        self._holders = 0
        self._scopes: dict[Part, _Scope] = {}
        self._tries: dict[int, _Try] = {}

    def opened(self, run: Execution[Any]) -> None:
        self._holders += 1
        if self._holders > 1:
            raise ConfigError("this Tracing is serving another run: make one for each run")
        self._run = run
        self._host_context = context.get_current()
        self._resumed = run.started
        self._tries = {number: _Try(call) for number, call in run.pending.items()}

    def stepped(self, step: Step) -> None:
        self._scope_of(self._run.root)
        answered = None if step.answers is None else self._tries.get(step.answers.number)
        self._charge(answered, step.part, getattr(step.payload, "usage", None))
        if answered is not None:
            self._answer(answered, step)
        for name, transition in step.changes:
            self._move(self._run.parts[name], transition)
        for call in step.calls:
            self._tries[call.number] = _Try(call)
        for call in step.withdrawn:
            if (each := self._tries.get(call.number)) is not None:
                self._withdraw(each)
        self._end_if_at_rest(step.number)

    def noted(self, note: Note) -> None:
        each = None if note.call is None else self._tries.get(note.call)
        if note.kind is NoteKind.MEMO:
            counted = note.payload.get(MEMO_USAGE)
            if each is not None and (agent := note.payload.get(MEMO_AGENT)):
                self._begin(each).span.set_attributes(_agent_attributes(agent))
            self._charge(each, note.part, counted and Usage(**counted))
        elif note.kind is not NoteKind.HEARTBEAT:
            self._charge(each, note.part, getattr(note.payload, "usage", None))
            scope = self._scope_of(self._run.root) if each is None else each.scope
            if scope is not None:
                scope.span.add_event(f"loopchart.{note.kind}", {"loopchart.step": note.number})
        if each is None:
            return
        if note.kind is NoteKind.INTERRUPTED:
            error = note.payload["error"]
            self._fail(self._begin(each).span, error.partition(":")[0], error)
            self._finish(each)
            self._tries[each.call.number] = _Try(each.call)  # it is still pending
        elif each.withdrawn and each.returned_ns is not None:  # its late outcome
            self._finish(each)
            self._end_if_at_rest(note.number)

    @contextmanager
    def calling(self, call: Call) -> Iterator[None]:
        each = self._tries.setdefault(call.number, _Try(call))
        each.asked_ns = time_ns()
        span = self._begin(each).span
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield
        except BaseException as error:
            if call.number in self._run.pending:
                self._fail(span, type(error).__name__, str(error))
                if self._capture:
                    span.record_exception(error)
            elif each.withdrawn:  # it stopped as it was told to, and no record will follow
                self._finish(each)
                self._end_if_at_rest(self._run.records)
            raise
        finally:
            context.detach(token)
            each.returned_ns = time_ns()

    def closed(self) -> None:
        self._holders = max(0, self._holders - 1)
        if not self._holders:
            self._end_run()

    # Calls

    def _begin(self, each: _Try) -> _Scope:
        if each.scope is None:
            call = each.call
            attributes: dict[str, Any] = {
                "loopchart.actor": call.actor,
                "loopchart.call.id": call.id,
                "loopchart.call.repeats": call.repeats,
            }
            if self._capture:
                attributes["loopchart.input"] = [str(argument) for argument in call.args]
            name, parent = f"call {call.actor}", self._scope_of(call.part)
            each.scope = self._start(name, call.part, parent, attributes, each.asked_ns)
        return each.scope

    def _answer(self, each: _Try, step: Step) -> None:
        span = self._begin(each).span
        span.set_attributes(
            _transition_attributes(step.transition) | {"loopchart.step": step.number}
        )
        if self._capture:
            span.set_attribute("loopchart.output", str(step.payload))
        timed_out = each.call.spec.timed_out
        if timed_out is not None and step.payload == timed_out():
            self._fail(span, "timeout", None)
        self._finish(each)

    def _withdraw(self, each: _Try) -> None:
        each.withdrawn = True
        if each.scope is not None:
            each.scope.span.set_attribute("loopchart.call.withdrawn", True)
        if each.scope is None or each.returned_ns is not None:
            self._finish(each)

    def _finish(self, each: _Try) -> None:
        if self._tries.pop(each.call.number, None) is not None and each.scope is not None:
            each.scope.end(each.returned_ns)

    def _charge(self, each: _Try | None, part_name: str | None, usage: object) -> None:
        if type(usage) is not Usage:
            return
        scopes = [self._scope_of(self._run.root), *([self._begin(each)] if each else [])]
        part = self._run.parts[part_name]
        while part.parent is not None:
            if part in self._scopes:
                scopes.append(self._scopes[part])
            part = part.parent
        for scope in scopes:
            scope.spent = scope.spent.plus(usage)

    # The run, its nodes and their loops

    def _scope_of(self, part: Part) -> _Scope:
        if (scope := self._scopes.get(part)) is not None:
            return scope
        if part.parent is None:
            attributes = {
                "loopchart.resumed": self._resumed,
                "gen_ai.operation.name": "invoke_workflow",
                "gen_ai.workflow.name": part.machine.name,
            }
            scope = self._start(f"run {part.machine.name}", part, None, attributes)
        elif part.nested:
            parent = self._scope_of(part.parent)
            self._end_part(parent.nested, "withdrawn")
            parent.nested = part
            scope = self._start(f"loop {part.machine.name}", part, parent, {})
        else:
            scope = self._start(f"node {part.name}", part, self._scope_of(part.parent), {})
        self._scopes[part] = scope
        return scope

    def _move(self, part: Part, transition: Transition) -> None:
        if part.parent is None:
            return
        target = transition.target
        if any(target is each.initial for each in part.machine.compiled.part_tables.values()):
            self._end_part(part, target.name)  # a reset
            return
        span = self._scope_of(part).span
        if target.resting:
            if target.kind is StateKind.FAILURE and (part.nested or target.name != "cancelled"):
                self._fail(span, target.name, None)
            self._end_part(part, target.name)

    def _end_part(self, part: Part | None, status: str) -> None:
        if part is not None and (scope := self._scopes.pop(part, None)) is not None:
            self._end_part(scope.nested, "withdrawn")
            scope.span.set_attribute("loopchart.status", status)
            scope.end()

    def _end_if_at_rest(self, record: int) -> None:
        """Without waiting for `closed`, since a host may hold a paused run for days."""
        if record == self._run.records and not self._tries and not self._run.pending:
            self._end_run()

    def _end_run(self) -> None:
        if not self._scopes:
            return
        for each in list(self._tries.values()):
            self._finish(each)
        root = self._run.root
        span = self._scopes[root].span
        span.set_attributes(_spend_attributes("loopchart.run", root.context.spent))
        rest: Rest | None = None
        with suppress(ChartError):  # the driver raises it
            rest = self._run.rest()
        status = "interrupted" if rest is None else str(rest.status)
        if rest is None or rest.kind is StateKind.FAILURE:
            self._fail(span, status, None if rest is None else rest.reason)
        for part in reversed(list(self._scopes)):
            self._end_part(part, status if part is root else part.state.name)
        self._resumed = True

    def _start(
        self,
        name: str,
        part: Part,
        parent: _Scope | None,
        attributes: dict[str, Any],
        start_ns: int | None = None,
    ) -> _Scope:
        attributes |= {"loopchart.run.id": self._run.run_id, "loopchart.machine": part.machine.name}
        if part.node is not None:
            attributes["loopchart.node"] = part.node
        under = self._host_context
        if parent is not None:
            under = trace.set_span_in_context(parent.span, under)
        span = self._tracer.start_span(name, under, attributes=attributes, start_time=start_ns)
        return _Scope(span)

    def _fail(self, span: trace.Span, error_type: str, message: str | None) -> None:
        span.set_attribute("error.type", error_type)
        span.set_status(trace.StatusCode.ERROR, (self._capture and message) or error_type)


def _transition_attributes(transition: Transition) -> dict[str, Any]:
    attributes = {
        "loopchart.event": transition.event,
        "loopchart.from": transition.source.name,
        "loopchart.to": transition.target.name,
    }
    return attributes | ({"loopchart.guard": transition.guard} if transition.guard else {})


def _agent_attributes(turn: dict[str, Any]) -> dict[str, Any]:
    """By the conventions for generative AI, in which the input includes cached tokens."""
    read, written = turn["cache_read_tokens"], turn["cache_write_tokens"]
    counts = {
        "input_tokens": turn["input_tokens"] + read + written,
        "cache_read.input_tokens": read,
        "cache_creation.input_tokens": written,
        "output_tokens": turn["output_tokens"],
    }
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": turn["name"],
        **({"gen_ai.request.model": turn["model"]} if turn["model"] else {}),
        **{f"gen_ai.usage.{name}": n for name, n in counts.items() if any(counts.values())},
    }


def _spend_attributes(prefix: str, spent: Spend) -> dict[str, Any]:
    """A cost that is partly unknown is left out, rather than shown as too low."""
    if spent == Spend():
        return {}
    cost = {f"{prefix}.cost_usd": spent.cost_usd} if spent.cost_is_known else {}
    return {f"{prefix}.tokens": spent.tokens, **cost}
