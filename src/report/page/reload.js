// Reloads the page of a running job. The browser keeps the scroll position, and this keeps the zoom.

const reloadAfter = Number(document.body.dataset.reloadAfter); // seconds; 0 once the job has ended

function reloadUnlessInUse() {
  if (dragStart !== null || !getSelection().isCollapsed) return;
  if (frame) history.replaceState({ ...frame.view, isZoomed: !button("zoom-out").disabled }, "");
  location.reload();
}

if (frame && history.state) {
  const { from, to, toLimit, isZoomed } = history.state;
  history.replaceState(null, "");
  show(fullView(toLimit));
  if (isZoomed) showAround((from + to) / 2, to - from);
}
if (reloadAfter > 0) setInterval(reloadUnlessInUse, 1000 * reloadAfter);
