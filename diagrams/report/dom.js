// Text reaches the page only as text nodes. The page's policy forbids parsing a string as markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat().filter((child) => child || child === 0);

/** `el("span.chip.failure", ...children)`. Children that are false or missing are left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  return element;
}

function svgEl(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function button(selector, label, onClick) {
  const element = el(`button${selector}`, label);
  element.addEventListener("click", onClick);
  return element;
}

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;
const percent = (share) => `${100 * share}%`;
const moment = (ms) =>
  new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** The index of the last item whose key is at most `wanted`, or -1. */
function lastAtMost(items, wanted, key = (item) => item) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) <= wanted) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** A scrolling list that holds only the rows in view, so that its length costs nothing. */
class Rows {
  length = 0;

  constructor(box, rowHeight, makeRow) {
    Object.assign(this, { box, rowHeight, makeRow, sheet: el("div.sheet") });
    box.append(this.sheet);
    box.addEventListener("scroll", () => this.scrolledTo !== box.scrollTop && this.draw());
    new ResizeObserver(() => this.draw()).observe(box);
  }

  resize(length) {
    this.length = length;
    this.sheet.style.height = `${length * this.rowHeight}px`;
  }

  /** Scroll no further than it takes to show the row and its neighbours. */
  reveal(index) {
    const { box, rowHeight } = this;
    const lowest = (index + 2) * rowHeight - box.clientHeight;
    box.scrollTop = Math.min(Math.max(box.scrollTop, lowest), (index - 1) * rowHeight);
  }

  draw() {
    const { box, rowHeight } = this;
    this.scrolledTo = box.scrollTop;
    const first = Math.max(0, Math.floor(box.scrollTop / rowHeight) - 4);
    const end = Math.min(this.length, first + Math.ceil(box.clientHeight / rowHeight) + 8);
    const rows = [];
    for (let index = first; index < end; index++) {
      const row = this.makeRow(index);
      Object.assign(row.style, { top: `${index * rowHeight}px`, height: `${rowHeight}px` });
      rows.push(row);
    }
    fill(this.sheet, rows);
  }
}
