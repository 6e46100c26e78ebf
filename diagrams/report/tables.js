// Findings, tests, changed files and nodes, as tables with what is wrong at the top.

const ROWS_AT_FIRST = 12;
const TONES = new Map([
  ...["fail", "failed", "broken", "deleted"].map((word) => [word, "failure"]),
  ...["pass", "passed", "added"].map((word) => [word, "success"]),
  ...["inconclusive", "skipped"].map((word) => [word, "pause"]),
]);

const chip = (word, tone = TONES.get(word) ?? "active") => el(`span.chip.${tone}`, word);

/** Shows the first `shown` items, and the rest on request. On a narrow screen a row is a block. */
function table(name, columns, items, cells, shown = ROWS_AT_FIRST) {
  if (items.length === 0) return null;
  const row = (item) =>
    el(
      "tr",
      cells(item).map((cell) => el("td", cell)),
    );
  if (items.length <= shown + 3) shown = items.length;
  const body = el("tbody", items.slice(0, shown).map(row));
  const more = button(".link.more", `Show all ${count(items.length)}`, () => {
    for (const item of items.slice(shown)) body.append(row(item));
    more.remove();
  });
  const head =
    columns &&
    el(
      "thead",
      el(
        "tr",
        columns.map((column) => el("th", column)),
      ),
    );
  return el(`div.${name}`, el("table.stacked", head, body), items.length > shown && more);
}

/** Such as "1 failed · 59 passed", from pairs of a word and a number. */
const tallyOf = (counts) =>
  el(
    "span.tallies",
    counts.map(([word, total, tone]) => chip(`${count(total)} ${word}`, tone ?? TONES.get(word))),
  );

const countBy = (items, word) =>
  [...Map.groupBy(items, word)].map(([key, all]) => [key, all.length]);

function findingTable(findings, showAll) {
  const wrong = findings.filter((each) => each.status !== "pass").length;
  const cells = (each) => [
    chip(each.status),
    [el("b", each.criterion), " ", texts[each.wording]],
    [el("p", texts[each.reasoning]), el("p.hint", texts[each.evidence])],
  ];
  const columns = ["Status", "Criterion", "Finding"];
  return table("findings", columns, findings, cells, showAll ? Infinity : Math.max(wrong, 5));
}

function testTable({ tests, test_counts: counts }, showAll) {
  const wrong = tests.filter(([, outcome]) => outcome !== "passed").length;
  const unlisted = counts.reduce((sum, [, total]) => sum + total, 0) - tests.length;
  const cells = ([name, outcome]) => [chip(outcome), el("code", texts[name])];
  return [
    table("tests", null, tests, cells, showAll ? Infinity : Math.min(Math.max(wrong, 5), 30)),
    unlisted > 0 && el("p.hint", `and ${plural(unlisted, "more test")}, counted above`),
  ];
}

const lineCounts = (added, removed) =>
  el(
    "span.line-counts",
    added > 0 && el("span.success", `+${count(added)}`),
    removed > 0 && el("span.failure", `−${count(removed)}`),
  );

function totalLines(changes) {
  const sum = (column) => changes.reduce((total, change) => total + change[column], 0);
  return lineCounts(sum(2), sum(3));
}

function fileTable(changes, name = (path) => path) {
  const cells = ([path, kind, ...lines]) => [
    chip(kind),
    el("code", name(path)),
    lineCounts(...lines),
  ];
  return table("files", null, changes, cells);
}

function leftOutList(reasons) {
  const cells = ([path, why]) => [chip("not saved", "pause"), el("code", path), why];
  return table("left-out", null, reasons, cells);
}

const NODE_ORDER = ["pause", "failure", "working", "ended", "success", "unrun", "idle"];

/** A node's name leads to its last turn or, with none, to its last step. */
function nodeLink(name, label) {
  const turn = run.overview.nodes[nodeIndexes.get(name)]?.last_turn;
  const step = moveAt(name, lastStep)?.step;
  return turn ? turnLink(turn, label) : step ? stepLink(step, label) : label;
}

/** Each row has a `word` and a `tone` for its status. In a long table, what needs a person is first. */
function statusCard(name, title, columns, rows, cells) {
  if (rows.length > ROWS_AT_FIRST)
    rows.sort((one, other) => NODE_ORDER.indexOf(one.tone) - NODE_ORDER.indexOf(other.tone));
  const tones = new Map(rows.map((row) => [row.word, row.tone]));
  const counts = countBy(rows, (row) => row.word).map((each) => [...each, tones.get(each[0])]);
  const allCells = (row) => [chip(row.word, row.tone), ...cells(row)];
  return card(name, title, tallyOf(counts), table("nodes", ["Status", ...columns], rows, allCells));
}

/** The log of an interrupted run leaves nodes at work that no process is running. */
function presentLook(name) {
  const look = nodeLook(name, lastStep);
  const isLeft = look.tone === "working" && run.outcome.status === "interrupted";
  return isLeft ? { word: "interrupted", tone: "pause" } : look;
}

function nodeCard(nodes) {
  const rows = nodes.map((node) => ({ ...node, ...presentLook(node.name) }));
  return statusCard("wide", "Nodes", ["Node", "Outcome", "Turns", "Cost"], rows, (node) => [
    nodeLink(node.name, el("b", node.name)),
    node.note,
    node.turns > 0 && plural(node.turns, "turn"),
    node.cost,
  ]);
}

function ticketCard(tickets) {
  const rows = tickets.map((ticket) => {
    const { tone } = presentLook(ticket.name);
    return { ...ticket, tone, word: ticket.ending.replaceAll("_", " ") };
  });
  return statusCard(
    "tickets",
    "Tickets",
    ["Ticket", "Outcome", "Lines", "Cost"],
    rows,
    (ticket) => [
      nodeLink(ticket.name, [el("b", ticket.name), " ", ticket.title]),
      [ticket.note, ticket.branch && el("p.hint", el("code", ticket.branch))],
      lineCounts(...ticket.lines),
      ticket.cost,
    ],
  );
}

/** What a check, a validator or a reviewer made of a turn. */
function outcomeSection(outcome, showAll = false) {
  const { title, tone, text, findings, step } = outcome;
  const counts = [...outcome.test_counts, ...countBy(findings, (each) => each.status)];
  return el(
    `section.outcome.${tone}`,
    el("div.bar", el("h3", title), tallyOf(counts), el("span.hint", stepLink(stepAt(step)))),
    testTable(outcome, showAll),
    texts[text] && (findings.length > 0 ? el("p", texts[text]) : textBox(texts[text])),
    findingTable(findings, showAll),
  );
}
