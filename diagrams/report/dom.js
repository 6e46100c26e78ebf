// Text reaches the page only as text nodes. The page's policy forbids parsing a string as markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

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

function link(selector, address, ...children) {
  return Object.assign(el(`a${selector}`, ...children), { href: address });
}

/** A long text, which scrolls by keyboard once it has the focus. */
const textBox = (...text) => Object.assign(el("pre", ...text), { tabIndex: 0 });

/** Our own sentences put commands between backticks. */
const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? el("code", piece) : piece));

const badge = (tone, word) => el(`span.badge.${tone}`, word.replaceAll("_", " "));

function card(name, title, aside, ...body) {
  return el(`section.card.${name}`, el("div.bar", el("h2", title), aside), el("div.body", body));
}

/** Its content is made when it is first opened. */
function folded(selector, label, makeContent, open = false) {
  const details = el(`details${selector}`, el("summary", label));
  details.unfold = () => {
    if (details.children.length === 1) details.append(...present([makeContent()]));
    details.open = true;
  };
  details.addEventListener("toggle", () => details.open && details.unfold());
  if (open) details.unfold();
  return details;
}

/** Fill an element again only if what it shows has changed, so that a reader keeps their place. */
function refill(element, data, makeContent) {
  const shown = JSON.stringify(data);
  if (element.shown === shown) return false;
  element.shown = shown;
  fill(element, makeContent());
  return true;
}

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (amount) =>
  `$${amount > 0 && amount < 0.1 ? Number(amount.toPrecision(2)) : amount.toFixed(2)}`;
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
