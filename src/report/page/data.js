// Reads the data that run/chart_data.cpp wrote, and derives phases, findings and forecasts from it.

const PARTS = ["trainer", "workers", "other", "shared"];
const SIZES = [...PARTS, "peak", "swap", "cache", "gpu", "gpuPeak"];

const run = JSON.parse(document.getElementById("data").textContent);

const points = run.points.map(([time, epoch, phases, peakPhase, merged, ...kibibytes], at) => {
  const point = { from: run.points[at - 1]?.[0] ?? time, time, epoch, phases, peakPhase, merged };
  SIZES.forEach((name, n) => (point[name] = kibibytes[n] === null ? null : kibibytes[n] * 1024));
  point.total = PARTS.reduce((sum, part) => sum + point[part], 0);
  return point;
});

const maxOf = (series, name) => series.reduce((max, point) => Math.max(max, point[name]), 0);

/** The point whose interval contains `time`. */
const pointAt = (time) => points.find((point) => point.time >= time) ?? points.at(-1);

/** Includes one more point on each side, so that the curves reach the edges. */
function pointsBetween(from, to) {
  const [first, last] = [from, to].map((time) => points.indexOf(pointAt(time)));
  return points.slice(Math.max(first - 1, 0), last + 1);
}

const labelOf = (part) => (part === "trainer" ? run.trainer : part);
const parts = PARTS.filter((part) => part === "trainer" || maxOf(points, part) >= MiB);

const phases = run.phases
  .map((name, index) => ({ name, bit: 1 << index, tone: index <= 4 ? name : "custom" }))
  .filter(({ name, bit }) => name !== "" && points.some((point) => point.phases & bit));

/** When a phase ran. A span is `mixed` if other phases alternated with it within single points. */
function spansOf(phase, visible) {
  const spans = [];
  for (const { from, time, epoch, phases } of visible) {
    if (!(phases & phase.bit)) continue;
    const mixed = phases !== phase.bit;
    const last = spans.at(-1);
    const continues = last?.to === from && last.mixed === mixed && (mixed || last.epoch === epoch);
    if (continues) last.to = time;
    else spans.push({ from, to: time, epoch, mixed });
  }
  return spans;
}

/** After its last phase the job only frees memory, so a forecast must start before then. */
const lastPhaseTime = points.findLast((point) => point.phases > 1)?.time ?? 0;

function forecastOf({ from, to, onGpu, rate, timeLeft }) {
  if (timeLeft === null) return null;
  const name = onGpu ? "gpu" : "total";
  const until = lastPhaseTime > (from + to) / 2 ? Math.min(to, lastPhaseTime) : to;
  const late = pointsBetween(until - (until - from) / 10, until).reverse();
  const start = late.find((point) => point[name] === maxOf(late, name)) ?? late[0];
  const end = run.duration + timeLeft;
  const headroom = (onGpu ? run.gpuLimit : run.limit) - start[name];
  const slope = rate || Math.max(headroom, 0) / Math.max(end - start.time, 1);
  return { from: start.time, end, levelAt: (time) => start[name] + slope * (time - start.time) };
}

// A finding with no time span covers the entire run. The chart shows one node's last attempt, so
// findings of other nodes and attempts are off the chart.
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

/** The run and the forecast, which is cut short if it would dwarf the run, unless `toLimit`. */
function fullView(toLimit) {
  const from = 0;
  const length = Math.max(run.duration, 0.01);
  if (forecastEnd === Infinity) return { from, to: length, toLimit };
  const fits = toLimit || forecastEnd <= 2 * length;
  const extension = window.innerWidth < 640 ? 1.5 : 1.2; // room for the forecast's label
  return { from, to: fits ? Math.max(forecastEnd, length) * 1.03 : length * extension, toLimit };
}
