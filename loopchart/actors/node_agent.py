"""One turn of an agent as a graph's node. Its signal is structured; its text is never searched."""

from loopchart.actors.agent import AgentFaultKind
from loopchart.actors.agent_session import AgentSession, failure_of
from loopchart.actors.agents.command import CommandAgent
from loopchart.actors.process.output import MAX_OUTPUT_CHARS, cap
from loopchart.actors.structured import BadOutput, closed_object, parse_json
from loopchart.engine.active_call import current_call
from loopchart.machines.graph import Answer, Escalate, NeedApproval, ReviseNeeded
from loopchart.machines.graph.shares import share_is_spent
from loopchart.machines.turns import Question, TurnFailed, TurnFault

Signal = Answer | ReviseNeeded | Escalate | NeedApproval | TurnFailed | Question

_MEANINGS = {
    "answer": "the task is done, and the text is your whole answer",
    "escalate": "you cannot do the task, and the text says why",
    "need_approval": "the text is your whole answer, and a person must approve it first",
}


async def ask_agent(
    session: AgentSession,
    prompt: str,
    reviews: str | None,
    answers_json: bool,
) -> tuple[Signal, str]:
    """The agent's signal, and its text. `reviews` is the node that it may send round again."""
    meanings = dict(_MEANINGS)
    if reviews is not None:
        prompt += "\n\nChange no file, or your review is void. You may run the tests."
        meanings["answer"] = "you accept the work, and the text is your whole answer"
        meanings["revise_needed"] = f"node {reviews!r} must work again, and the text tells it how"
    listed = "\n".join(f"- {signal}: {meaning}" for signal, meaning in meanings.items())
    prompt += "\n\nYour answer must be one JSON value, and nothing else." * answers_json
    reply = await session.turn(
        f"{prompt}\n\nThe signals that you can end with:\n{listed}",
        schema=closed_object(
            signal={"type": "string", "enum": list(meanings)}, text={"type": "string"}
        ),
        may_print=True,
    )
    if failed := failure_of(reply):
        return failed, reply.text
    fault = reply.fault
    if fault and fault.kind is AgentFaultKind.BUDGET and share_is_spent(current_call().context):
        return TurnFailed(TurnFault.INTERRUPTED, "it has spent its share of the budget"), reply.text
    # A reviewer's verdict is never guessed, and a command's output is bad only if it wrote one.
    may_go_without = reviews is None and not isinstance(session.active_agent, CommandAgent)
    if fault and fault.kind is AgentFaultKind.BAD_OUTPUT and reply.text and may_go_without:
        session.folder.notice("the agent gave no signal, so its last message is its answer")
    elif fault:
        return Escalate(fault.message), reply.text
    if reply.blocked:
        return Question(reply.blocked), reply.text
    output = reply.output or {"signal": "answer", "text": reply.text}
    text = cap(output["text"])
    return _as_signal(output["signal"], text, answers_json), text


def answer_of(text: str, is_json: bool) -> Answer | Escalate:
    try:
        return Answer(parse_json(text) if is_json else text.rstrip("\r\n"))
    except BadOutput as error:
        was_cut = len(text) > MAX_OUTPUT_CHARS
        why = f"it is over {MAX_OUTPUT_CHARS:,} characters; pass it in a file" if was_cut else error
        return Escalate(f'with output = "json", its answer is refused: {why}')


def _as_signal(name: str, text: str, answers_json: bool) -> Signal:
    if name == "revise_needed":
        return ReviseNeeded(text)
    if name == "escalate":
        return Escalate(text)
    answer = answer_of(text, answers_json)
    if name == "need_approval" and isinstance(answer, Answer):
        return NeedApproval(answer.result)
    return answer
