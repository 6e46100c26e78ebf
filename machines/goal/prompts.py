"""What the goal loop says to the agent."""

from loopchart.machines.fence import fenced
from loopchart.machines.goal.tasks import DECLARE_DONE_TOOL_NAME

_GUIDANCE = (
    "Work until the goal is fully met, and only then {declare}. Saying that you are done does "
    "not count. An independent check follows each declaration, and if it fails you will be told "
    "why. If you cannot go on, say what blocks you, and do not declare."
)
GOAL_COMPLETION_GUIDANCE = _GUIDANCE.format(declare=f"call the {DECLARE_DONE_TOOL_NAME} tool")
SUBMIT_OUTPUT_GUIDANCE = _GUIDANCE.format(declare="submit your output in the required schema")

CONTINUE = "You have not declared this goal done. Continue with it, and declare once it is met."
CHECK_PASSES = (
    "Your last turns changed nothing, and the check passes on the files as they are. If the goal "
    "is fully met, declare it done now. If it is not, go on with what is missing."
)


def feedback(reason: str) -> str:
    return (
        "You declared this goal done, but the check did not pass. Put that right, then declare "
        "again.\n" + fenced(reason, "The check's feedback")
    )


def restore(files: tuple[str, ...]) -> str:
    return (
        "The check passed, but files that it relies on have been changed, so that does not count. "
        "Restore them, meet the goal without changing them, then declare again.\n"
        + fenced("\n".join(files), "The list of those files")
    )
