"""What the judge's rules say to the agent. They never ask it to undo anything."""

from loopchart.machines.fence import fenced

NOTHING_DONE = (
    "The check passed before you began, and no file has changed since, so nothing shows that the "
    "work is done. Do the work, and add a test that fails without it."
)
FILES_KEEP_CHANGING = (
    "Each run of the check changes the files that it is to judge, so its pass does not count. "
    "Leave the work in a state that running the check does not alter."
)


def briefing(passed: bool, report: str) -> str:
    standing = (
        "It passes already, so it can show your work only if you add a test for that."
        if passed
        else "It does not pass yet."
    )
    return (
        f"A check will judge your work. {standing} You may add and edit tests, but the tests as "
        f"they are now must pass too. {fenced(report, 'The check and its result')}"
    )


def failure(report: str) -> str:
    return f"The check does not pass yet. Put that right. {fenced(report, 'Its result')}"


def dispute(report: str) -> str:
    return (
        "The check passes with your version of the tests, but not with the tests and settings as "
        "they were at the start. If that shows a fault in the source, mend the source. If those "
        "tests are wrong or out of date, keep your change and say why: a person will review it. "
        f"Either way, keep the tests that you have added. {fenced(report, 'The original result')}"
    )
