// Draws one step on a canvas: what each thread and stream ran, and below that the memory in use.

const AXIS_HEIGHT = 20;
const LANE_HEIGHT = 24;
const MEMORY_HEIGHT = 96;
const MOST_CONTROL_LANES = 4;

for (const site of run.sites) site.item = findItem(site.node ?? site.name, site.replica);

/** Returns the index of the last entry of `list`, which is sorted by `time`, not after `us`; or -1. */
function lastAtOrBefore(list, time, us) {
  let [low, high] = [-1, list.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (time(list[middle]) <= us) low = middle;
    else high = middle;
  }
  return low;
}

function lanesOf(timeline) {
  const lanes = run.profile.threads.map(({ name }) => ({ name, events: [] }));
  const controls = new Map();
  for (const [lane, index, start, length, detail] of timeline.events) {
    const site = run.sites[index];
    const name = site.item?.title ?? site.name;
    const home = lanes[lane] ?? ensure(controls, name, () => ({ name, events: [] }));
    home.events.push({ site, start, length, detail });
  }
  // A worker that helps another is shown as running the other's kernel.
  for (const event of lanes.flatMap((lane) => lane.events).filter(({ site }) => site.kind === "help")) {
    const others = lanes[event.detail]?.events ?? [];
    const helped = others[lastAtOrBefore(others, (other) => other.start, event.start)];
    if (helped?.site.kind === "kernel") Object.assign(event, { site: helped.site, helps: true });
  }
  const busy = (lane) => sum(lane.events, (event) => event.length);
  return [...[...controls.values()].sort((a, b) => busy(b) - busy(a)).slice(0, MOST_CONTROL_LANES), ...lanes];
}

function describeEvent({ site, start, length, detail, helps }) {
  const what = {
    kernel: helps ? `helping with this ${site.op}` : site.op,
    copy: `a copy of ${bytes(site.bytes)}`,
    send: "Send",
    recv: "Recv",
    loop: `${site.op}, ${countOf(detail, "trip")}`,
    branch: `${site.op}: ${site.outcomes?.[detail]}`,
  }[site.kind];
  const title = { launch: "Queueing kernels", help: "Loading a later stage" }[site.kind] ?? site.name;
  return [title, what, `${duration(length)}, from ${duration(Math.max(0, start))}`];
}

class TimelineView {
  canvas = byId("timeline");
  band = null; // The range of time that is being dragged over.

  constructor() {
    const labels = run.timelines.map(({ label }) => `${label[0].toUpperCase()}${label.slice(1)} step`);
    makeSwitch(byId("step-choice"), labels, 0, (k) => this.show(run.timelines[k]));
    byId("step-choice").hidden = labels.length < 2;
    byId("timeline-fit").onclick = this.canvas.ondblclick = () => this.setRange(0, Infinity);
    byId("timeline-in").onclick = () => this.zoom(2, this.centre());
    byId("timeline-out").onclick = () => this.zoom(0.5, this.centre());
    onZoom(this.canvas, (factor, event) => this.zoom(factor, this.timeAt(event)));
    onDrag(
      this.canvas,
      (event, first) => this.drag(event, first),
      () => this.band && this.setRange(...this.band),
    );
    this.canvas.addEventListener("click", (event) => {
      const item = this.eventAt(event)?.site.item;
      if (item) selection.set(item, this);
    });
    this.canvas.addEventListener("pointermove", (event) => showTooltip(event, this.describe(event)));
    this.canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));
    selection.listeners.push(() => this.draw());
    this.show(run.timelines[0]);
  }

  show(timeline) {
    this.timeline = timeline;
    this.lanes = lanesOf(timeline);
    this.gutter = clamp(most(this.lanes, ({ name }) => textWidth(shorten(name, 34), "11.5px")) + 12, 80, 260);
    const cut =
      timeline.shown_us < timeline.length_us
        ? `, of which the first ${duration(timeline.shown_us)} are shown`
        : "";
    fill(
      byId("timeline-note"),
      `Step ${count(timeline.step)}, ${duration(timeline.length_us)}${cut}. Paler bars are a worker's help with another's kernel. `,
      "Drag across a part to zoom in, and with Shift to move; double-click to see all.",
    );
    this.setRange(0, Infinity);
  }

  setRange(low, high) {
    const whole = Math.max(this.timeline.shown_us, 1e-3);
    const span = Math.min(Math.max(high - low, 0.05), whole);
    this.low = clamp(low, 0, whole - span);
    this.high = this.low + span;
    this.band = null;
    this.draw();
  }

  centre() {
    return (this.low + this.high) / 2;
  }

  zoom(factor, at) {
    this.setRange(at - (at - this.low) / factor, at + (this.high - at) / factor);
  }

  drag(event, first) {
    const moved = event.movementX / this.scale();
    if (event.shiftKey) return this.setRange(this.low - moved, this.high - moved);
    this.band = [first, event]
      .map((each) => clamp(this.timeAt(each), this.low, this.high))
      .sort((a, b) => a - b);
    this.draw();
  }

  scale() {
    return (this.canvas.clientWidth - this.gutter) / (this.high - this.low);
  }

  timeAt(event) {
    return this.low + (event.clientX - this.canvas.getBoundingClientRect().x - this.gutter) / this.scale();
  }

  laneIndexAt(event) {
    return Math.floor((event.clientY - this.canvas.getBoundingClientRect().y - AXIS_HEIGHT) / LANE_HEIGHT);
  }

  /** Returns the event under the pointer, or else one within a few pixels. */
  eventAt(pointer) {
    const events = this.lanes[this.laneIndexAt(pointer)]?.events ?? [];
    const us = this.timeAt(pointer);
    const k = lastAtOrBefore(events, (event) => event.start, us);
    const reach = 3 / this.scale();
    const near = (event) => event && us >= event.start - reach && us <= event.start + event.length + reach;
    return us >= this.low ? [events[k], events[k + 1]].find(near) : undefined;
  }

  describe(pointer) {
    const event = this.eventAt(pointer);
    if (event) return describeEvent(event);
    const us = this.timeAt(pointer);
    if (this.laneIndexAt(pointer) < this.lanes.length || us < this.low) return null;
    const inUse = ({ points }) => points[lastAtOrBefore(points, ([time]) => time, us)]?.[1] ?? 0;
    return [
      `At ${duration(us)}`,
      ...this.timeline.memory.map((curve) => `${curve.device}: ${bytes(inUse(curve))} of live values`),
    ];
  }

  draw() {
    const width = this.canvas.clientWidth;
    const memoryTop = AXIS_HEIGHT + this.lanes.length * LANE_HEIGHT + 14;
    const height = memoryTop + MEMORY_HEIGHT + 2;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.canvas.style.height = `${height}px`;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `11.5px ${fontFamily}`, textBaseline: "middle" });
    const scale = this.scale();
    const x = (us) => this.gutter + (us - this.low) * scale;

    for (const [us, label] of timeTicks(this.low, this.high, (width - this.gutter) / 90)) {
      pen.fillStyle = cssValue("--line");
      pen.fillRect(Math.round(x(us)), 4, 1, height - 6);
      pen.fillStyle = cssValue("--muted");
      if (x(us) + 4 + pen.measureText(label).width < width) pen.fillText(label, x(us) + 4, 9);
    }
    this.lanes.forEach((lane, k) => this.drawLane(pen, x, lane, AXIS_HEIGHT + k * LANE_HEIGHT));
    this.drawMemory(pen, x, memoryTop);
    this.drawLegend();
    if (!this.band) return;
    Object.assign(pen, { fillStyle: cssValue("--accent"), globalAlpha: 0.2 });
    pen.fillRect(x(this.band[0]), 0, x(this.band[1]) - x(this.band[0]), height);
  }

  drawLane(pen, x, lane, top) {
    const [ink, overhead, control, copy] = ["--text", "--muted", "--waiting", "--transfer"].map(cssValue);
    const colours = { copy, loop: control, branch: control };
    const middle = top + LANE_HEIGHT / 2;
    pen.fillStyle = ink;
    pen.fillText(shorten(lane.name, 34), 0, middle);
    const [leftmost, rightmost] = [x(this.low), x(this.high)];
    const selected = [];
    let painted = 0;
    for (const { site, start, length, helps } of lane.events) {
      if (start > this.high || start + length < this.low) continue;
      const left = Math.max(x(start), leftmost);
      const size = Math.min(x(start + length), rightmost) - left;
      const bar = [
        size > 3 ? left : Math.round(left),
        top + 2,
        size > 3 ? size - 1 : Math.max(size, 1),
        LANE_HEIGHT - 4,
      ];
      if (selection.covers(site.item)) selected.push(bar);
      if (left + size < painted) continue;
      painted = left + bar[2];
      pen.globalAlpha = helps ? 0.5 : 0.9;
      pen.fillStyle = site.kind === "kernel" ? operatorColour(site.op) : (colours[site.kind] ?? overhead);
      pen.fillRect(...bar);
      pen.globalAlpha = 1;
      if (size < 50 || helps) continue;
      pen.fillStyle = pen.fillStyle === control ? ink : "#fff";
      pen.fillText(shorten(site.name, Math.floor(size / 7.2)), left + 4, middle, size - 8);
    }
    Object.assign(pen, { strokeStyle: ink, lineWidth: 2 });
    for (const bar of selected) pen.strokeRect(...bar);
  }

  drawMemory(pen, x, top) {
    const peak = most(this.timeline.memory, ({ points }) => most(points, ([, size]) => size));
    const floor = top + MEMORY_HEIGHT;
    const y = (size) => floor - (size / (peak || 1)) * MEMORY_HEIGHT;
    const across = (us) => x(clamp(us, this.low, this.high));
    pen.fillStyle = cssValue("--text");
    pen.fillText("live values", 0, top + MEMORY_HEIGHT / 2);
    Object.assign(pen, { fillStyle: cssValue("--muted"), textAlign: "right" });
    pen.fillText(bytes(peak), this.gutter - 8, top + 4);
    pen.fillText("0", this.gutter - 8, floor - 4);
    for (const { device, points } of this.timeline.memory) {
      const first = Math.max(
        0,
        lastAtOrBefore(points, ([us]) => us, this.low),
      );
      let level = floor;
      pen.beginPath();
      pen.moveTo(across(this.low), floor);
      const shown = points.slice(first, lastAtOrBefore(points, ([time]) => time, this.high) + 1);
      for (const [k, [us, size]] of shown.entries()) {
        // The dip between one kernel's end and the next one's start is left out unless it can be seen.
        const dips = size < shown[k + 1]?.[1] && x(shown[k + 1][0]) - x(us) < 0.5;
        if (dips) continue;
        pen.lineTo(across(us), level);
        level = y(size);
        pen.lineTo(across(us), level);
      }
      pen.lineTo(across(this.high), level);
      Object.assign(pen, {
        strokeStyle: deviceColour(device),
        fillStyle: deviceColour(device),
        lineWidth: 1.2,
      });
      pen.stroke();
      pen.lineTo(across(this.high), floor);
      pen.globalAlpha = 0.18;
      pen.fill();
      pen.globalAlpha = 1;
    }
  }

  drawLegend() {
    const arenaOf = (name) =>
      run.staged ? undefined : run.devices.find((device) => device.name === name)?.arena_bytes;
    const memory = ({ device, points }) => {
      const planned = arenaOf(device) ? ` of ${bytes(arenaOf(device))} planned` : "";
      const text = `${deviceLabel(device)} peaks at ${bytes(most(points, ([, size]) => size))}${planned}`;
      return legendEntry(
        `${tint(deviceColour(device), 0.2)}; border-top: 2px solid ${deviceColour(device)}`,
        text,
      );
    };
    fill(
      byId("timeline-legend"),
      colouredOperators.map((op) => legendEntry(operatorColour(op), op)),
      run.nodes.some(({ op }) => !colouredOperators.includes(op)) && legendEntry(OTHER_COLOUR, "other"),
      run.copies.length > 0 && [
        legendEntry("var(--transfer)", "copy"),
        legendEntry("var(--muted)", "Send, Recv or launch"),
      ],
      this.timeline.memory.map(memory),
    );
  }
}
