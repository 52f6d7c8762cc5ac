// Sizes and times as text, and round values for the axes.

const MiB = 2 ** 20;
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function scaleToUnit(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, units.length - 1);
  return [bytes / 1024 ** power, units[power]];
}

function formatSize(bytes) {
  const [amount, unit] = scaleToUnit(bytes);
  const decimals = unit === "B" ? 0 : (amount < 9.995) + (amount < 99.95);
  return `${amount.toFixed(decimals)} ${unit}`;
}

/** "2 h 5 min", with no part that is zero or finer than `precision` seconds. */
function formatTime(seconds, precision) {
  let rest = Math.round(seconds / precision) * precision + 1e-6;
  const parts = [];
  for (const [unit, length] of [["d", DAY], ["h", HOUR], ["min", MINUTE]]) {
    if (rest >= length) parts.push(`${Math.floor(rest / length)} ${unit}`);
    rest %= length;
  }
  if (rest > 1e-3 || parts.length === 0) parts.push(`${Number(rest.toFixed(2))} s`);
  return parts.join(" ");
}

/** In its two largest units, like format_duration() in C++. */
function formatDuration(seconds) {
  const precision = seconds >= DAY ? HOUR : seconds >= HOUR ? MINUTE : seconds >= 10 ? 1 : 0.1;
  return formatTime(seconds >= HOUR ? seconds - (seconds % precision) : seconds, precision);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => (first + n) * step);
}

function sizeTicks(top, maxTicks) {
  const unit = top / scaleToUnit(top)[0];
  const steps = [0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1024].map((step) => step * unit);
  return multiples(steps.find((step) => top / step <= maxTicks), 0, top).map((value) => ({
    value,
    label: value === 0 ? "0" : `${value / unit} ${scaleToUnit(top)[1]}`,
  }));
}

function timeTicks(from, to, maxTicks) {
  const steps = [
    ...[0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
    ...[1, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
    ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ];
  const minStep = (to - from) / maxTicks;
  const step = steps.find((step) => step >= minStep) ?? Math.ceil(minStep / DAY) * DAY;
  return multiples(step, from, to).map((value) => ({ value, label: formatTime(value, step) }));
}
