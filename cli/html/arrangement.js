// Places the boxes that are in view. dagre lays out each open group by itself, innermost first, which keeps
// every layout small. Edges pass a group's frame at two ports: one for the way in, and one for the way out.

const FRAME_PADDING = 8;
const TITLE_HEIGHT = 10;

const isFrame = (box) => box.children && box.open;

/** Lists the boxes from the outermost frame down to the one in view that holds `leaf`. */
function pathTo(leaf) {
  const path = [];
  for (let box = boxShowing(leaf); box !== tree; box = box.parent) path.unshift(box);
  return path;
}

/** Gives each open group one edge, with its transfers, for each connected pair of its children or ports. */
function edgesByGroup() {
  const groups = new Map();
  const join = (source, item, control) => {
    const [from, to] = [pathTo(source.leaf), pathTo(item.leaf)];
    const fork = from.findIndex((box, k) => box !== to[k]);
    if (fork < 0) return;
    const transfers = transfersFrom(source).filter((transfer) => transfer.to === item.device);
    const add = (group, v, w) => {
      const edges = ensure(groups, group, () => new Map());
      const edge = ensure(edges, `${v} ${w}`, () => ({ v, w, control, transfers: new Set() }));
      edge.control &&= control;
      transfers.forEach((transfer) => edge.transfers.add(transfer));
    };
    add(from[fork].parent, from[fork].id, to[fork].id);
    for (const box of from.slice(fork + 1)) add(box.parent, box.id, "out");
    for (const box of to.slice(fork + 1)) add(box.parent, "in", box.id);
  };
  for (const item of items.filter((each) => each.drawn)) {
    item.inputs.forEach((source) => join(source, item, false));
    item.after.forEach((source) => join(source, item, true));
  }
  return groups;
}

class Arrangement {
  places = new Map(); // Each box's centre and size, with frames before what they hold.
  edges = [];

  /** `direction` is "TB" or "LR". */
  constructor(direction, sizeOf, titleWidthOf) {
    Object.assign(this, { direction, sizeOf, titleWidthOf, groups: edgesByGroup() });
    [this.along, this.across] = direction === "TB" ? ["y", "x"] : ["x", "y"];
    if (tree.children.length > 0) this.place(this.measure(tree), { x: 0, y: 0 });
  }

  /** Returns a group's size and all that is in it, measured from its top left corner. */
  measure(group) {
    const edges = [...(this.groups.get(group)?.values() ?? [])];
    for (const edge of edges.filter(
      ({ v, w, transfers }) => transfers.size > 0 && v !== "in" && w !== "out",
    )) {
      edge.text = bytes(sum([...edge.transfers], (transfer) => transfer.bytes));
      Object.assign(edge, { width: textWidth(edge.text, "600 10.5px"), height: 12, labeloffset: 4 });
    }
    const parts = group.children.map((box) => ({
      v: box.id,
      box,
      ...(isFrame(box) ? this.measure(box) : this.sizeOf(box)),
    }));
    const ports = ["in", "out"]
      .filter((port) => edges.some(({ v, w }) => v === port || w === port))
      .map((v) => ({ v, width: 1, height: 1 }));
    // Edges need room to fan out, unless the boxes form a single path.
    const ranksep = edges.length > parts.length + ports.length ? 30 : 16;
    const spacing =
      this.direction === "TB" ? { ranksep, nodesep: 16 } : { ranksep: ranksep + 8, nodesep: 10 };
    dagreLayout([...parts, ...ports], edges, { rankdir: this.direction, edgesep: 8, ...spacing }, {});

    const shapes = [...parts, ...edges.filter((edge) => edge.text), ...edges.flatMap((edge) => edge.points)];
    const extent = (axis, size) => [
      Math.min(...shapes.map((shape) => shape[axis] - (shape[size] ?? 0) / 2)) - FRAME_PADDING,
      Math.max(...shapes.map((shape) => shape[axis] + (shape[size] ?? 0) / 2)) + FRAME_PADDING,
    ];
    const [[left, right], [top, bottom]] = [extent("x", "width"), extent("y", "height")];
    const width = Math.max(right - left, this.titleWidthOf(group) + 12);
    const height = bottom - top + TITLE_HEIGHT;
    const origin = { x: (width - left - right) / 2, y: TITLE_HEIGHT - top };
    const onFrame = (port) => ({
      [this.across]: port[this.across] + origin[this.across],
      [this.along]: port.v === "in" ? 0 : { x: width, y: height }[this.along],
    });
    return {
      width,
      height,
      origin,
      parts,
      edges,
      ports: new Map(ports.map((port) => [port.v, onFrame(port)])),
    };
  }

  place(layout, corner) {
    const moved = (point, by) => ({ x: point.x + by.x, y: point.y + by.y });
    const origin = moved(layout.origin, corner);
    const ports = new Map([...layout.ports].map(([port, at]) => [port, moved(at, corner)]));
    const innerPorts = new Map();
    for (const part of layout.parts) {
      const { width, height } = part;
      const centre = moved(part, origin);
      this.places.set(part.box, { ...centre, width, height });
      if (part.parts)
        innerPorts.set(part.v, this.place(part, moved(centre, { x: -width / 2, y: -height / 2 })));
    }
    const parts = new Map(layout.parts.map((part) => [part.v, this.places.get(part.box)]));
    for (const edge of layout.edges) {
      const points = edge.points.map((point) => moved(point, origin));
      // Folding can make an edge run against the flow. It stops at the frames, whose ports are on their far sides.
      const forward = points[0][this.along] <= points.at(-1)[this.along];
      const portOf = (v, port) => ports.get(v) ?? (forward && innerPorts.get(v)?.get(port));
      const [start, end] = [portOf(edge.v, "out"), portOf(edge.w, "in")];
      points[0] = start || this.onSide(parts.get(edge.v), points[1]);
      points[points.length - 1] = end || this.onSide(parts.get(edge.w), points.at(-2));
      this.edges.push({ ...edge, ...(edge.text && moved(edge, origin)), points, onward: Boolean(end) });
    }
    return ports;
  }

  /** Returns the point nearest to `other` on the side of `place` that faces it, clear of the corners. */
  onSide(place, other) {
    const half = { x: place.width / 2, y: place.height / 2 };
    const { along, across } = this;
    const reach = 0.6 * half[across];
    return {
      [along]: place[along] + Math.sign(other[along] - place[along]) * half[along],
      [across]: clamp(other[across], place[across] - reach, place[across] + reach),
    };
  }
}
