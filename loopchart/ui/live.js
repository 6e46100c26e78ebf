// Makes a run's page live: it follows the run, shows what is being printed, and takes commands.

const toolbar = el("div.toolbar");
const outputCard = el("section.card.now");
const outputBoxes = new Map();

host.choices = (choices) =>
  choices.length > 0 &&
  el(
    "div.buttons",
    choices.map((each) => choiceButton(each)),
  );
host.pictures = () => request(`${location.pathname}/pictures`);
host.diff = (turn) =>
  request(`${location.pathname}/diff${turn === null ? "" : `/${turn}`}`).catch((error) => ({
    missing: problem(error),
  }));

/** What can be done at any time before the end, unless the summary offers it already. */
function standingChoices() {
  const { choices, takes_commands: takesCommands } = run.overview;
  if (!takesCommands || !["active", "pause"].includes(run.outcome.kind)) return [];
  const nodes = nodeNames.filter((name) =>
    ["working", "pause", "idle"].includes(nodeLook(name, lastStep).tone),
  );
  nodes.sort((one, other) => hasRunBy(other, lastStep) - hasRunBy(one, lastStep));
  return [
    { kind: "tell", label: "Tell the agent", nodes },
    { kind: "raise_limit", label: "Raise a limit" },
    { kind: "cancel", label: "Cancel the run" },
  ]
    .filter(({ kind }) => !choices.some((each) => each.kind === kind && each.node === null))
    .map((choice) => ({ ...choice, always: true }));
}

function showOutputs(outputs) {
  const isNew = refill(
    outputCard,
    outputs.map(({ node }) => node),
    () => {
      outputBoxes.clear();
      for (const { node } of outputs) outputBoxes.set(node, textBox());
      const sections = [...outputBoxes].map(([node, box]) =>
        el("section", node && el("h3", node), box),
      );
      return [el("div.bar", el("h2", "Right now")), el("div.body", sections)];
    },
  );
  outputCard.hidden = outputs.length === 0;
  if (!outputCard.isConnected) document.querySelector("#summary .verdict")?.after(outputCard);
  for (const { node, text } of outputs) {
    const box = outputBoxes.get(node);
    const follows = isNew || box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    if (refill(box, text, () => text) && follows) box.scrollTop = box.scrollHeight;
  }
}

async function askForNews() {
  const choices = standingChoices();
  refill(toolbar, choices, () => choices.map((each) => choiceButton(each, ".quiet")));
  const news = await request(`${location.pathname}/news`, { query: { cursor: run.cursor } });
  if (news.run) {
    absorb({ ...news.run, cursor: news.cursor });
    showAddress();
  }
  showOutputs(news.outputs);
}

const connection = Object.assign(el("span"), { id: "connection", role: "status" });
document
  .querySelector(".masthead")
  .prepend(el("div.bar", link("", withToken("/"), "‹ All runs"), connection, toolbar));
queueMicrotask(() => keepAsking(askForNews)); // once the page has taken in the run
