#!/bin/sh
# Loops a stand-in agent against real pytest in a temporary copy of ./project.
# Needs loopchart, python and pytest on PATH, which `make demo` sees to.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d "${TMPDIR:-/tmp}/loopchart-demo.XXXXXX")
export LOOPCHART_STATE_DIR="$scratch/state"
cp -R "$here/project" "$here/stand_in_agent.py" "$scratch"
cd "$scratch/project"

show() {
    printf '\n$ loopchart'
    for word in "$@"; do
        case $word in *" "*) printf ' "%s"' "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    printf '\n'
    loopchart "$@"
}

echo "The agent here is a stand-in script, not a model. Its first claim to be done is false."
show goal "make the tests pass" --agent "python ../stand_in_agent.py" \
    --check "pytest -q --tb=no" --log ../run.jsonl
show replay ../run.jsonl
show diagram goal -o ../goal.svg
show report ../run.jsonl -o ../run.html
printf '\nThe log, the diagram and the report are in %s\n' "$scratch"
