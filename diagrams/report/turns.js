// The page of turns: what the agent said and did in each, what that changed, and how it was judged.

const TURN_ROW_HEIGHT = 52;

function turnRow(turn) {
  const amounts = [turn.changed > 0 && plural(turn.changed, "file"), turn.cost];
  return el(
    "div.turn-row",
    el("span.number", count(turn.number)),
    el(
      "div.what",
      chip(turn.verdict, turn.tone),
      turn.node !== null && el("span.part", shortName(turn.node)),
    ),
    el("span.hint", present(amounts).join(" · ")),
    el("div.brief.hint", turn.brief),
  );
}

/** An agent's actions are the lines that start with "> ". */
function transcript(text) {
  const pieces = text.split(/^(> .*)$/m);
  return textBox(pieces.map((piece, at) => (at % 2 ? el("span.action", piece) : piece)));
}

function turnDetail(turn, pattern, onDiff) {
  const facts = [
    moment(turn.started_ms),
    turn.took_ms !== null && duration(turn.took_ms),
    turn.spend,
  ];
  const matches = (text) => pattern?.test(texts[text] ?? "");
  const diff = turn.changed > 0 && diffBox(turn.number, turn.changes, pattern);
  diff.loaded?.then(onDiff);
  return [
    el(
      "div.bar",
      el("h2", `Turn ${count(turn.number)}`, turn.node !== null && [" of ", turn.node]),
      chip(turn.verdict, turn.tone),
      el(
        "span.hint",
        present(facts).join(" · "),
        " · ",
        stepLink(stepAt(turn.first_step), "steps"),
      ),
    ),
    el(
      "div.body",
      turn.prompt !== null &&
        folded(
          ".prompt",
          "What it was asked",
          () => textBox(texts[turn.prompt]),
          matches(turn.prompt),
        ),
      el(
        "section.said",
        el("h3", "What it said and did"),
        texts[turn.output] ? transcript(texts[turn.output]) : el("p.hint", silenceOf(turn)),
      ),
      turn.outcomes.map((outcome) => outcomeSection(outcome, Boolean(pattern))),
      turn.took_ms !== null &&
        el(
          "section.changed",
          el("div.bar", el("h3", "What it changed"), totalLines(turn.changes)),
          diff || el("p.hint", "No file."),
          leftOutList(turn.left_out),
        ),
    ),
  ];
}

const silenceOf = (turn) => (turn.tone === "working" ? "It is at work." : "It printed nothing.");

function turnsMatching(holds) {
  const textHolds = texts.map(holds);
  const inOutcome = ({ text, tests, findings }) =>
    textHolds[text] ||
    tests.some(([name]) => textHolds[name]) ||
    findings.some(
      (each) =>
        holds(each.criterion) ||
        [each.wording, each.reasoning, each.evidence].some((at) => textHolds[at]),
    );
  return turns.filter(
    (turn) =>
      [turn.node, turn.verdict, ...turn.changes.map(([path]) => path)].some(holds) ||
      [turn.prompt, turn.output].some((text) => textHolds[text]) ||
      turn.outcomes.some(inOutcome) ||
      run.diffs?.[turn.number]?.files?.some((file) => holds(file.text)),
  );
}

class TurnsPage {
  list = new ItemList(byId("turn-list"), byId("turn"), {
    title: "Turns",
    noun: "turn",
    rowHeight: TURN_ROW_HEIGHT,
    items: turns,
    number: (turn) => turn.number,
    address: (turn) => `#turn-${turn.number}`,
    row: turnRow,
    detail: (turn, pattern) => turnDetail(turn, pattern, () => this.list.mark()),
    version: (turn) => turn,
    matching: turnsMatching,
  });

  show(number) {
    const node = nodeIn(stepOfInterest());
    const usual = turns.findLast((turn) => turn.node === node) ?? turns.at(-1);
    this.list.show(turns[number - 1] ?? usual);
  }
}
