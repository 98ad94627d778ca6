// Lists the nodes, sorted and filtered. Only the first rows are made, so that a large model stays quick.

const ROWS_AT_FIRST = 25;

function kernelOf(item) {
  if (item.entries.length > 0) return [...new Set(item.entries.map((entry) => entry.kernel))].join("; ");
  return item.fusedInto ? `fused into ${item.fusedInto.name}` : "";
}

/** Returns the operators that an item's kernel covers. */
const operatorsOf = (item) =>
  [item, ...(item.entries[0]?.members ?? []).filter((member) => member !== item)]
    .map(({ op }) => op)
    .join(" + ");

const own = (value) => (item) => (item.entries.length > 0 ? value(item.entries[0], item) : undefined);

/** A column with a `format` holds numbers. */
const COLUMNS = [
  { title: "Node", width: 25, value: (item) => item.title },
  { title: "Operator", width: 14, value: operatorsOf },
  { title: "Device", value: (item) => item.device ?? "" },
  { title: "Kernel", width: 16, value: kernelOf },
  { title: "Per step", value: own((_, item) => item.us), format: duration },
  { title: "Share", value: own((_, item) => shareOfWork(item.us)), format: percent },
  { title: "Calls", value: own((entry) => entry.calls / run.steps), format: count },
  { title: "GFLOP/s", value: own((entry) => entry.gflops_per_s), format: rate },
  { title: "GB/s", value: own((entry) => entry.gb_per_s), format: rate },
  { title: "Of peak", value: own(shareOfPeak), format: percent },
];

class TableView {
  column = COLUMNS[4];
  descending = true;
  limit = ROWS_AT_FIRST;
  rows = new Map();

  constructor() {
    byId("filter").oninput = byId("all-nodes").onchange = () => this.draw(ROWS_AT_FIRST);
    byId("more-nodes").onclick = () => this.draw(this.limit + 200);
    selection.listeners.push(() => this.mark());
    this.draw(ROWS_AT_FIRST);
  }

  /** A filter searches all the nodes, so that one that was fused can be found by its name. */
  matches() {
    const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
    const all = byId("all-nodes").checked || words.length > 0;
    const textOf = (item) =>
      COLUMNS.slice(0, 4)
        .map(({ value }) => value(item))
        .join(" ")
        .toLowerCase();
    const listed = items.filter(
      (item) => item.entries.length > 0 || (all && ["node", "variable"].includes(item.kind)),
    );
    const { value, format } = this.column;
    const order = format
      ? (a, b) => (a ?? -1) - (b ?? -1)
      : new Intl.Collator("en", { numeric: true }).compare;
    return listed
      .filter((item) => words.every((word) => textOf(item).includes(word)))
      .map((item) => [value(item), item])
      .sort(([a], [b]) => (this.descending ? order(b, a) : order(a, b)))
      .map(([, item]) => item);
  }

  draw(limit) {
    this.limit = limit;
    const matches = this.matches();
    const largest = shareOfWork(most(items, (item) => item.us));
    const cell = (item, { title, value, format, width }) => {
      const content = value(item);
      if (!format) return html("td", { class: width && "text", title: content }, content);
      if (content === undefined) return html("td");
      return title === "Share" ? shareCell(content, largest) : numberCell(format(content));
    };
    const row = (item) => {
      const choose = () => selection.set(item, this);
      const onkeydown = (event) => event.key === "Enter" && choose();
      return html(
        "tr",
        { tabindex: 0, onclick: choose, onkeydown },
        COLUMNS.map((column) => cell(item, column)),
      );
    };
    this.rows = new Map(matches.slice(0, limit).map((item) => [item, row(item)]));
    const heads = COLUMNS.map((column) => this.drawHead(column));
    fill(byId("nodes"), html("thead", {}, html("tr", {}, heads)), html("tbody", {}, [...this.rows.values()]));
    fill(byId("nodes-count"), `${count(this.rows.size)} of ${countOf(matches.length, "node")}.`);
    byId("more-nodes").hidden = matches.length <= limit;
    this.mark();
  }

  drawHead(column) {
    const sort = () => {
      this.descending = column === this.column ? !this.descending : Boolean(column.format);
      this.column = column;
      this.draw(this.limit);
    };
    const direction = this.descending ? "descending" : "ascending";
    const attributes = {
      class: column.format && "number",
      style: column.width && `width: ${column.width}%`,
      "aria-sort": column === this.column ? direction : undefined,
    };
    return html("th", attributes, html("button", { onclick: sort }, column.title));
  }

  mark() {
    for (const [item, row] of this.rows) row.classList.toggle("selected", selection.covers(item));
  }
}
