// Draws a time range of the run: stacked memory, a lane for each phase, and smaller panels for the
// GPU, swap and the file cache.

const LEFT = 66;
const TIER_HEIGHT = 9;
const markerSpace = (marked) => (marked.length > 0 ? 28 + TIER_HEIGHT * maxOf(marked, "tier") : 6);
const TOP = markerSpace(findings.filter((finding) => !finding.onGpu)) + 2;
const LANE_HEIGHT = 17;
const MAX_LANES = 10;

const chart = document.getElementById("chart");

function shape(parent, tag, classes, attributes = {}, text = "") {
  const element = document.createElementNS(chart.namespaceURI, tag);
  for (const [name, value] of Object.entries({ class: classes, ...attributes })) {
    element.setAttribute(name, value);
  }
  element.textContent = text;
  return parent.appendChild(element);
}

const pathThrough = (corners) => "M" + corners.map((xy) => xy.map((n) => n.toFixed(1))).join("L");

/** The time axis and the visible points, which all panels share. */
function frameOf(view) {
  const right = Math.max(chart.clientWidth - 10, 2 * LEFT); // a hidden frame has no width
  const scale = (right - LEFT) / (view.to - view.from);
  const x = (time) => LEFT + (time - view.from) * scale;
  return {
    view,
    right,
    x,
    visible: pointsBetween(view.from, view.to),
    timeAt: (pixel) => view.from + (clamp(pixel, LEFT, right) - LEFT) / scale,
    /** The pixels that a time span covers: at least one. */
    extent(from, to) {
      const left = clamp(x(from), LEFT, right);
      return { x: left, width: Math.max(clamp(x(to), LEFT, right) - left, 1) };
    },
    shows: (from, to) => to >= view.from && from <= view.to,
  };
}

/** A grid scaled to the curve. A far limit is left off the scale, as it would flatten the curve. */
function drawPanel(frame, { top, height, peak, limit, forecasts = [] }) {
  const { view, right } = frame;
  const ahead = forecasts.map(({ forecast }) => forecast.levelAt(Math.min(view.to, forecast.end)));
  const level = Math.max(peak, MiB, ...ahead.map((size) => Math.min(size, limit ?? size)));
  const hasLimit = limit !== null && (view.toLimit || limit <= 1.6 * level);
  const ceiling = 1.1 * Math.max(level, hasLimit ? limit : 0);
  const bottom = top + height;
  const y = (size) => bottom - (size / ceiling) * height;

  for (const { value, label } of sizeTicks(ceiling, Math.max(height / 42, 2.6))) {
    shape(chart, "line", "grid", { x1: LEFT, x2: right, y1: y(value), y2: y(value) });
    shape(chart, "text", "end", { x: LEFT - 8, y: y(value) + 4 }, label);
  }
  // A nested svg clips its contents.
  const box = { x: LEFT, y: top, width: right - LEFT, height };
  const plot = shape(chart, "svg", "", { ...box, viewBox: Object.values(box).join(" ") });
  if (view.to > run.duration) {
    shape(plot, "rect", "future", { ...frame.extent(run.duration, view.to), y: top, height });
  }
  return { plot, top, bottom, y, limit, hasLimit, forecasts };
}

/** `levels` are pairs of a time and a size. */
function drawPath(frame, panel, classes, levels) {
  if (levels.length === 0) return;
  const d = pathThrough(levels.map(([time, size]) => [frame.x(time), panel.y(size)]));
  shape(panel.plot, "path", classes, { d });
}

function drawArea(frame, panel, classes, levels, floor = levels.map(([time]) => [time, 0])) {
  drawPath(frame, panel, `area ${classes}`, [...levels, ...[...floor].reverse()]);
}

/** A spike that came and went between two samples is drawn midway between them. */
function peakOutline(visible, level, peak) {
  return visible.flatMap((point, at) => {
    if (point.merged) return [[point.time, point[peak]]];
    const reading = [point.time, point[level]];
    const isSpike = point[peak] > Math.max(point[level], visible[at - 1]?.[level] ?? 0);
    return isSpike ? [[(point.from + point.time) / 2, point[peak]], reading] : [reading];
  });
}

function drawLimit(frame, { top, y, limit, hasLimit, plot }, name) {
  if (limit === null) return;
  const label = `${name} ${formatSize(limit)}`;
  if (hasLimit) {
    shape(plot, "line", "line limit", { x1: LEFT, x2: frame.right, y1: y(limit), y2: y(limit) });
  }
  const place = { x: LEFT + 6, y: hasLimit ? y(limit) - 5 : top + 12 };
  shape(chart, "text", "limit halo", place, hasLimit ? label : `↑ ${label}, off the scale`);
}

function drawForecasts(frame, panel) {
  const { view, x } = frame;
  for (const { forecast, severity } of panel.forecasts) {
    const times = [forecast.from, Math.min(forecast.end, view.to)];
    const levels = times.map((time) => [time, forecast.levelAt(time)]);
    drawPath(frame, panel, `line forecast dashed ${severity}`, levels);
  }
  const [soonest] = [...panel.forecasts].sort((a, b) => a.timeLeft - b.timeLeft);
  if (!soonest) return;
  const { forecast, severity, timeLeft } = soonest;
  const arrives = forecast.end <= view.to;
  const edge = arrives ? x(forecast.end) : frame.right;
  if (arrives) {
    const ends = { x1: edge, x2: edge, y1: panel.top, y2: panel.bottom };
    shape(panel.plot, "line", `line dotted ${severity}`, ends);
  }
  const lines = ["limit in about", formatDuration(timeLeft) + (arrives ? "" : " →")];
  lines.forEach((line, at) => {
    const place = { x: edge - 6, y: panel.bottom - 22 + 14 * at };
    shape(chart, "text", `end halo ${severity}${at > 0 ? " strong" : ""}`, place, line);
  });
}

/** For each finding, a numbered badge above the panel and a bracket over its time span. */
function drawMarkers(frame, panel, marked) {
  const taken = [];
  for (const { from, to, number, tier, severity, cause } of marked) {
    if (!frame.shows(from, to)) continue;
    const y = panel.top - 12 - TIER_HEIGHT * tier;
    const { x, width } = frame.extent(from, to);
    const bracket = [[x, y + 5], [x, y], [x + width, y], [x + width, y + 5]];
    const stem = [[x, y], [x, panel.bottom]];
    const classes = width > 8 ? `line ${severity}` : `line dotted ${severity}`;
    shape(chart, "path", classes, { d: pathThrough(width > 8 ? bracket : stem) });
    const nearby = [0, -1, 1, -2, 2, -3, 3, -4, 4].map((step) => x + width / 2 + 21 * step);
    const isFree = (cx) => cx <= frame.right && taken.every((at) => Math.abs(at - cx) > 20);
    taken.push(nearby.find(isFree) ?? nearby[0]);
    const link = shape(chart, "a", `marker ${severity}`, { href: `#finding-${number}` });
    shape(link, "title", "", {}, cause);
    shape(link, "circle", "", { cx: taken.at(-1), cy: y, r: 10 });
    shape(link, "text", "middle", { x: taken.at(-1), y: y + 4 }, number);
  }
  for (const link of chart.querySelectorAll(".marker")) chart.append(link); // above the brackets
}

const forecastsIn = (frame, marked) =>
  marked.filter(({ forecast }) => forecast && frame.view.to > run.duration);

const visibleSpans = (frame, phase) =>
  spansOf(phase, frame.visible).filter(({ from, to }) => frame.shows(from, to));

function drawStack(frame) {
  const { visible } = frame;
  const marked = findings.filter((finding) => !finding.onGpu);
  const height = 200;
  const peak = maxOf(visible, "peak");
  const forecasts = forecastsIn(frame, marked);
  const panel = drawPanel(frame, { top: TOP, height, peak, limit: run.limit, forecasts });

  for (const phase of phases.filter(({ name }) => name !== "epoch")) {
    const spans = visibleSpans(frame, phase).filter((span) => !span.mixed);
    if (spans.length > frame.right / 12) continue; // so many bands would blur the chart
    for (const { from, to } of spans) {
      const box = { ...frame.extent(from, to), y: TOP, height };
      shape(panel.plot, "rect", `band ${phase.tone}`, box);
    }
  }
  let floor = visible.map((point) => [point.time, 0]);
  for (const part of parts) {
    const levels = floor.map(([time, size], at) => [time, size + visible[at][part]]);
    drawArea(frame, panel, part, levels, floor);
    floor = levels;
  }
  const peaks = peakOutline(visible, "total", "peak");
  drawArea(frame, panel, "peak pale", peaks, floor);
  drawPath(frame, panel, "line peak", peaks);
  drawForecasts(frame, panel);
  drawLimit(frame, panel, "limit");
  drawMarkers(frame, panel, marked);
  return panel.bottom;
}

function drawLane(frame, phase, y) {
  const height = LANE_HEIGHT - 4;
  const label = phase.name.length > 10 ? phase.name.slice(0, 9) + "…" : phase.name;
  shape(chart, "text", `end ${phase.tone}`, { x: LEFT - 8, y: y + 10 }, label);
  shape(chart, "rect", "lane", { ...frame.extent(0, run.duration), y, height });
  const spans = visibleSpans(frame, phase);
  // One path for all spans of a kind: separate translucent shapes would darken where they overlap.
  for (const mixed of [true, false]) {
    const boxes = spans
      .filter((span) => span.mixed === mixed)
      .map(({ from, to }) => frame.extent(from, to))
      .map(({ x, width }) => `M${x},${y}v${height}h${width > 4 ? width - 1 : width}v${-height}z`);
    shape(chart, "path", `span ${phase.tone}${mixed ? " mixed" : ""}`, { d: boxes.join("") });
  }
  if (phase.name !== "epoch") return;
  const exact = spans.filter((span) => !span.mixed);
  const labelWidth = 7 * String(exact.at(-1)?.epoch).length + 6;
  let lastLabelX = -Infinity;
  for (const { from, to, epoch } of exact) {
    const { x, width } = frame.extent(from, to);
    if (width < labelWidth / 2 || x + width / 2 - lastLabelX < labelWidth) continue;
    lastLabelX = x + width / 2;
    shape(chart, "text", "middle epoch-number", { x: lastLabelX, y: y + 10 }, epoch);
  }
}

const sidePanels = [
  { name: "gpu", title: "GPU", height: 110, peak: "gpuPeak", limit: run.gpuLimit },
  { name: "swap", title: "Swap", height: 48, peak: "swap" },
  { name: "cache", title: "File cache, which the system can drop", height: 48, peak: "cache" },
].filter(({ peak }) => maxOf(points, peak) >= MiB);

function drawSidePanel(frame, { name, title, height, peak, limit = null }, above) {
  const marked = findings.filter((finding) => finding.onGpu && name === "gpu");
  const top = above + 24 + markerSpace(marked);
  const known = frame.visible.filter((point) => point[name] !== null);
  const forecasts = forecastsIn(frame, marked);
  const panel = drawPanel(frame, { top, height, peak: maxOf(known, peak), limit, forecasts });
  shape(chart, "text", "strong", { x: LEFT, y: above + 22 }, title);
  const outline = peakOutline(known, name, peak);
  drawArea(frame, panel, `${name} pale`, outline);
  drawPath(frame, panel, `line ${name}`, outline);
  drawForecasts(frame, panel);
  drawLimit(frame, panel, "capacity");
  drawMarkers(frame, panel, marked);
  return panel.bottom;
}

function drawTimeAxis({ view, x, right }, y) {
  // Labels get longer when zoomed in on a late part of the run.
  const labelWidth = 70 + 7 * formatTime(view.from, 1).length * (view.from > 0);
  const maxTicks = Math.max((right - LEFT) / labelWidth, 2);
  for (const { value, label } of timeTicks(view.from, view.to, maxTicks)) {
    shape(chart, "line", "grid", { x1: x(value), x2: x(value), y1: y, y2: y + 5 });
    const fits = x(value) + 3.5 * label.length < chart.clientWidth;
    shape(chart, "text", fits ? "tick middle" : "tick end", { x: x(value), y: y + 17 }, label);
  }
}

function drawChart(view) {
  const frame = frameOf(view);
  chart.replaceChildren();
  let bottom = drawStack(frame);
  for (const phase of phases.slice(0, MAX_LANES)) {
    drawLane(frame, phase, bottom + 5);
    bottom += LANE_HEIGHT;
  }
  for (const panel of sidePanels) bottom = drawSidePanel(frame, panel, bottom);
  drawTimeAxis(frame, bottom);
  chart.setAttribute("height", bottom + 24);
  return { ...frame, bottom };
}
