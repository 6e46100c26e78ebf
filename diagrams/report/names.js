// Where a node's name must fit a narrow column, it keeps the part that tells it from the others.

const LONGEST_WHOLE_NAME = 22;
const shortNames = new Map();

function sharedLength(one, other = "") {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

function shortenNames() {
  const sorted = nodeNames.toSorted();
  for (const [at, name] of sorted.entries()) {
    const shared = Math.max(sharedLength(name, sorted[at - 1]), sharedLength(name, sorted[at + 1]));
    const wordStart = name.slice(0, shared).search(/[\p{L}\p{N}]{0,10}$/u);
    // As many whole words before that as still fit.
    const earliest = Math.max(0, name.length - LONGEST_WHOLE_NAME + 4);
    const from = Math.min(wordStart, earliest + name.slice(earliest).search(/[^\p{L}\p{N}]/u) + 1);
    const fits = name.length <= LONGEST_WHOLE_NAME || from < 4;
    shortNames.set(name, fits ? name : `…${name.slice(from)}`);
  }
}

/** Also of a loop within a node, such as `api/goal`. */
function shortName(part) {
  if (shortNames.size !== nodeNames.length) shortenNames();
  const slash = part.lastIndexOf("/");
  const node = shortNames.get(part.slice(0, slash));
  return shortNames.get(part) ?? (slash > 0 && node ? node + part.slice(slash) : part);
}
