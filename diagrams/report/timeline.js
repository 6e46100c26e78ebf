// The list of steps, its filter, and the keys that move through it.

const STEP_ROW_HEIGHT = 28;
const PAGE_OF_STEPS = 20;

let listed = steps;

const placeInList = (step) => lastAtMost(listed, step.index, (each) => each.index);

function stepRow(place) {
  const step = listed[place];
  const hop = mainHop(step);
  const part = hop?.part ?? step.part;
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
      hop && [el("span", hop.event), el("span.hint", "→"), targetChip(hop)],
      hop?.guard && el("span.guard", `[${hop.guard}]`),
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
      step.hops.some((hop) => [hop.part, hop.event, hop.to, hop.guard].some(holds)) ||
      step.calls.some((call) => holds(call.actor) || inFields(call)) ||
      inFields(step),
  );
}

function moveBy(distance) {
  const place = placeInList(selected);
  // A step that the filter hides lies between two that it shows.
  const from = listed[place] !== selected && distance < 0 ? place + 1 : place;
  const step = listed[Math.max(0, Math.min(listed.length - 1, from + distance))];
  if (step) select(step);
}

const MOVES = new Map([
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
  else if (MOVES.has(event.key)) moveBy(MOVES.get(event.key));
  else return;
  event.preventDefault();
}

function showTimeline() {
  const rows = new Rows(byId("steps"), STEP_ROW_HEIGHT, stepRow);
  const follow = (step) => {
    rows.reveal(placeInList(step));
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
