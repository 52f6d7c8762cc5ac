// The run, as chart_data.cpp wrote it, and what can be worked out without drawing.

const PARTS = ["trainer", "workers", "other", "shared"];
const SIZES = [...PARTS, "peak", "swap", "cache", "gpu", "gpuPeak"];

const run = JSON.parse(document.getElementById("data").textContent);

const points = run.points.map(([time, epoch, phases, peakPhase, merged, ...kibibytes], at) => {
  const point = { from: run.points[at - 1]?.[0] ?? time, time, epoch, phases, peakPhase, merged };
  SIZES.forEach((name, n) => (point[name] = kibibytes[n] === null ? null : kibibytes[n] * 1024));
  point.total = PARTS.reduce((sum, part) => sum + point[part], 0);
  return point;
});

const highest = (stretch, name) => stretch.reduce((most, point) => Math.max(most, point[name]), 0);

/** The point whose stretch of the run holds `time`. */
const pointAt = (time) => points.find((point) => point.time >= time) ?? points.at(-1);

/** With one more on each side, so that the curves reach the edges. */
function pointsBetween(from, to) {
  const [first, last] = [from, to].map((time) => points.indexOf(pointAt(time)));
  return points.slice(Math.max(first - 1, 0), last + 1);
}

const parts = PARTS.filter((part) => part === "trainer" || highest(points, part) >= MiB);

const phases = run.phases
  .map((name, index) => ({ name, bit: 1 << index, tone: index <= 4 ? name : "custom" }))
  .filter(({ name, bit }) => name !== "" && points.some((point) => point.phases & bit));

/** When a phase ran. A span is `mixed` if others ran in it too, too briefly to tell them apart. */
function spansOf(phase, stretch) {
  const spans = [];
  for (const { from, time, epoch, phases } of stretch) {
    if (!(phases & phase.bit)) continue;
    const mixed = phases !== phase.bit;
    const last = spans.at(-1);
    const continues = last?.to === from && last.mixed === mixed && (mixed || last.epoch === epoch);
    if (continues) last.to = time;
    else spans.push({ from, to: time, epoch, mixed });
  }
  return spans;
}

/** After this the job is only letting go of its memory, which is no base for a forecast. */
const endOfWork = points.findLast((point) => point.phases > 1)?.time ?? 0;

function forecastOf({ from, to, onGpu, rate, timeLeft }) {
  if (timeLeft === null) return null;
  const name = onGpu ? "gpu" : "total";
  const until = endOfWork > (from + to) / 2 ? Math.min(to, endOfWork) : to;
  const late = pointsBetween(until - (until - from) / 10, until).reverse();
  const start = late.find((point) => point[name] === highest(late, name)) ?? late[0];
  const end = run.duration + timeLeft;
  const shortfall = (onGpu ? run.gpuLimit : run.limit) - start[name];
  const slope = rate || Math.max(shortfall, 0) / Math.max(end - start.time, 1);
  return { from: start.time, end, levelAt: (time) => start[name] + slope * (time - start.time) };
}

// A finding that names no part of the run is about all of it. The timeline is of one node's
// last attempt.
const findings = run.findings.flatMap((finding, at) => {
  if (finding.offChart) return [];
  const placed = { ...finding, number: at + 1, to: finding.to || run.duration };
  return { ...placed, forecast: points.length > 0 ? forecastOf(placed) : null };
});

// Findings that overlap in time are marked on different tiers.
for (const [at, finding] of findings.entries()) {
  const earlier = findings.slice(0, at).filter(({ from, to }) => to > from);
  const overlaps = ({ from, to, onGpu }) =>
    onGpu === finding.onGpu && from < finding.to && to > finding.from;
  finding.tier = finding.to > finding.from ? Math.min(earlier.filter(overlaps).length, 3) : 0;
}

const forecastEnd = Math.min(...findings.map(({ forecast }) => forecast?.end ?? Infinity));

/** The run and as much of the forecast as leaves the run readable, or all of it. */
function wholeView(toLimit) {
  const from = 0;
  const length = Math.max(run.duration, 0.01);
  if (forecastEnd === Infinity) return { from, to: length, toLimit };
  const fits = toLimit || forecastEnd <= 2 * length;
  const glimpse = window.innerWidth < 640 ? 1.5 : 1.2; // wide enough for its label
  return { from, to: fits ? Math.max(forecastEnd, length) * 1.03 : length * glimpse, toLimit };
}
