// A picture that Graphviz drew, in a frame that fits it and keeps what is marked in view.

const SMALLEST_SCALE = 0.8;
const CSS_PIXELS_PER_POINT = 4 / 3;

/** An element comes as its tag, its attributes, and then its children. */
function buildSvg(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, ...children] = tree;
  return fill(svgEl(tag, attributes), children.map(buildSvg));
}

/** The picture's `<svg>`, and its boxes by name. Null if it could not be drawn. */
function loadPicture({ tree, boxes }) {
  if (!tree) return null;
  const svg = buildSvg(tree);
  return {
    svg,
    boxes: new Map(boxes.map((name, index) => [name, svg.querySelector(`.box-${index}`)])),
  };
}

function put(frame, ...contents) {
  const same = (content, index) => frame.children[index] === content;
  if (contents.length !== frame.children.length || !contents.every(same)) fill(frame, contents);
}

/** Fit a picture to its frame, unless its text would get too small to read: then it scrolls. */
function fit(svg, frame) {
  const { width, height } = svg.viewBox.baseVal;
  const fitting = Math.min((frame.offsetWidth - 2) / width, (frame.offsetHeight - 2) / height);
  const scale = Math.min(Math.max(fitting, SMALLEST_SCALE), CSS_PIXELS_PER_POINT);
  Object.assign(svg.style, { width: `${width * scale}px`, height: `${height * scale}px` });
}

/** Scroll only if some of the elements are out of view, and then put them in the middle. */
function bringIntoView(elements, frame) {
  const view = frame.getBoundingClientRect();
  const areas = elements.map((element) => element.getBoundingClientRect());
  for (const [near, far, scroll] of [
    ["left", "right", "scrollLeft"],
    ["top", "bottom", "scrollTop"],
  ]) {
    const start = Math.min(...areas.map((area) => area[near]));
    const end = Math.max(...areas.map((area) => area[far]));
    if (start < view[near] || end > view[far])
      frame[scroll] += (start + end - view[near] - view[far]) / 2;
  }
}

/** Mark the elements, and show all of them if they fit, or else the first. */
function markCurrent(frame, ...wanted) {
  const elements = present(wanted);
  for (const element of frame.querySelectorAll(".current")) element.classList.remove("current");
  for (const element of elements) element.classList.add("current");
  if (elements.length === 0) return;
  bringIntoView(elements, frame);
  bringIntoView(elements.slice(0, 1), frame);
}
