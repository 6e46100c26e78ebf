"""A stand-in for an agent, so that the example runs offline. It is a script, not a model.

It reads its prompt on standard input, prints its answer, and gives signals through files.
"""

import json
import os
import sys
from pathlib import Path

BODIES = {
    "slug": ("title", 'return "-".join(title.lower().split())'),
    "initials": ("name", 'return "".join(word[0] for word in name.upper().split())'),
}


def write(function: str, prompt: str) -> str:
    argument, body = BODIES[function]
    if function == "slug" and "Put that right" not in prompt and "docstring" not in prompt:
        body = "return title.lower()"  # a false claim to be done, which the check catches
    docstring = f'    """The {function} of a {argument}."""\n' if "docstring" in prompt else ""
    Path(f"{function}.py").write_text(f"def {function}({argument}):\n{docstring}    {body}\n")
    Path(os.environ["LOOPCHART_DONE_FILE"]).touch()
    return f"Wrote {function}()."


def review() -> str:
    if all('"""' in Path(name, f"{name}.py").read_text() for name in BODIES):
        return "Both functions are in order."
    signal = {"signal": "revise_needed", "text": "Give each function a docstring."}
    Path(os.environ["LOOPCHART_REPORT_FILE"]).write_text(json.dumps({"output": signal}))
    return "The docstrings are missing."


def answer(prompt: str) -> str:
    if Path.cwd().name in BODIES:
        return write(Path.cwd().name, prompt)
    if "Review slug()" in prompt:
        return review()
    if "release notes" in prompt:
        return "New: slug() makes a title fit for an address.\nNew: initials() shortens a name."
    return "Split on white space." + " Add a docstring to each." * ("docstring" in prompt)


print("(a stand-in script, not a model)", file=sys.stderr)
print(answer(sys.stdin.read()))
