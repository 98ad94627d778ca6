// Draws the steps' times: their distribution, and their course over the run.

function drawHistogram(width) {
  const samples = run.samples_us;
  const { min, p50, p90, p99, max } = run.latency_us;
  // A few very slow steps would squeeze the rest into one bin, so they share the last.
  const high = Math.max(Math.min(max, p50 + 4 * (p90 - min)), min * 1.001);
  const bins = new Array(clamp(Math.round(3 * Math.sqrt(samples.length)), 8, 60)).fill(0);
  const size = (high - min) / bins.length;
  for (const us of samples) ++bins[clamp(Math.floor((us - min) / size), 0, bins.length - 1)];

  const [margin, top, floor] = [22, 18, 122];
  const x = (us) => margin + ((us - min) / (high - min)) * (width - 2 * margin);
  const bar = (steps, k) => {
    const low = min + k * size;
    const height = steps && Math.max(1, (steps / Math.max(...bins)) * (floor - top));
    const range = `${duration(low)} to ${duration(k === bins.length - 1 ? max : low + size)}`;
    const shape = { x: x(low), y: floor - height, width: Math.max(1, x(low + size) - x(low) - 1), height };
    return svg("rect", { class: "bin", ...shape, ...tooltip(() => [countOf(steps, "step"), range]) });
  };
  let taken = -Infinity;
  const mark = ([label, us]) => {
    if (us > high || x(us) < taken + 26) return undefined;
    taken = x(us);
    return [
      svg("line", { class: "mark", x1: taken, x2: taken, y1: 13, y2: floor }),
      svg("text", { x: taken, y: 9 }, label),
    ];
  };
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${floor + 18}`,
      "text-anchor": "middle",
      role: "img",
      "aria-label": "Histogram of the steps' times",
    },
    bins.map(bar),
    svg("line", { class: "axis", x1: 0, x2: width, y1: floor, y2: floor }),
    timeTicks(min, high, width / 75).map(([us, label]) => svg("text", { x: x(us), y: floor + 14 }, label)),
    Object.entries({ p50, p90, p99 }).map(mark),
  );
  return [chart, high];
}

function drawCourse(width, high) {
  const samples = run.samples_us;
  const { min } = run.latency_us;
  const point = (us, k) =>
    `${((k / (samples.length - 1)) * width).toFixed(1)},${(34 - (30 * (Math.min(us, high) - min)) / (high - min)).toFixed(1)}`;
  return svg(
    "svg",
    { viewBox: `0 0 ${width} 52`, role: "img", "aria-label": "The steps' times, in order" },
    svg("polyline", { class: "series", points: samples.map(point).join(" ") }),
    svg("text", { x: 0, y: 49 }, "first step"),
    svg("text", { x: width, y: 49, "text-anchor": "end" }, "last step"),
  );
}

function drawLatency() {
  const element = byId("latency");
  const times = run.latency_us;
  if (run.steps < 2) {
    return fill(
      element,
      html(
        "p",
        { class: "muted" },
        sentence(`One step took ${duration(times.min)}; \`bench\` or --steps gives a distribution.`),
      ),
    );
  }
  const [histogram, high] = drawHistogram(element.clientWidth);
  const figures = ["min", "p50", "p90", "p99", "max"]
    .map((key) => `${key} ${duration(times[key])}`)
    .join(" \u00b7 ");
  const beyond = high < times.max ? `. The last bar has all above ${duration(high)}.` : "";
  fill(
    element,
    histogram,
    drawCourse(element.clientWidth, high),
    html("p", { class: "hint" }, figures, beyond),
  );
}
