// The list of steps, its filter, and the keys that move through it.

const STEP_ROW_HEIGHT = 28;
const PAGE_OF_STEPS = 20;

let listed = steps;

const indexInList = (step) => lastAtMost(listed, step.index, (each) => each.index);

function stepRow(index) {
  const step = listed[index];
  const move = mainMove(step);
  const part = move?.part ?? step.part;
  const guard = move && decidingGuard(move);
  const row = el(
    "div.step",
    el("span.number", count(step.n)),
    el(
      "span.what",
      part && el("span.part", part),
      step.n === 0 && el("span.hint", "configuration"),
      step.note && [
        el("span.chip.note", step.note),
        el("span", step.event ?? calls.get(step.call)?.actor),
      ],
      move && [el("span", move.event), el("span.hint", "→"), targetChip(move.chain.at(-1))],
      guard && el("span.guard", `[${guard}]`),
    ),
    el("span.hint", timed && step.n > 0 && duration(step.elapsed)),
  );
  row.id = `step-${step.n}`;
  row.role = "option";
  row.ariaSelected = step === selected;
  row.addEventListener("click", () => select(step));
  return row;
}

function stepsMatching(query) {
  const holds = (text) => Boolean(text?.toLowerCase().includes(query));
  const textHolds = run.texts.map(holds);
  const inFields = (holder) => holder.fields.some(([, text]) => textHolds[text]);
  return steps.filter(
    (step) =>
      [step.note, step.part, step.event].some(holds) ||
      step.moves.some((move) => [move.part, move.event, move.to, move.guard].some(holds)) ||
      step.calls.some((call) => holds(call.actor) || inFields(call)) ||
      inFields(step),
  );
}

function selectBy(distance) {
  const index = indexInList(selected);
  // A step that the filter hides lies between two that it shows.
  const from = listed[index] !== selected && distance < 0 ? index + 1 : index;
  const step = listed[Math.max(0, Math.min(listed.length - 1, from + distance))];
  if (step) select(step);
}

const KEY_DISTANCES = new Map([
  ...["ArrowDown", "ArrowRight", "j"].map((key) => [key, 1]),
  ...["ArrowUp", "ArrowLeft", "k"].map((key) => [key, -1]),
  ["PageDown", PAGE_OF_STEPS],
  ["PageUp", -PAGE_OF_STEPS],
  ["End", Infinity],
  ["Home", -Infinity],
]);

function onKey(event) {
  const filter = byId("filter");
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.target === filter) {
    if (event.key === "Enter") byId("steps").focus();
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
  }
  if (event.key === "/") filter.focus();
  else if (KEY_DISTANCES.has(event.key)) selectBy(KEY_DISTANCES.get(event.key));
  else return;
  event.preventDefault();
}

function showTimeline() {
  const rows = new Rows(byId("steps"), STEP_ROW_HEIGHT, stepRow);
  const follow = (step) => {
    rows.reveal(indexInList(step));
    rows.draw();
    rows.box.setAttribute("aria-activedescendant", `step-${step.n}`);
  };
  rows.resize(listed.length);
  watchers.push(follow);
  byId("filter").addEventListener("input", (event) => {
    const query = event.target.value.trim().toLowerCase();
    listed = query ? stepsMatching(query) : steps;
    byId("no-match").hidden = listed.length > 0;
    rows.resize(listed.length);
    follow(selected);
  });
  document.addEventListener("keydown", onKey);
}
