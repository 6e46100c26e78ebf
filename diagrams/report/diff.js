// A diff, file by file. The browser lays out only the blocks of lines that are in view.

const LINES_IN_A_BLOCK = 200;
const LINES_OPEN_AT_FIRST = 25_000;
const FILES_OPEN_AT_FIRST = 200;
const LINE_KINDS = { "+": "add", "-": "remove", " ": "same", "@": "hunk" };

function diffLines(lines) {
  const blocks = [];
  let before, after;
  for (const [index, text] of lines.entries()) {
    if (index % LINES_IN_A_BLOCK === 0) blocks.push(el("div.block"));
    const kind = LINE_KINDS[text[0]] ?? "remark";
    const line = document.createElement("div");
    line.className = kind;
    line.textContent = text;
    if (kind === "hunk") [, before, after] = /-(\d+)\S* \+(\d+)/.exec(text) ?? [];
    if (kind === "same" || kind === "remove") line.dataset.n = before++;
    if (kind === "same" || kind === "add") line.dataset.n = after++;
    blocks.at(-1).append(line);
  }
  return el(lines.length > LINES_IN_A_BLOCK ? "div.lines.long" : "div.lines", blocks);
}

/** `diff` has `files`, or why it is `missing`. Without it, the list of `changes` is still known. */
function diffView(diff, changes, pattern) {
  if (!diff.files) return [fileTable(changes), changes.length > 0 && el("p.notice", diff.missing)];
  let room = LINES_OPEN_AT_FIRST;
  const files = diff.files.map(({ path, kind, added, removed, text }, index) => {
    const lines = text.split("\n");
    const most = kind === "deleted" ? Math.min(room, LINES_IN_A_BLOCK) : room;
    const fits = lines.length <= most && index < FILES_OPEN_AT_FIRST;
    if (fits) room -= lines.length;
    const label = [chip(kind), el("code", path), lineCounts(added, removed)];
    const file = folded(".file", label, () => diffLines(lines), fits || pattern?.test(text));
    return Object.assign(file, { path });
  });
  return [files, diff.missing && el("p.notice", diff.missing)];
}

/** The diff of a turn or, for null, of the run. It is filled in once it has come. */
function diffBox(turn, changes, pattern, wanted = () => true) {
  const box = el("div.diff");
  box.loaded = host.diff(turn).then(({ files, missing }) => {
    fill(box, diffView({ files: files?.filter(wanted), missing }, changes, pattern));
  });
  return box;
}

class ChangesPage {
  async show(path) {
    const { changes, left_out: leftOut, files_version: version } = run.overview;
    refill(byId("changes"), [changes, version], () => {
      this.box = diffBox(null, changes);
      const title = changes.length
        ? `${plural(changes.length, "file")} changed`
        : "No file changed";
      return card("wide", title, totalLines(changes), leftOutList(leftOut), this.box);
    });
    await this.box.loaded;
    this.target = [...this.box.children].find((file) => file.path === path && path);
  }

  reveal() {
    this.target?.unfold();
    this.target?.scrollIntoView();
  }
}
