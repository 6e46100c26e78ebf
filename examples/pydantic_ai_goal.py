"""A Pydantic AI agent works on a goal, pauses for approval, and goes on from its log.

    python examples/pydantic_ai_goal.py run.jsonl            # pauses before it publishes
    python examples/pydantic_ai_goal.py run.jsonl --approve  # or --deny

It needs no key: the model is a scripted stand-in. Give `Agent` a model's name to use a real one.
"""

import sys
from pathlib import Path

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolDenied
from pydantic_ai.models.function import FunctionModel

from loopchart import GoalLoop, resume, run
from loopchart.engine import Resume
from loopchart.integrations.pydantic_ai import goal_runner, pending_approvals
from loopchart.machines.goal import GoalVerdict

NOTES = Path("notes.txt")


def stand_in_model(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("publish", {"text": "Version 2 is out."})])
    if last.content == "published":
        return ModelResponse([ToolCallPart("DeclareDone")])
    return ModelResponse([TextPart("That is all.")])


agent = Agent(FunctionModel(stand_in_model))


@agent.tool_plain(requires_approval=True)
def publish(text: str) -> str:
    """Publish the release notes."""
    NOTES.write_text(text)
    return "published"


def notes_exist(state, signal):
    return GoalVerdict(NOTES.exists(), "the notes are not published")


def main(log, verdict=None):
    if verdict is None:
        goal = GoalLoop("Publish the release notes.", verification_kind="mechanical")
        result = run(goal, runner=goal_runner(agent), done_check=notes_exist, log=log)
    else:
        approve = {"--approve": True, "--deny": ToolDenied("Not today.")}[verdict]
        runner = goal_runner(agent, approve=approve)
        result = resume(log, Resume(), runner=runner, done_check=notes_exist)
    print(result.status)
    for call in pending_approvals(result):
        print(f"  {call.tool_name} {call.args}")


if __name__ == "__main__":
    main(*sys.argv[1:])
