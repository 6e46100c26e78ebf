// A list of turns or of steps, with its filter and its keys, and a pane for the selected item.

const PAGE_OF_ITEMS = 20;
const MOST_MARKS = 500;
const KEY_DISTANCES = new Map([
  ...["ArrowDown", "ArrowRight", "j"].map((key) => [key, 1]),
  ...["ArrowUp", "ArrowLeft", "k"].map((key) => [key, -1]),
  ["PageDown", PAGE_OF_ITEMS],
  ["PageUp", -PAGE_OF_ITEMS],
  ["End", Infinity],
  ["Home", -Infinity],
]);

/** Wrap each match in a `<mark>`. */
function markMatches(root, pattern) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const found = [];
  while (walker.nextNode() && found.length < MOST_MARKS) {
    const text = walker.currentNode;
    if (text.parentNode.localName === "mark") continue;
    for (const match of text.data.matchAll(new RegExp(pattern, "gi"))) found.push([text, match]);
  }
  for (const [text, match] of found.slice(0, MOST_MARKS).reverse()) {
    const range = new Range();
    range.setStart(text, match.index);
    range.setEnd(text, match.index + match[0].length);
    range.surroundContents(el("mark"));
  }
}

/** Scroll each box round the element, up to the pane, so that the element is in its middle. */
function scrollWithin(pane, element) {
  for (let box = element.parentNode; pane.contains(box); box = box.parentNode) {
    const [inner, outer] = [element.getBoundingClientRect(), box.getBoundingClientRect()];
    if (inner.top < outer.top || inner.bottom > outer.bottom)
      box.scrollTop += inner.top - outer.top - box.clientHeight / 2;
  }
}

class ItemList {
  pattern = null;
  filter = Object.assign(el("input.filter"), { type: "search", placeholder: "Filter ( / )" });
  tally = el("span.hint.tally");
  box = Object.assign(el("div.rows"), { role: "listbox", tabIndex: 0 });

  constructor(frame, pane, kind) {
    Object.assign(this, { frame, pane, kind, listed: kind.items });
    this.box.ariaLabel = kind.title;
    this.filter.ariaLabel = `Filter the ${kind.noun}s`;
    fill(frame, el("div.bar", el("h2", kind.title), this.tally, this.filter), this.box);
    this.rows = new Rows(this.box, kind.rowHeight, (index) => this.row(this.listed[index]));
    this.filter.addEventListener("input", () => this.search());
    document.addEventListener("keydown", (event) => frame.offsetParent && this.onKey(event));
  }

  get index() {
    return lastAtMost(this.listed, this.kind.number(this.item), this.kind.number);
  }

  show(item) {
    const { kind, pane, pattern, rows } = this;
    const moved = !this.item || kind.number(item) !== kind.number(this.item);
    this.item = item;
    if (pattern && this.searchedAt !== run.last_hash) this.findMatches();
    rows.resize(this.listed.length);
    if (moved) rows.reveal(this.index);
    rows.draw();
    this.box.setAttribute("aria-activedescendant", `${kind.noun}-row-${kind.number(item)}`);
    const { length } = this.listed;
    fill(this.tally, pattern && (length ? `${plural(length, kind.noun)} found` : "No match"));
    const version = [kind.version(item), pattern?.source];
    if (!refill(pane, version, () => kind.detail(item, pattern))) return;
    if (moved) pane.scrollTop = 0;
    this.mark();
  }

  /** Call it again when more has come into the pane. */
  mark() {
    if (!this.pattern) return;
    markMatches(this.pane, this.pattern);
    const first = this.pane.querySelector("mark");
    if (first) scrollWithin(this.pane, first);
  }

  row(item) {
    const row = this.kind.row(item);
    const id = `${this.kind.noun}-row-${this.kind.number(item)}`;
    Object.assign(row, { id, role: "option", ariaSelected: item === this.item });
    row.addEventListener("click", () => {
      go(this.kind.address(item));
      this.reveal();
    });
    if (this.pattern) markMatches(row, this.pattern);
    return row;
  }

  /** On a narrow screen the pane lies below the list. */
  reveal() {
    if (matchMedia("(max-width: 900px)").matches) this.pane.scrollIntoView();
  }

  findMatches() {
    this.searchedAt = run.last_hash;
    this.listed = this.kind.matching((text) => Boolean(text) && this.pattern.test(text));
  }

  search() {
    const query = this.filter.value.trim();
    this.pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i") : null;
    if (this.pattern) this.findMatches();
    else this.listed = this.kind.items;
    const item = this.listed.includes(this.item) ? this.item : (this.listed[0] ?? this.item);
    go(this.kind.address(item), { replace: true });
    this.rows.reveal(this.index);
  }

  moveBy(distance, replace) {
    // An item that the filter hides lies between two that it shows.
    const from = this.index + (this.listed[this.index] !== this.item && distance < 0);
    const item = this.listed[Math.max(0, Math.min(this.listed.length - 1, from + distance))];
    if (item) go(this.kind.address(item), { replace });
  }

  onKey(event) {
    const { key, target } = event;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (target === this.filter) {
      if (key === "Enter") this.box.focus();
      if (key !== "ArrowDown" && key !== "ArrowUp") return;
    } else if (target.closest("input, textarea, dialog")) return;
    else if (key.length > 1 && target.closest(".pane, .frame")) return; // these keys scroll there
    if (key === "/") this.filter.focus();
    else if (KEY_DISTANCES.has(key)) this.moveBy(KEY_DISTANCES.get(key), event.repeat);
    else return;
    event.preventDefault();
  }
}
