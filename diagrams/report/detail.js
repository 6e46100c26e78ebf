// One step in full: what came back, what had been asked, which guard decided, and what follows.

const LONGEST_INLINE_TEXT = 48;
const MOST_LISTED = 40;
const MOST_GUARDS_INLINE = 2;
const LEADING_FIELDS = new Set(["prompt", "objective", "text"]);

const NOTES = new Map([
  ["resumed", "The run was taken up again. The time since the step before is not running time."],
  ["interrupted", "A call ended with no outcome, and the run stopped."],
  ["repeated", "An interrupted call is made again, under the same id."],
  ["reported", "A call that was still running sent word."],
  ["late", "An outcome came after its call was withdrawn or timed out. Only its usage counts."],
  ["dropped", "A second outcome came for one call. Nothing of it counts."],
  ["abandoned", "A thread was told to stop, and was still running."],
]);

function fieldList(fields) {
  const leads = ([label]) => LEADING_FIELDS.has(label);
  const all = fields.map(([label, text]) => [label, texts[text]]);
  all.sort((one, other) => leads(other) - leads(one));
  const isProse = ([, text]) => text.length > LONGEST_INLINE_TEXT || /\s/.test(text);
  const short = all.filter((field) => !isProse(field));
  return [
    ...all
      .filter(isProse)
      .map(([label, text]) => el("div", label && el("h4", label), textBox(text))),
    short.length > 0 &&
      el(
        "dl.facts",
        short.map(([label, text]) => el("div", el("dt", label), el("dd", text))),
      ),
  ];
}

function fieldSection(name, title, fields) {
  return el(`section.${name}`, el("h3", title), fieldList(fields));
}

/** The guards that the chart tried first, and found false: an inner state's before an outer one's. */
function passedOver(move) {
  const { transitions, parents } = charts[move.chart];
  const lineage = [];
  for (let state = move.from; state; state = parents.get(state)) lineage.push(state);
  const inOrder = lineage.flatMap((state) =>
    transitions.filter((each) => each.source === state && each.event === move.event),
  );
  const earlier = inOrder
    .slice(0, Math.max(0, inOrder.indexOf(transitions[move.transition])))
    .filter((each) => move.guard !== `not ${each.guard}`);
  const list = el(
    "ul.guards",
    earlier.map((each) => el("li.passed-over", `✗ ${each.guard}`)),
  );
  if (earlier.length <= MOST_GUARDS_INLINE) return earlier.length > 0 && list;
  return el("details", el("summary", `${earlier.length} guards before it were false`), list);
}

function moveLine(move) {
  return el(
    "div.move",
    move.part && el("span.part", move.part),
    [
      stateChip(move.chart, move.from),
      el(move.event ? "span.event" : "span.event.hint", eventName(move)),
      targetChip(move),
    ],
    move.guard && el("span.held", `✓ ${move.guard}`),
    passedOver(move),
  );
}

function some(items, show, noun) {
  const more = items.length - MOST_LISTED;
  return [
    ...items.slice(0, MOST_LISTED).map(show),
    more > 0 && el("p.hint", `and ${plural(more, `more ${noun}`)}`),
  ];
}

function stepDetail(step) {
  const call = calls.get(step.call);
  const took = call && timed && `after ${duration(step.elapsed - call.askedAt.elapsed)}`;
  const facts = [moment(step.t), took, step.used].filter(Boolean);
  const source =
    call && !step.note ? `Output of ${call.actor}` : (step.event ?? step.note ?? "Settings");
  const ownCount = step.moves.indexOf(mainMove(step)?.chain.at(-1)) + 1;
  const [ownMoves, furtherMoves] = [step.moves.slice(0, ownCount), step.moves.slice(ownCount)];
  const callee = (each) => (each.part ? `${each.actor} for ${each.part}` : each.actor);
  const turn = turns.findLast((each) => each.first_step <= step.n && each.node === nodeIn(step));
  return [
    el(
      "div.bar",
      el("h2", step.n === 0 ? "Configuration" : `Step ${count(step.n)}`),
      el("span.hint", facts.join(" · "), turn && [" · ", turnLink(turn.number)]),
    ),
    el(
      "div.body",
      step.note && el("p", el("span.chip.note", step.note), " ", NOTES.get(step.note)),
      step.n > 0 &&
        charts.some((chart) => chart.since === step.n) &&
        el("p", "From here on, the run follows the charts of a newer version of its machine."),
      some(ownMoves, moveLine, "transition"),
      step.rest?.reason && el("p.rest", step.rest.reason),
      step.fields.length > 0 && fieldSection("output", source, step.fields),
      call &&
        fieldSection("asked", [`Sent to ${call.actor} at `, stepLink(call.askedAt)], call.fields),
      furtherMoves.length > 0 &&
        el("section", el("h3", "It set off"), some(furtherMoves, moveLine, "transition")),
      some(
        step.calls,
        (next) => fieldSection("next", `Next, sent to ${callee(next)}`, next.fields),
        "call",
      ),
      some(
        step.withdrawn ?? [],
        (id) =>
          el("p", "No longer wanted: ", stepLink(calls.get(id).askedAt, callee(calls.get(id)))),
        "call",
      ),
      step === lastStep && el("p.hint", `The log's last hash is ${run.last_hash}.`),
    ),
  ];
}
