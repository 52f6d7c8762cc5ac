"""The part of lowtide that runs inside the job, where it is imported as `_lowtide_probe`.

It needs only the standard library of Python 3.9. At start-up it imports nothing that Python has not
loaded or built in: that would be slow, and would hide a script's own `random.py` or `token.py`.
The census does, but only once training has begun.
It starts no thread and keeps no descriptor open.
"""

from __future__ import annotations

import atexit
import os

from . import failure
from .link import Link
from .passes import Passes
from .torch_hooks import TorchHooks
from .tracker import Span, Tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .rescue import Rescuer

_tracker: Tracker | None = None
_passes: Passes | None = None
_rescuer: Rescuer | None = None


def start() -> None:
    global _tracker, _passes, _rescuer
    address = os.environ.get("LOWTIDE_PROBE", "").partition(":")[0]
    if _tracker is not None or not address:
        return
    rescue_folder = os.environ.get("LOWTIDE_RESCUE")
    _tracker = tracker = Tracker(Link(address, is_vital=bool(rescue_folder)))
    _passes = passes = Passes(tracker)

    def forget_parent() -> None:
        tracker.reset()
        passes.reset()

    tracker.before_exit.append(passes.finish_all)
    os.register_at_fork(after_in_child=forget_parent)
    atexit.register(tracker.exit)
    failure.install(tracker)
    if rescue_folder:
        from .rescue import Rescuer

        _rescuer = Rescuer(tracker, rescue_folder)
    TorchHooks(tracker, passes).install()
    tracker.greet()
    if os.environ.get("LOWTIDE_FIX"):
        from . import fixes

        fixes.install(tracker)


def begin_phase(name: str) -> Callable[[], None]:
    """Returns what ends the phase. `lowtide.phase` of every release calls this."""
    tracker = _tracker
    if tracker is None:
        return lambda: None
    if _passes is not None and name in ("save", "load") and _passes.is_watching():
        _passes.note_file(name)
    span = tracker.begin_explicit(name)
    return lambda: tracker.end(span)


def begin_waiting_for_a_save() -> Callable[[], None]:
    """For another rank's, which this node's watcher may not see. Returns what ends the wait."""
    tracker = _tracker
    if tracker is None:
        return lambda: None
    span = tracker.begin(Span("save", counted=False, explicit=True))
    return lambda: tracker.end(span)


def should_stop() -> bool:
    """For this process alone. `lowtide.should_stop` of every release calls this."""
    return _rescuer is not None and _rescuer.poll()


def stop() -> None:
    """Raises SystemExit, or returns if nobody is listening. `lowtide.stop` calls this."""
    if _rescuer is not None:
        _rescuer.stop()
