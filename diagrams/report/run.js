// The run as page.py hands it over, indexed so that its state at any step is a binary search away.

/** Where the page gets what is too large or too slow to come with the run. A live page replaces these. */
const host = {
  diff: async (turn) => run.diffs[turn ?? "all"],
  pictures: async () => run.pictures,
  choices: commandList,
};

const run = {};
const [steps, texts, turns] = [[], [], []];
let charts, lastStep, timed, nodeKinds, nodeNames, nodeIndexes;

/** Take in the run or, on a live page, what has been added to it. */
function absorb({ steps: newSteps, texts: newTexts, turns: newTurns, ...rest }) {
  Object.assign(run, rest);
  [steps.length, texts.length] = [run.first_step, run.first_text];
  for (const step of newSteps) steps.push({ part: null, calls: [], ...step, logged: step.moves });
  for (const text of newTexts) texts.push(text);
  for (const turn of newTurns) turns[turn.number - 1] = turn;
  charts = run.charts.map((chart) => ({
    ...chart,
    kinds: new Map(chart.states),
    parents: new Map(chart.parents),
  }));
  lastStep = steps.at(-1);
  timed = lastStep.elapsed > 0; // a run on a virtual clock may take no time, and is plotted by step
  nodeKinds = new Map(run.workflow?.states);
  nodeNames = run.overview.nodes.map((node) => node.name);
  nodeIndexes = new Map(nodeNames.map((name, index) => [name, index]));
  indexSteps();
}

const stepAt = (number) =>
  steps[
    Math.max(
      0,
      lastAtMost(steps, number, (step) => step.n),
    )
  ];
const kindOf = (chart, state) => charts[chart].kinds.get(state) ?? "active";

/** For each part (null is the root), the moves that it took, in order. */
const histories = new Map();
/** For each call's id, the call, with the steps that asked for it and answered it. */
const calls = new Map();

/**
 * An eventless transition, or a compound state's finishing, goes on from its part's move before.
 * Each move gets its `chain`: the move that an event caused, and all that went on from it.
 */
function linkChains(moves) {
  const chains = new Map();
  for (const move of moves) {
    const goesOn = move.event === "" || move.event.startsWith("done_state_");
    move.chain = (goesOn && chains.get(move.part)) || [];
    move.chain.push(move);
    chains.set(move.part, move.chain);
  }
}

const eventName = ({ event }) => event || "always";
const changesState = (move) => move.chain[0].from !== move.chain.at(-1).to;
/** The last guard in a chain of moves that says why it went as it did, if any does. */
const decidingGuard = (move) =>
  move.chain.findLast(({ guard }) => guard && guard !== "else")?.guard;

function indexSteps() {
  histories.clear();
  let total = [0, 0];
  for (const [index, step] of steps.entries()) {
    step.index = index;
    total = step.total ?? total;
    step.spent = { tokens: total[0], cost_usd: total[1] };
    step.moves = (step.logged ?? []).map(([logged, chart, transition]) => {
      const move = { ...logged, chart, transition, step };
      if (!histories.has(move.part)) histories.set(move.part, []);
      histories.get(move.part).push(move);
      return move;
    });
    linkChains(step.moves);
    for (const call of step.calls) calls.set(call.id, Object.assign(call, { askedAt: step }));
  }
}

/** The last move that a part had taken by a step, if any. */
function moveAt(part, step) {
  const history = histories.get(part) ?? [];
  return history[lastAtMost(history, step.index, (move) => move.step.index)];
}

const nodeState = (name, step) => moveAt(name, step)?.to ?? run.workflow.initial;

/** The move that says most about a step. In a graph, a command goes through the root to a node. */
function mainMove(step) {
  const [first] = step.moves;
  if (first?.part !== null || changesState(first)) return first;
  return step.moves.find((move) => move.part !== null) ?? first;
}

/** The node that a step is about, itself or through the loop nested in it, or null. */
function nodeIn(step) {
  const part = mainMove(step)?.part ?? step.part;
  if (part === null || nodeIndexes.has(part)) return part;
  const node = part.slice(0, part.lastIndexOf("/"));
  return nodeIndexes.has(node) ? node : null;
}

/** How a node's state looks: its kind, with the active ones told apart by what they wait for. */
function nodeTone(state) {
  const kind = nodeKinds.get(state) ?? "active";
  if (run.workflow.idle.includes(state)) return "idle";
  return kind === "active" ? "working" : kind;
}

const across = (step) =>
  timed ? step.elapsed / lastStep.elapsed : step.index / (lastStep.index || 1);

const hasRunBy = (name, step) =>
  (histories.get(name) ?? []).some(
    (move) => move.step.index <= step.index && nodeTone(move.to) === "working",
  );

/** A failure passes on to the nodes after it, which end in the same state without having run. */
function nodeLook(name, step) {
  const state = nodeState(name, step);
  const tone = nodeTone(state);
  const unrun = (tone === "failure" || tone === "ended") && !hasRunBy(name, step);
  return unrun ? { word: "never ran", tone: "unrun" } : { word: state, tone };
}

let selected;
const select = (step) => go(`#${step.n}`);

const stateChip = (chart, state) => el(`span.chip.${kindOf(chart, state)}`, state);

/** A graph is `complete` however it ended, so an ending takes its colour from the outcome. */
function targetChip(move) {
  const ends = move.part === null && move.step.rest && kindOf(move.chart, move.to) !== "active";
  return ends ? el(`span.chip.${move.step.rest.kind}`, move.to) : stateChip(move.chart, move.to);
}

const stepLink = (step, label = `step ${count(step.n)}`) => link("", `#${step.n}`, label);
const turnLink = (number, label = `turn ${count(number)}`) => link("", `#turn-${number}`, label);
