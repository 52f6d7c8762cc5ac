// Zooming and panning, by pointer, buttons and keys.

const MIN_DRAG = 6;

const button = (id) => document.getElementById(id);
const pixelOf = (event) => event.clientX - chart.getBoundingClientRect().left;

let frame = null;
let dragStart = null;

function show(view) {
  frame = drawChart(view);
  hideTooltip();
  const full = fullView(view.toLimit);
  const isFull = view.to - view.from >= (full.to - full.from) * 0.999;
  button("zoom-out").disabled = isFull;
  button("reset").disabled = isFull && !view.toLimit;
  button("to-limit").setAttribute("aria-pressed", view.toLimit);
}

/** Stays inside the full view, and zooms in no further than a few points' width. */
function showAround(middle, wanted) {
  const full = fullView(frame.view.toLimit);
  const minLength = Math.min((4 * run.duration) / points.length, run.duration / 20);
  const length = clamp(wanted, Math.max(minLength, 0.01), full.to);
  const latest = Math.min(full.to - length, run.duration - length / 4); // keep the run in view
  const from = clamp(middle - length / 2, 0, Math.max(latest, 0));
  show({ ...full, from, to: from + length });
}

function move({ zoom = 1, pan = 0 }) {
  const { from, to } = frame.view;
  showAround((from + to) / 2 + pan * (to - from), (to - from) / zoom);
}

const reset = () => show(fullView(false));

function cancelDrag() {
  dragStart = null;
  chart.querySelector(".selection")?.remove();
}

function followPointer(event) {
  const pixel = pixelOf(event);
  const isDrag = dragStart !== null && Math.abs(pixel - dragStart) >= MIN_DRAG;
  if (!isDrag) return showTooltip(frame, pixel);
  chart.setPointerCapture(event.pointerId); // any earlier, it would swallow clicks on markers
  hideTooltip();
  chart.querySelector(".selection")?.remove();
  const times = [dragStart, pixel].sort((a, b) => a - b).map(frame.timeAt);
  const box = { ...frame.extent(...times), y: TOP, height: frame.bottom - TOP };
  shape(chart, "rect", "selection", box);
}

function endDrag(event) {
  const [start, end] = [dragStart, pixelOf(event)];
  cancelDrag();
  if (start === null || Math.abs(end - start) < MIN_DRAG) return;
  const [a, b] = [start, end].map(frame.timeAt);
  showAround((a + b) / 2, Math.abs(b - a));
}

const keys = {
  ArrowLeft: () => move({ pan: -0.25 }),
  ArrowRight: () => move({ pan: 0.25 }),
  "+": () => move({ zoom: 2 }),
  "-": () => move({ zoom: 0.5 }),
  Escape: reset,
};

function listen() {
  chart.onpointerdown = (event) => {
    if (event.button === 0) dragStart = pixelOf(event);
    showTooltip(frame, pixelOf(event));
  };
  chart.onpointermove = followPointer;
  chart.onpointerup = endDrag;
  chart.onpointercancel = cancelDrag;
  chart.onpointerleave = (event) => {
    cancelDrag();
    if (event.pointerType !== "touch") hideTooltip(); // a tap ends with pointerleave
  };
  chart.ondblclick = reset;
  figure.onkeydown = (event) => {
    if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  button("zoom-in").onclick = keys["+"];
  button("zoom-out").onclick = keys["-"];
  button("reset").onclick = reset;
  button("to-limit").onclick = () => show(fullView(!frame.view.toLimit));
  window.onresize = () => show(frame.view);
}

if (points.length >= 2) {
  document.getElementById("no-chart").remove();
  figure.hidden = false;
  button("to-limit").hidden = run.limit === null;
  fillLegend();
  reset();
  listen();
}
