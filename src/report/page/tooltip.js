// The legend, and the values under the pointer.

const figure = document.getElementById("figure");
const tooltip = document.getElementById("tooltip");

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const swatch = (tone) => element("i", `swatch ${tone}`);

function fillLegend() {
  const entries = [...parts, "peak"].map((name) => element("li", "", swatch(name), labelOf(name)));
  document.getElementById("legend").append(...entries);
}

function describePhases(point) {
  const names = phases.filter(({ bit }) => point.phases & bit).map(({ name }) => name);
  const epoch = point.epoch > 0 ? [`epoch ${point.epoch}`] : [];
  const averaged = point.merged ? [`mean of ${formatDuration(point.time - point.from)}`] : [];
  return [...epoch, ...names.filter((name) => name !== "epoch"), ...averaged].join(" · ");
}

function valueRows(point) {
  const value = (size) => element("span", "", size === null ? "unknown" : formatSize(size));
  const row = (classes, size, ...label) => element("div", classes, ...label, value(size));
  const peakPhase = point.merged ? run.phases[point.peakPhase] : "";
  const labels = { gpu: "GPU", swap: "swap", cache: "file cache" };
  return [
    ...[...parts].reverse().map((part) => row("", point[part], swatch(part), labelOf(part))),
    row("total", point.total, "total"),
    row("", point.peak, peakPhase ? `peak, in ${peakPhase}` : "peak"),
    ...sidePanels.map(({ name, peak }) => row("muted", point[peak], labels[name])),
  ];
}

function hideTooltip() {
  tooltip.hidden = true;
  chart.querySelector(".cursor")?.remove();
}

function showTooltip(frame, pixel) {
  hideTooltip();
  const time = frame.timeAt(pixel);
  if (time > run.duration) return;
  // Of several points on one pixel, the user sees the highest peak.
  const near = frame.visible.filter((point) => Math.abs(frame.x(point.time) - pixel) <= 1);
  const point = near.find(({ peak }) => peak === maxOf(near, "peak")) ?? pointAt(time);
  const x = clamp(frame.x(point.time), LEFT, frame.right);
  shape(chart, "line", "cursor", { x1: x, x2: x, y1: TOP, y2: frame.bottom });

  const when = formatTime(point.time, point.time < 10 * MINUTE ? 0.01 : 1);
  const heading = [element("b", "", when), element("p", "muted", describePhases(point))];
  tooltip.replaceChildren(...heading, ...valueRows(point));
  tooltip.hidden = false;
  const [outer, inner] = [figure, chart].map((box) => box.getBoundingClientRect());
  const left = x > frame.right / 2 ? x - tooltip.offsetWidth - 14 : x + 14;
  const rightmost = outer.width - tooltip.offsetWidth;
  tooltip.style.left = `${clamp(left + inner.left - outer.left, 0, rightmost)}px`;
  tooltip.style.top = `${inner.top - outer.top + TOP}px`;
}
