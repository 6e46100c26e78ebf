"""A model calls tools until it can reply. A tool that moves money waits for a person's word."""

import tempfile
from dataclasses import dataclass, field

from statemachine import State, StateMachine

from loopchart import resume, run
from loopchart.engine import Call, Context, Failure, Machine, Pause, Success, calls


@dataclass
class ToolUse:
    name: str
    argument: str


@dataclass
class Reply:
    text: str


@dataclass
class Decision:
    """What a person answers. The model is told the note of a refusal."""

    approved: bool
    note: str = ""


@dataclass
class Conversation(Context["Assistant"]):
    messages: list[str] = field(default_factory=list)
    tool_use: ToolUse | None = None
    turns: int = 0


def turns_left(ctx: Conversation, event: object) -> bool:
    return ctx.turns < ctx.config.max_turns


def needs_approval(ctx: Conversation, use: ToolUse) -> bool:
    return use.name not in ("look_up",)  # a tool that nobody listed is not harmless


def approved(ctx: Conversation, decision: Decision) -> bool:
    return decision.approved


@calls("model")
def ask_model(ctx: Conversation, event: object) -> Call:
    ctx.turns += 1
    return Call([ctx.config.request, *ctx.messages])


@calls("tools")
def use_tool(ctx: Conversation, event: object) -> Call:
    return Call(ctx.tool_use)


def keep_tool_use(ctx: Conversation, use: ToolUse) -> None:
    ctx.tool_use = use


def keep_output(ctx: Conversation, output: str) -> None:
    ctx.messages.append(output)


def keep_refusal(ctx: Conversation, decision: Decision) -> None:
    ctx.messages.append(f"Refused: {decision.note}")


def keep_reply(ctx: Conversation, reply: Reply) -> None:
    ctx.messages.append(reply.text)


@dataclass(frozen=True)
class Assistant(Machine):
    request: str = "Order 7 came broken."
    max_turns: int = 5

    class chart(StateMachine):
        deciding = State(initial=True)
        thinking = State(enter=ask_model)
        awaiting_approval = Pause()
        using_tool = State(enter=use_tool)
        helping = State(initial=True, states=[deciding, thinking, awaiting_approval, using_tool])
        replied, out_of_turns, cancelled = Success(), Failure(), Failure()

        deciding.to(thinking, cond=turns_left)
        deciding.to(out_of_turns)
        reply = thinking.to(replied, on=keep_reply)
        tool_use = thinking.to(awaiting_approval, cond=needs_approval, on=keep_tool_use)
        tool_use |= thinking.to(using_tool, on=keep_tool_use)
        decision = awaiting_approval.to(using_tool, cond=approved)
        decision |= awaiting_approval.to(deciding, on=keep_refusal)
        output = using_tool.to(deciding, on=keep_output)
        cancel = helping.to(cancelled)


# These stand in for a model and a shop.


def model(messages: list[str]) -> ToolUse | Reply:
    if len(messages) < 3:
        return ToolUse("look_up" if len(messages) == 1 else "refund", "order 7")
    return Reply(f"I asked for a refund. {messages[-1]}")


def tools(use: ToolUse) -> str:
    return {"look_up": "It cost $30.", "refund": "Refunded $30."}[use.name]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        log = f"{folder}/refund.jsonl"
        waiting = run(Assistant(), model=model, tools=tools, log=log)
        print(waiting.status, waiting.values["tool_use"])
        # This could be days later, in another process.
        ended = resume(log, Decision(approved=True), machine=Assistant, model=model, tools=tools)
        print(ended.status, ended.values["messages"][-1])
