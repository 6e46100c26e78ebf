// How the run ended, and why.

const MOST_NAMED = 6;

function named(items, describe) {
  const shown = items
    .slice(0, MOST_NAMED)
    .flatMap((item, index) => [index > 0 && ", ", ...describe(item)]);
  return [...shown, items.length > MOST_NAMED && ` and ${count(items.length - MOST_NAMED)} more`];
}

function decidingStep(step) {
  const last = step.moves.findLast((each) => each.part === null && changesState(each));
  const [move] = (last ?? step.moves[0]).chain;
  const guard = decidingGuard(move);
  return el(
    "p",
    ["Decided at ", stepLink(step), ": ", el("code", move.event), " in ", el("code", move.from)],
    move.part && [" of ", el("b", move.part)],
    guard && [", on the guard ", el("code.guard", guard)],
    ".",
  );
}

function whereItStops() {
  if (!histories.has(null)) return el("p", "The run was created, and never started.");
  const waiting = named(run.pending, (id) => {
    const call = calls.get(id);
    return [stepLink(call.askedAt, call.part ? `${call.actor} for ${call.part}` : call.actor)];
  });
  const subject = run.outcome.kind === "active" ? "The run is in " : "The log stops in ";
  return el("p", subject, el("code", moveAt(null, lastStep).to), ", waiting for ", waiting, ".");
}

function nodesOfKind(kind, lead) {
  const moves = nodeNames.map((name) => moveAt(name, lastStep));
  const found = moves.filter((move) => move && nodeTone(move.to) === kind);
  found.sort((one, other) => one.step.index - other.step.index);
  return (
    found.length > 0 &&
    el(
      "p",
      lead,
      named(found, (move) => [stepLink(move.step, move.part), ` (${move.to})`]),
    )
  );
}

function figure(label, value) {
  return el("div", el("dt", label), el("dd", value));
}

function showSummary() {
  const { status, cause, kind, reason } = run.outcome;
  const lastMove = steps.findLast((step) => step.moves.length > 0);
  const { tokens, cost_usd: cost, incomplete_turns: incomplete } = lastStep.total;
  const unknown = lastStep.total.unpriced_tokens > 0 || incomplete > 0;
  const resumes = steps.filter((step) => step.note === "resumed").length;
  fill(
    byId("summary"),
    el(
      "div.verdict",
      el("p.hint", `${run.machine} · run ${run.id} · ${moment(steps[0].t)}`),
      el("h1", el(`span.badge.${kind}`, cause ?? status), reason && el("span.reason", reason)),
      lastMove?.rest ? decidingStep(lastMove) : whereItStops(),
      nodesOfKind("failure", "Did not complete: "),
      nodesOfKind("pause", "Waiting for a person: "),
      run.parent && el("p", `Forked from run ${run.parent.run} at step ${run.parent.step}.`),
      run.torn && el("p", "The log ends in half a line, which is left out."),
    ),
    el(
      "dl.figures",
      figure("Steps", count(steps.length - 1)),
      figure("Calls", count(calls.size)),
      resumes > 0 && figure("Resumes", count(resumes)),
      figure("Running time", duration(lastStep.elapsed)),
      tokens > 0 && figure("Tokens", `${incomplete > 0 ? "≥ " : ""}${count(tokens)}`),
      (tokens > 0 || cost > 0 || unknown) &&
        figure("Cost", unknown && !cost ? "unknown" : `${unknown ? "≥ " : ""}${dollars(cost)}`),
    ),
  );
}
