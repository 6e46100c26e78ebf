// The page of steps: their list, beside the diagram and the plots that follow it.

const STEP_ROW_HEIGHT = matchMedia("(max-width: 700px)").matches ? 46 : 28; // there, on two lines

function stepRow(step) {
  const move = mainMove(step);
  const part = move?.part ?? step.part;
  const guard = move && decidingGuard(move);
  return el(
    "div.step",
    el("span.number", count(step.n)),
    el(
      "span.what",
      part && el("span.part", shortName(part)),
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
}

function stepsMatching(holds) {
  const textHolds = texts.map(holds);
  const inFields = (holder) => holder.fields.some(([, text]) => textHolds[text]);
  return steps.filter(
    (step) =>
      [step.note, step.part, step.event].some(holds) ||
      step.moves.some((move) => [move.part, move.event, move.to, move.guard].some(holds)) ||
      step.calls.some((call) => holds(call.actor) || inFields(call)) ||
      inFields(step),
  );
}

/** The step to open at: that of what waits or went wrong, and otherwise the last. */
function stepOfInterest() {
  const nodes = (tone) => nodeNames.filter((name) => nodeLook(name, lastStep).tone === tone);
  const [node] = [...nodes("pause"), ...(run.outcome.kind === "failure" ? nodes("failure") : [])];
  return node === undefined ? lastStep : moveAt(node, lastStep).step;
}

class StepsPage {
  diagram = new DiagramPane();
  plots = new PlotsPane();
  list = new ItemList(byId("timeline"), byId("detail"), {
    title: "Timeline",
    noun: "step",
    rowHeight: STEP_ROW_HEIGHT,
    items: steps,
    number: (step) => step.n,
    address: (step) => `#${step.n}`,
    row: stepRow,
    detail: stepDetail,
    version: (step) => [step.n, step === lastStep],
    matching: stepsMatching,
  });

  show(number) {
    selected = number === undefined ? stepOfInterest() : stepAt(number);
    if (this.plottedFor !== lastStep.n) this.plots.load();
    this.plottedFor = lastStep.n;
    this.plots.follow(selected);
    this.diagram.follow(selected);
    this.diagram.load();
    this.list.show(selected);
  }
}
