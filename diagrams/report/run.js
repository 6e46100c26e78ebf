// The run as timeline.py wrote it, indexed so that its state at any step is a binary search away.

const run = JSON.parse(byId("run").textContent);
const steps = run.steps;
const lastStep = steps.at(-1);

const charts = run.charts.map((chart) => ({
  ...chart,
  kinds: new Map(chart.states),
  parents: new Map(chart.parents),
}));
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
const decidingGuard = (move) => move.chain.findLast(({ guard }) => guard && guard !== "else")?.guard;

function indexSteps() {
  let total = { tokens: 0, cost_usd: 0, unpriced_tokens: 0 };
  for (const [index, step] of steps.entries()) {
    step.index = index;
    step.part ??= null;
    step.calls ??= [];
    step.totalBefore = total;
    step.total = total = step.spent ?? total;
    step.moves = (step.moves ?? []).map(([logged, chart, transition]) => {
      const move = { ...logged, chart, transition, step };
      if (!histories.has(move.part)) histories.set(move.part, []);
      histories.get(move.part).push(move);
      return move;
    });
    linkChains(step.moves);
    for (const call of step.calls) calls.set(call.id, Object.assign(call, { askedAt: step }));
  }
}
indexSteps();

/** The last move that a part had taken by a step, if any. */
function moveAt(part, step) {
  const history = histories.get(part) ?? [];
  return history[lastAtMost(history, step.index, (move) => move.step.index)];
}

const nodeKinds = new Map(run.workflow?.states);
const nodeNames = run.workflow?.nodes ?? [];
const nodeIndexes = new Map(nodeNames.map((name, index) => [name, index]));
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

/** A run that took no time, on a virtual clock, is plotted by step. */
const timed = lastStep.elapsed > 0;
const across = (step) =>
  timed ? step.elapsed / lastStep.elapsed : step.index / (lastStep.index || 1);

const watchers = [];
let selected = lastStep;

function select(step) {
  selected = step;
  for (const watcher of watchers) watcher(step);
}

const stateChip = (chart, state) => el(`span.chip.${kindOf(chart, state)}`, state);

/** A graph is `complete` however it ended, so an ending takes its colour from the outcome. */
function targetChip(move) {
  const ends = move.part === null && move.step.rest && kindOf(move.chart, move.to) !== "active";
  return ends ? el(`span.chip.${move.step.rest.kind}`, move.to) : stateChip(move.chart, move.to);
}

const stepLink = (step, label = `step ${count(step.n)}`) =>
  button(".link", label, () => select(step));
