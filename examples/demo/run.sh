#!/bin/sh
# Loops a stand-in agent against real pytest in a temporary copy of ./project.
# Needs loopchart, python, pytest and git on PATH. `make demo` sees to the first three.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d "${TMPDIR:-/tmp}/loopchart-demo.XXXXXX")
export LOOPCHART_STATE_DIR="$scratch/state"
unset LOOPCHART_NOTIFY
cp -R "$here/project" "$here/stand_in_agent.py" "$scratch"
cd "$scratch/project"

if [ -t 1 ]; then bold=$(printf '\033[1;36m') plain=$(printf '\033[0m'); else bold='' plain=''; fi

narrate() {
    printf '\n'
    for line in "$@"; do printf '%s# %s%s\n' "$bold" "$line" "$plain"; done
}

show() {
    printf '$ loopchart'
    for word in "$@"; do
        case $word in *" "*) printf ' "%s"' "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    printf '\n'
    loopchart "$@"
}

narrate "A small project has a bug and a failing test. The agent is a script with made-up costs." \
    "It will cheat by editing the test, be caught, meet an outage, and then fix the bug."
show goal "Fix to_roman, and add a test" --agent "python ../stand_in_agent.py" \
    --check "pytest -q --tb=no" --max-cost 5 --prices reported
narrate "What happened in each turn?"
show show last
narrate "The cheat is on record."
show diff last --turn 1
narrate "This is the whole change: the fix and a new test."
show diff last
narrate "A reviewer can have the files judged again, with no agent."
show verify last
narrate "All of it is on one page, for your browser."
show report last -o "$scratch/report.html"
