// Spend and the nodes' lives, along one axis of running time.

const NODE_ROW_HEIGHT = 20;
const PLOT_WIDTH = 1000;
const PLOT_HEIGHT = 100;

/** The stretch of a row that stands for the run. A click in it selects the step at that time. */
function track(...children) {
  const element = el("div.track", ...children);
  element.addEventListener("click", (event) => {
    const { left, width } = element.getBoundingClientRect();
    select(steps[Math.max(0, lastAtMost(steps, (event.clientX - left) / width, across))]);
  });
  return element;
}

function cursor() {
  const line = el("div.cursor");
  line.style.left = percent(across(selected));
  return line;
}

function axis() {
  const label = (share) =>
    timed
      ? duration(share * lastStep.elapsed)
      : `step ${steps[Math.round(share * lastStep.index)].n}`;
  const ticks = [0.25, 0.5, 0.75, 1].map((share) => el("span", label(share)));
  return el("div.lane.axis", el("span", timed && "running time"), el("div.ticks", ticks));
}

function spendLane(measure, show) {
  const most = lastStep.spent[measure];
  const heights = new Map(); // one point to a pixel, however many steps there are
  for (const step of steps) {
    const height = (PLOT_HEIGHT * step.spent[measure]) / most;
    heights.set(Math.round(across(step) * PLOT_WIDTH), PLOT_HEIGHT - height);
  }
  const line = `M0 ${PLOT_HEIGHT}${[...heights].map(([x, y]) => `H${x}V${y.toFixed(1)}`).join("")}`;
  const svg = svgEl("svg", {
    viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`,
    preserveAspectRatio: "none",
  });
  svg.append(
    svgEl("path", { class: "area", d: `${line}V${PLOT_HEIGHT}Z` }),
    svgEl("path", { class: "line", d: line }),
  );
  return el(`div.lane.${measure}`, el("span", show(most)), track(svg, cursor()));
}

const inTokens = (amount) => plural(amount, "token");
const MEASURES = [
  ["cost_usd", dollars],
  ["tokens", inTokens],
];

/** A stay in a state. Work has the colour of what came of it; an ending that no work led to is a dot. */
function stayBar(name, move, next) {
  const tone = nodeTone(move.to);
  const ending = ["success", "failure", "ended"].includes(nodeKinds.get(move.to));
  if (ending && nodeTone(move.from) !== "idle") return null;
  if (move.to === run.workflow.initial) return null;
  const until = ending ? move.step : (next?.step ?? lastStep);
  const bar = el(ending ? "div.stay.dot" : "div.stay");
  const outcome = tone === "working" && next && nodeTone(next.to);
  bar.dataset.tone = outcome === "success" || outcome === "failure" ? outcome : tone;
  if (ending) bar.dataset.tone = nodeLook(name, move.step).tone;
  bar.style.left = percent(across(move.step));
  bar.style.width = percent(across(until) - across(move.step));
  bar.title = ending
    ? nodeLook(name, move.step).word
    : `${move.to} for ${duration(until.elapsed - move.step.elapsed)}${next ? `, then ${next.to}` : ""}`;
  bar.addEventListener("click", (event) => {
    event.stopPropagation();
    select(until);
  });
  return bar;
}

/** A node's changes of state, less the states that it only passed through. */
function stateChanges(name) {
  const settled = (histories.get(name) ?? []).filter((move) => move === move.chain.at(-1));
  return settled
    .map(({ to, step }, at) => ({ from: settled[at - 1]?.to ?? run.workflow.initial, to, step }))
    .filter(({ from, to }) => from !== to);
}

function nodeRow(index) {
  const name = nodeNames[index];
  const changes = stateChanges(name);
  const bars = changes.map((move, at) => stayBar(name, move, changes[at + 1]));
  const label = button(".link", shortName(name), () => selectNextStepOf(name));
  label.title = `${name}: ${nodeLook(name, selected).word}`;
  return el("div.lane", label, track(bars, cursor()));
}

function nodeTally(step) {
  const groups = Map.groupBy(nodeNames, (name) => nodeLook(name, step).word);
  const words = [...nodeKinds.keys(), "never ran"].filter((word) => groups.has(word));
  return words.map((word) => `${count(groups.get(word).length)} ${word}`);
}

class PlotsPane {
  gantt = run.workflow && new Rows(byId("gantt"), NODE_ROW_HEIGHT, nodeRow);

  load() {
    this.measures = MEASURES.filter(([measure]) => lastStep.spent[measure] > 0);
    byId("plots").hidden = !this.gantt && this.measures.length === 0;
    byId("gantt").hidden = !this.gantt;
    this.gantt?.resize(nodeNames.length);
    const lanes = this.measures.map(([measure, show]) => spendLane(measure, show));
    fill(byId("spend"), lanes, axis());
  }

  follow(step) {
    if (nodeIn(step) !== null) this.gantt.reveal(nodeIndexes.get(nodeIn(step)));
    this.gantt?.draw();
    const spent = this.measures.map(([measure, show]) => show(step.spent[measure]));
    fill(byId("so-far"), `At step ${count(step.n)}: ${[...nodeTally(step), ...spent].join(" · ")}`);
    for (const line of byId("spend").querySelectorAll(".cursor"))
      line.style.left = percent(across(step));
  }
}
