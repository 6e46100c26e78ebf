// The charts and the workflow, which follow the selected step.

const MODES = { path: "Path taken", whole: "Whole chart", table: "Table" };
const MOST_TRANSITIONS_TO_OPEN_WHOLE = 12;

function transitionTable(index) {
  const { transitions, counts } = charts[index];
  const head = ["From", "Event", "Guard", "To", "Calls", "Taken"].map((name) => el("th", name));
  const rows = transitions.map((each, at) => {
    const cells = [
      stateChip(index, each.source),
      eventName(each),
      el("span.guard", each.guard),
      stateChip(index, each.target),
      each.calls.join(", "),
      counts[at] > 0 && `×${count(counts[at])}`,
    ];
    return el(
      `tr.transition-${at}.${counts[at] ? "taken" : "untaken"}`,
      cells.map((cell) => el("td", cell)),
    );
  });
  return el("table", el("tr", head), rows);
}

class ChartView {
  frame = el("div.frame.chart");

  constructor({ path, whole }, index) {
    const { name, since } = charts[index];
    this.index = index;
    this.name = since ? `${name}, from step ${count(since)}` : name;
    this.pictures = { path: loadPicture(path), whole: loadPicture(whole) };
    this.table = el(
      "div.listing",
      whole.missing && el("p.notice", whole.missing),
      transitionTable(index),
    );
    this.moves = steps.flatMap((step) => step.moves.filter((move) => move.chart === index));
  }

  /** Many parts can follow one chart: show the step's own, or else the one that moved last. */
  moveToShow(step) {
    const own = [mainMove(step)?.part ?? step.part, nodeIn(step)].map((part) => moveAt(part, step));
    const latest = this.moves[lastAtMost(this.moves, step.index, (move) => move.step.index)];
    return own.find((move) => move?.chart === this.index) ?? latest;
  }

  follow(step, mode) {
    const shown = this.moveToShow(step);
    const picture = this.pictures[mode];
    put(this.frame, picture?.svg ?? this.table);
    if (picture) fit(picture.svg, this.frame);
    const taken = step.moves
      .filter((move) => move.part === shown?.part)
      .flatMap((move) => [...this.frame.querySelectorAll(`.transition-${move.transition}`)]);
    markCurrent(this.frame, picture?.boxes.get(shown?.to ?? charts[this.index].initial), taken);
  }
}

class WorkflowView {
  name = "workflow";

  constructor(drawn) {
    this.picture = loadPicture(drawn);
    this.frame = el("div.frame.workflow", this.picture?.svg ?? el("p.notice", drawn.missing));
    for (const [name, box] of this.picture?.boxes ?? []) {
      box.addEventListener("click", () => selectNextStepOf(name));
    }
  }

  follow(step) {
    if (!this.picture) return;
    const { svg, boxes } = this.picture;
    fit(svg, this.frame);
    for (const [name, box] of boxes) {
      const look = nodeLook(name, step);
      if (box.dataset.state !== look.word) showStatus(box, look);
    }
    markCurrent(this.frame, boxes.get(nodeIn(step)));
  }
}

/** A node's last line of text is its status. Graphviz sets text from the left, so centre it. */
function showStatus(box, { word, tone }) {
  const line = box.querySelector("text:last-of-type");
  if (!box.dataset.state) {
    const xs = box
      .querySelector("path")
      .getAttribute("d")
      .match(/[-\d.]+(?=,)/g)
      .map(Number);
    line.setAttribute("text-anchor", "middle");
    line.setAttribute("x", (Math.min(...xs) + Math.max(...xs)) / 2);
  }
  Object.assign(box.dataset, { state: word, tone });
  line.textContent = word;
}

function selectNextStepOf(node) {
  const own = (histories.get(node) ?? []).map((move) => move.step);
  if (own.length > 0) select(own.find((step) => step.index > selected.index) ?? own[0]);
}

/** A row of buttons of which one is pressed. Each choice is a value and its label. */
function chooser(box, choices, first, onChoice) {
  const buttons = choices.map(([value, label]) => {
    const choose = () => {
      for (const other of buttons) other.ariaPressed = other === own;
      onChoice(value);
    };
    const own = button("", label, choose);
    own.ariaPressed = value === first;
    return own;
  });
  fill(box, buttons);
}

class DiagramPane {
  caption = el("b");
  views = [];
  pinned = null;

  constructor() {
    const small = charts.every((each) => each.transitions.length <= MOST_TRANSITIONS_TO_OPEN_WHOLE);
    this.mode = small ? "whole" : "path";
    new ResizeObserver(() => this.follow(selected)).observe(byId("views"));
  }

  /** The pictures hold counts, so a live run's are drawn again as it moves. */
  async load() {
    if (this.loading || this.drawnFor === lastStep.n) return;
    [this.loading, this.drawnFor] = [true, lastStep.n];
    const pictures = await host.pictures().finally(() => (this.loading = false));
    this.views = pictures.charts.slice(0, charts.length).map((each, at) => new ChartView(each, at));
    this.workflow = pictures.workflow && new WorkflowView(pictures.workflow);
    this.showChoosers();
    this.follow(selected);
    await this.load();
  }

  get all() {
    return present([this.workflow, this.views]);
  }

  showChoosers() {
    const setting = (name) => (value) => {
      this[name] = value;
      this.follow(selected);
    };
    const tabs = [[null, ["Follow ", this.caption]], ...this.all.map(({ name }, at) => [at, name])];
    if (this.views.length > 1) chooser(byId("tabs"), tabs, this.pinned, setting("pinned"));
    else fill(byId("tabs"), el("h2", this.views[0].name));
    if (this.views[0].pictures.whole)
      chooser(byId("modes"), Object.entries(MODES), this.mode, setting("mode"));
  }

  follow(step) {
    const own = this.views[(mainMove(step) ?? moveAt(step.part, step))?.chart ?? 0];
    if (!own || byId("steps").hidden) return;
    const { workflow, pinned } = this;
    const shown =
      pinned === null ? present([workflow?.picture && workflow, own]) : [this.all[pinned]];
    put(byId("views"), ...shown.map((view) => view.frame));
    for (const view of shown) view.follow(step, this.mode);
    fill(this.caption, mainMove(step)?.part ?? step.part ?? own.name);
  }
}
