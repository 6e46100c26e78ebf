// The address says what is shown, so that reload, Back and links all work in one way.

const PAGES = { summary: SummaryPage, turns: TurnsPage, changes: ChangesPage, steps: StepsPage };
const opened = new Map();

/** The page that an address names, and the place in it: `#12`, `#turn-3`, `#changes/PATH`. */
function parseAddress(address) {
  const [, step, turn, path] = /^#(?:(\d+)|turn-(\d+)|changes\/(.+))$/.exec(address) ?? [];
  if (step) return ["steps", Number(step)];
  if (turn) return ["turns", Number(turn)];
  if (path) return ["changes", new URLSearchParams(`path=${path}`).get("path")];
  return [address.slice(1)];
}

function availablePages() {
  const { changes } = run.overview;
  const pages = [
    ["summary", "Summary"],
    turns.length > 0 && ["turns", "Turns", turns.length],
    changes !== null && ["changes", "Changes", changes.length],
    ["steps", "Chart"],
  ];
  return pages.filter(Boolean);
}

function showMasthead(current) {
  const { status, cause, kind } = run.outcome;
  const { title, folder } = run.overview;
  const facts = [`${run.machine} run ${run.id}`, moment(steps[0].t), folder];
  refill(byId("identity"), facts, () => present(facts).join(" · "));
  refill(byId("heading"), run.outcome, () => [
    badge(kind, cause ?? status),
    Object.assign(el("h1", title || run.machine), { title }),
  ]);
  refill(byId("pages"), [availablePages(), current], () =>
    availablePages().map(([name, label, total]) => {
      const tab = link(
        "",
        `#${name}`,
        label,
        total !== undefined && el("span.total", count(total)),
      );
      return Object.assign(tab, { ariaCurrent: name === current ? "page" : null });
    }),
  );
  document.title = `${cause ?? status} · ${run.machine} run ${run.id}`;
}

/** With `reveal`, it also scrolls to the place that the address names. */
async function showAddress({ reveal = false } = {}) {
  let [name, place] = parseAddress(location.hash);
  if (!availablePages().some(([each]) => each === name)) [name, place] = ["summary"];
  const isAnother = byId(name).hidden;
  showMasthead(name);
  for (const each of Object.keys(PAGES)) byId(each).hidden = each !== name;
  document.body.dataset.page = name;
  if (!opened.has(name)) opened.set(name, new PAGES[name]());
  const page = opened.get(name);
  await page.show(place);
  if (reveal && place !== undefined) (page.list ?? page).reveal();
  else if (reveal && isAnother && name !== "summary") scrollTo(0, 0);
}

function go(address, { replace = false } = {}) {
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  showAddress();
}

absorb(JSON.parse(byId("data").textContent));
showAddress({ reveal: true });
addEventListener("hashchange", () => showAddress({ reveal: true }));
