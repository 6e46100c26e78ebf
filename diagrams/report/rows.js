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
