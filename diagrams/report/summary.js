// The first page. It answers: did it work, what do I do now, how do we know, what changed, at what cost.

const MOST_BARS = 60;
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
    "p.hint",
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

function verdict() {
  const { kind, reason } = run.outcome;
  const lastMove = steps.findLast((step) => step.moves.length > 0);
  return [
    el("h2", run.overview.headline),
    reason && Object.assign(el("p.reason", reason), { tabIndex: 0 }),
    !lastMove?.rest
      ? whereItStops()
      : kind === "pause" && run.workflow
        ? null
        : decidingStep(lastMove),
    run.parent && el("p", `Forked from run ${run.parent.run} at step ${run.parent.step}.`),
    run.overview.unreplayed &&
      el(
        "p",
        "It cannot be replayed, so its evidence and choices are missing: ",
        run.overview.unreplayed,
      ),
    run.torn && el("p", "The log ends in half a line, which is left out."),
  ];
}

function copyable(command) {
  const code = el("code", command);
  const copy = button(".quiet", "Copy", async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(command).then(
      () => fill(copy, "Copied"),
      () => {},
    );
  });
  return el("div.command", code, copy);
}

/** The commands to type. A live page has buttons instead. */
function commandList(choices) {
  return choices.map(({ label, command, price }) =>
    el(
      "div.choice",
      el("p", el("b", label), price && el("span.hint", ` ${price}`)),
      copyable(command),
    ),
  );
}

function questionSection({ node, question, answer, turns: about, earlier }, choices) {
  const move = node !== null && moveAt(node, lastStep);
  const diffs = about.map((number) => {
    if (number === null)
      return folded("", "The changes of the whole run", () => diffBox(null, []));
    const { changes, node: author } = turns[number - 1];
    const label = [`The changes of turn ${number}`, author && ` (${author}) `, totalLines(changes)];
    return folded("", label, () => diffBox(number, changes));
  });
  return el(
    "section.question",
    el("h3", move && [stepLink(move.step, node), ": "], question),
    answer && textBox(answer),
    earlier > 0 &&
      el("p", link("", "#turns", plural(earlier, "earlier turn")), " also changed files."),
    diffs,
    host.choices(choices),
  );
}

function nextCard() {
  const { questions, choices } = run.overview;
  const asked = new Set(questions.map(({ node }) => node));
  const sections = questions.map((each) =>
    questionSection(
      each,
      choices.filter(({ node }) => node === each.node),
    ),
  );
  const others = choices.filter(({ node }) => !asked.has(node));
  if (sections.length + others.length === 0) return null;
  return card("next", "What to do now", null, sections, host.choices(others));
}

/** Each edit is described by its path, and then what was done to it. */
function editsDiff(node, edits) {
  const own = turns.filter((turn) => turn.node === node).flatMap(({ changes }) => changes);
  const worktree = own[0]?.[0].match(/^worktree:[^/]*\//)?.[0] ?? "";
  const isEdited = ({ path }) =>
    edits.some((edit) => [edit, worktree + edit].some((each) => each.startsWith(`${path} `)));
  const awaited = run.overview.choices.some(({ kind }) => kind === "approve");
  return folded("", "Their diff", () => diffBox(null, [], null, isEdited), awaited);
}

function evidenceCard() {
  const { verified, evidence, outcomes } = run.overview;
  if (!verified && evidence.length + outcomes.length === 0) return null;
  const items = (lines) => lines.map((line) => el("li", line));
  return card(
    "evidence",
    "How we know",
    null,
    verified && el("p.verified", prose(verified)),
    evidence.map(({ node, shown, test_edits: edits }) =>
      el(
        "section",
        node !== null && el("h3", node),
        shown.length > 0 && el("ul.shown", items(shown)),
        edits.length > 0 && [
          el("h4", "The agent's edits to tests"),
          el("ul.edits", items(edits)),
          editsDiff(node, edits),
        ],
      ),
    ),
    outcomes.map((outcome) => outcomeSection(outcome)),
  );
}

function changesCard() {
  const { changes, left_out: leftOut, worktree, undo } = run.overview;
  if (changes === null) return null;
  const toDiff = (path) => link("", `#changes/${encodeURIComponent(path)}`, path);
  return card(
    "changed",
    "What changed",
    totalLines(changes),
    fileTable(changes, toDiff) ?? el("p.hint", "No file."),
    leftOutList(leftOut),
    worktree && el("p.hint", "Not merged yet. The work is in ", el("code", worktree), "."),
    undo &&
      changes.length > 0 &&
      el(
        "div.choice",
        el("p.hint", "The run made these in your own files. To take them back:"),
        copyable(undo),
      ),
  );
}

/** A bar for each of the last turns, as high as its cost or, with no costs, as its time. */
function turnBars() {
  const last = turns.slice(-MOST_BARS);
  const priced = last.some((turn) => turn.cost_usd > 0);
  const size = (turn) => (priced ? turn.cost_usd : (turn.took_ms ?? 0));
  const most = Math.max(...last.map(size)) || 1;
  const bars = last.map((turn) => {
    const bar = link(`.${turn.tone}`, `#turn-${turn.number}`);
    const words = [`Turn ${turn.number}`, turn.node, turn.verdict, turn.cost];
    bar.title = bar.ariaLabel = present(words).join(" · ");
    bar.style.height = percent(size(turn) / most);
    return bar;
  });
  const which = last.length < turns.length ? `the last ${last.length} turns` : "each turn";
  return [el("div.bars", bars), el("p.hint", `The ${priced ? "cost" : "time"} of ${which}`)];
}

const figure = (label, value) => el("div", el("dt", label), el("dd", value));

function costCard() {
  const { cost, tokens, settings } = run.overview;
  const resumes = steps.filter((step) => step.note === "resumed").length;
  return card(
    "cost",
    "What it cost",
    null,
    el(
      "dl.figures",
      figure("Cost", cost),
      tokens && figure("Tokens", tokens),
      figure("Running time", duration(lastStep.elapsed)),
      turns.length > 0 ? figure("Turns", count(turns.length)) : figure("Calls", count(calls.size)),
      resumes > 0 && figure("Resumes", count(resumes)),
    ),
    turns.length > 1 && turnBars(),
    settings.length > 0 &&
      el(
        "dl.settings",
        settings.map((each) => figure(...each)),
      ),
  );
}

class SummaryPage {
  parts = Object.fromEntries(
    ["verdict", "tickets", "next", "evidence", "nodes", "changes", "cost"].map((name) => [
      name,
      el("div"),
    ]),
  );

  constructor() {
    const { verdict, tickets, next, evidence, nodes, changes, cost } = this.parts;
    const columns = [el("div.column", next, evidence), el("div.column", changes, cost)];
    fill(byId("summary"), verdict, tickets, el("div.columns", columns), nodes);
  }

  show() {
    const { parts } = this;
    const { questions, choices, verified, evidence, outcomes, changes, worktree, nodes } =
      run.overview;
    parts.verdict.className = `verdict ${run.outcome.kind}`;
    refill(parts.verdict, [run.outcome, run.overview.headline, run.pending, run.torn], verdict);
    refill(parts.next, [questions, choices], nextCard);
    refill(parts.evidence, [verified, evidence, outcomes], evidenceCard);
    refill(parts.changes, [changes, worktree, run.overview.undo], changesCard);
    refill(parts.cost, run.last_hash, costCard);
    const states = nodeNames.map((name) => nodeState(name, lastStep));
    const { tickets } = run.overview;
    refill(parts.tickets, [tickets, states], () => tickets.length > 0 && ticketCard(tickets));
    refill(
      parts.nodes,
      [nodes, states],
      () => nodes.length > 0 && !tickets.length && nodeCard(nodes),
    );
  }
}
