// All runs, with those that need a person first.

const GROUPS = { waiting: "They need you", running: "Running", ended: "Ended" };

function runRow(run) {
  const tone = run.kind === "active" ? "working" : run.kind;
  return link(
    ".run",
    withToken(`/runs/${run.id}`),
    el(`span.chip.${tone}`, run.word.replaceAll("_", " ")),
    el("b", run.title || run.machine),
    el("span.amount", run.cost),
    run.why && el("span.why", run.why),
    el(
      "span.hint",
      present([`${run.machine} run ${run.id}`, moment(run.started_ms), run.folder]).join(" · "),
    ),
  );
}

const groupBoxes = Object.fromEntries(
  Object.keys(GROUPS).map((name) => [name, el(`section.card.${name}-runs`)]),
);
const footnote = el("p.hint");

function showRuns(listing) {
  for (const [name, title] of Object.entries(GROUPS)) {
    const runs = listing[name];
    groupBoxes[name].hidden = runs.length === 0;
    refill(groupBoxes[name], runs, () => [
      el("div.bar", el("h2", title), el("span.hint", plural(runs.length, "run"))),
      runs.map(runRow),
    ]);
  }
  const none = Object.values(groupBoxes).every((box) => box.hidden);
  const older =
    listing.older > 0 &&
    `\`loopchart runs --all\` also lists the ${plural(listing.older, "older run")}.`;
  const note = none
    ? "There are no runs yet. One that you start with `loopchart goal` will show here."
    : older;
  refill(footnote, note, () => note && prose(note));
  document.title = `${listing.waiting.length > 0 ? `(${listing.waiting.length}) ` : ""}Runs · loopchart`;
}

fill(byId("runs"), Object.values(groupBoxes), footnote);
showRuns(JSON.parse(byId("data").textContent));
keepAsking(async () => showRuns(await request("/news")));
