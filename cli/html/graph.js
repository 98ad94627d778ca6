// Draws the boxes that are in view, and lets the reader move, fold and select them.

const BOX_HEIGHT = 34;
const MARGIN = 14;
const READABLE = 0.6; // The least scale at which a drawing starts.
const MOST_OPEN = 1000;

function noteOf(box) {
  const time = box.us > 0 ? ` \u00b7 ${duration(box.us)}` : "";
  if (box.kind === "leaf")
    return (
      shorten(box.item.type && !box.us && box.item.kind === "input" ? box.item.type : box.item.op, 30) + time
    );
  if (box.kind !== "fused") return `${box.item ? `${box.item.op}, ` : ""}${countOf(box.size, "node")}${time}`;
  const ops = leavesOf(box).map((leaf) => leaf.item.op);
  return (ops.length > 3 ? `${box.item.op} + ${ops.length - 1} fused` : ops.join(" + ")) + time;
}

function titleOf(box) {
  const owner = box.item ? ` (${box.item.op})` : "";
  return `\u25be ${box.kind === "fused" ? "fused" : shorten(box.label, 34) + owner}`;
}

/** Returns a smooth line through `points`, which passes each in the direction of the axis `along`. */
function curveThrough(points, along) {
  const at = (point) => `${point.x.toFixed(1)} ${point.y.toFixed(1)}`;
  const bend = (to, k) => {
    const halfway = { [along]: (points[k][along] + to[along]) / 2 };
    return `C${at({ ...points[k], ...halfway })} ${at({ ...to, ...halfway })} ${at(to)}`;
  };
  return `M${at(points[0])}${points.slice(1).map(bend).join("")}`;
}

class GraphView {
  element = byId("graph");
  view = { x: 0, y: 0, scale: 1 };
  wide = false;
  direction = "TB";
  places = new Map();
  revealed = []; // These groups were opened to show the selection, and fold when it changes.
  byDevice = tree.devices.size > 1;

  constructor() {
    makeSwitch(byId("colouring"), ["Time", "Device"], Number(this.byDevice), (k) => {
      this.byDevice = k === 1;
      this.draw();
    });
    byId("graph-open").disabled = tree.size > MOST_OPEN;
    byId("graph-open").onclick = () => this.refold(() => setAllOpen(tree, true));
    byId("graph-reset").onclick = () => this.refold(foldAsAtFirst);
    byId("graph-wide").onclick = () => {
      this.setWide(!this.wide);
      this.arrange();
    };
    byId("graph-fit").onclick = () => this.fit(0);
    byId("graph-in").onclick = () => this.zoom(1.3);
    byId("graph-out").onclick = () => this.zoom(1 / 1.3);
    onZoom(this.element, (factor, event) => this.zoom(factor, event));
    onDrag(this.element, (event) => this.move(event.movementX, event.movementY));
    selection.listeners.push((source) => (source === this ? this.mark() : this.reveal()));
    this.refold(foldAsAtFirst);
    if (this.element.clientWidth >= READABLE * byId("drawing").getBBox().width) return;
    this.setWide(true);
    this.arrange();
  }

  setWide(wide) {
    this.wide = wide;
    byId("middle").classList.toggle("wide", wide);
    byId("graph-wide").setAttribute("aria-pressed", wide);
    drawLatency();
  }

  refold(change) {
    change();
    this.revealed = [];
    this.arrange();
  }

  /** Lays the graph out downwards; or, in the wide frame, from left to right if it can then be larger. */
  arrange() {
    const scaleOf = (direction) => {
      this.direction = direction;
      this.layOut();
      return Math.min(this.fittingScale(), 1);
    };
    const downwards = scaleOf("TB");
    if (this.wide && downwards < 1 && this.places.size < 200 && scaleOf("LR") <= downwards) scaleOf("TB");
    this.fit(READABLE);
  }

  fittingScale() {
    const room = this.element.getBoundingClientRect();
    const all = byId("drawing").getBBox();
    return Math.min((room.width - 2 * MARGIN) / all.width, (room.height - 2 * MARGIN) / all.height);
  }

  layOut() {
    const sizeOf = (box) => {
      const widest = Math.max(
        textWidth(shorten(box.label, 34), "600 12px"),
        textWidth(noteOf(box), "10.5px"),
      );
      return { width: Math.max(70, widest + 22), height: BOX_HEIGHT };
    };
    const titleWidthOf = (box) => textWidth(titleOf(box), "600 10.5px");
    ({ places: this.places, edges: this.edges } = new Arrangement(this.direction, sizeOf, titleWidthOf));
    this.draw();
  }

  draw() {
    const longest = most(boxesIn(tree), (box) => box.us);
    const frames = [...this.places.keys()].filter(isFrame);
    fill(
      byId("drawing"),
      frames.map((box) => this.drawFrame(box)),
      this.edges.map((edge) => this.drawEdge(edge)),
      boxesIn(tree).map((box) => this.drawBox(box, longest)),
      frames.map((box) => this.drawTitle(box)),
    );
    const heat = `linear-gradient(to right, var(--card), var(--heat)); width: 44px; outline: 1px solid var(--line)`;
    fill(
      byId("graph-legend"),
      this.byDevice
        ? deviceNames.map((name) => legendEntry(tint(deviceColour(name), 0.5), deviceLabel(name)))
        : legendEntry(heat, `up to ${duration(longest)} a step`),
      legendEntry("none; border: 1px dashed var(--muted)", "fused kernel"),
      run.transfers.length > 0 &&
        legendEntry("var(--transfer); height: 2px; vertical-align: 3px", "transfer"),
    );
    this.mark();
  }

  outline(box, shift = 0) {
    const { x, y, width, height } = this.places.get(box);
    const rx = ["input", "output"].includes(box.item?.kind) ? height / 2 : 5;
    return svg("rect", { x: x - width / 2 + shift, y: y - height / 2 + shift, width, height, rx });
  }

  drawFrame(box) {
    box.element = svg(
      "g",
      { class: classes({ frame: true, fused: box.kind === "fused" }) },
      this.outline(box),
    );
    return box.element;
  }

  drawTitle(box) {
    const { x, y, width, height } = this.places.get(box);
    const at = { x: x - width / 2 + 6, y: y - height / 2 + 12 };
    return svg(
      "text",
      { class: "title", ...at, ...this.handlers(box, () => this.toggle(box)) },
      titleOf(box),
    );
  }

  drawEdge(edge) {
    const kinds = classes({
      edge: true,
      control: edge.control,
      transfer: edge.transfers.size > 0,
      onward: edge.onward,
    });
    return [
      svg("path", { class: kinds, d: curveThrough(edge.points, this.direction === "TB" ? "y" : "x") }),
      edge.text &&
        svg("text", { class: "bytes", x: edge.x, y: edge.y + 4, "text-anchor": "middle" }, edge.text),
    ];
  }

  drawBox(box, longest) {
    const { x, y } = this.places.get(box);
    const colour = box.devices.size === 1 ? deviceColour([...box.devices][0]) : OTHER_COLOUR;
    // A node that is fused into another's kernel shares that kernel's heat.
    const us = box.us || (box.parent.kind === "fused" ? box.parent.us : 0);
    const paint = this.byDevice
      ? tint(colour, 0.34)
      : tint("var(--heat)", 0.8 * Math.min(1, us / (longest || 1)));
    const isStack = box.children && box.kind !== "fused";
    // The first click on a fused kernel selects it, and the second opens it.
    const act = () =>
      isStack || (box.children && selection.item === box.item)
        ? this.toggle(box)
        : selection.set(box.item, this);
    const kinds = classes({ box: true, stacked: isStack, fused: box.kind === "fused" });
    box.element = svg(
      "g",
      { class: kinds, style: `--fill: ${paint}`, "text-anchor": "middle", ...this.handlers(box, act) },
      isStack && this.outline(box, 3),
      this.outline(box),
      svg("text", { class: "name", x, y: y - 2 }, shorten(box.label, 34)),
      svg("text", { class: "note", x, y: y + 11 }, noteOf(box)),
    );
    return box.element;
  }

  handlers(box, act) {
    const lines = () => [
      box.item?.title ?? box.label,
      noteOf(box),
      box.us > 0 && `${percent(shareOfWork(box.us))} of the work`,
      [...box.devices].map(deviceLabel).join(", "),
    ];
    const onkeydown = (event) => event.key === "Enter" && act();
    return { role: "button", tabindex: 0, onclick: act, onkeydown, ...tooltip(lines) };
  }

  /** Opens or folds a group, and keeps its top where it is on the screen. */
  toggle(group) {
    const top = ({ x, y, height }) => [x, y - height / 2];
    const before = top(this.places.get(group));
    group.open = !group.open;
    this.revealed = [];
    this.layOut();
    const after = top(this.places.get(group));
    this.move(...before.map((was, k) => (was - after[k]) * this.view.scale));
    showTooltip(null, null);
    if (group.item) selection.set(group.item, this);
  }

  selectedBox() {
    const box = selection.item?.leaf ?? selection.item?.frame;
    return box && boxShowing(box);
  }

  mark() {
    const chosen = this.selectedBox();
    for (const box of this.places.keys()) box.element.classList.toggle("selected", box === chosen);
  }

  reveal() {
    const target = selection.item?.leaf ?? selection.item?.frame;
    if (!target) return this.mark();
    for (const group of this.revealed) group.open = false;
    this.revealed = [];
    for (let group = target.parent; group; group = group.parent) {
      if (group.open || (group.kind === "fused" && group.item === selection.item)) continue;
      group.open = true;
      this.revealed.push(group);
    }
    this.layOut();
    this.fit(0.7, this.places.get(this.selectedBox()));
  }

  /** Shows all, if that needs no scale below `least`; otherwise the part around `centre`, or the start. */
  fit(least, centre) {
    const room = this.element.getBoundingClientRect();
    const all = byId("drawing").getBBox();
    const scale = clamp(this.fittingScale(), Math.max(least, 0.01), 1.1);
    const offset = (space, start, size, wanted) =>
      size * scale <= space
        ? (space - size * scale) / 2 - start * scale
        : clamp(space / 2 - wanted * scale, space - MARGIN - (start + size) * scale, MARGIN - start * scale);
    this.view = {
      x: offset(
        room.width,
        all.x,
        all.width,
        centre?.x ?? all.x + (this.direction === "TB" ? all.width / 2 : 0),
      ),
      y: offset(
        room.height,
        all.y,
        all.height,
        centre?.y ?? all.y + (this.direction === "TB" ? 0 : all.height / 2),
      ),
      scale,
    };
    this.move(0, 0);
  }

  zoom(factor, event) {
    const room = this.element.getBoundingClientRect();
    const [x, y] = event
      ? [event.clientX - room.x, event.clientY - room.y]
      : [room.width / 2, room.height / 2];
    const change = clamp(this.view.scale * factor, 0.01, 3) / this.view.scale;
    this.view.scale *= change;
    this.move((x - this.view.x) * (1 - change), (y - this.view.y) * (1 - change));
  }

  move(dx, dy) {
    this.view.x += dx;
    this.view.y += dy;
    byId("drawing").setAttribute(
      "transform",
      `translate(${this.view.x} ${this.view.y}) scale(${this.view.scale})`,
    );
  }
}
