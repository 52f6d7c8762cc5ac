"""The part of lowtide that runs inside the job, where it is imported as `_lowtide_probe`.

Rules for all of its modules:
- Use only the standard library of Python 3.9.
- At start-up, import nothing that Python has not already loaded or built in. Another import would
  be slow, and would shadow a script's own `random.py` or `token.py`. The census imports freely,
  because it is loaded only once the job has grown.
- Change nothing that the job can observe. Attach with `patching`, and only to a library's own code.
- Keep no descriptor open, and start no thread but the one in `quiet_thread`, and on Windows the
  one that waits for the watcher under `--rescue`.
- Ask the operating system only through `system`.
- Never let a failure of the probe reach the job: see `Tracker`.

The modules beside this file import no subfolder, and a subfolder imports only those before it:
census, gpu, hooks, rescue, fixes, inputs, fit. This file connects them, and has the functions
that the lowtide package calls.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import os

from .environment import read_versions
from .gpu.allocator import read_allocator_stats
from .gpu.oom import read_gpu_oom
from .hooks import census_requests, exceptions
from .hooks.heartbeat import Heartbeat
from .hooks.input_sizes import InputSizes
from .hooks.phase_detector import PhaseDetector
from .hooks.torch_hooks import TorchHooks
from .import_hook import ImportHook
from .link import Link
from .memory_stats import MemoryStats
from .metrics import Metrics
from .tracker import Tracker
from .typedefs import TYPE_CHECKING, Callable, ModuleType

if TYPE_CHECKING:
    from .rescue.rescuer import Rescuer

_probe_folder = os.environ.get("LOWTIDE_PROBE", "").partition(":")[2]
_tracker: Tracker | None = None
_detector: PhaseDetector | None = None
_rescuer: Rescuer | None = None
_metrics: Metrics | None = None


def start() -> None:
    global _tracker, _detector, _rescuer, _metrics
    address = os.environ.get("LOWTIDE_PROBE", "").partition(":")[0]
    if _tracker is not None or not address or not _is_main_interpreter():
        return
    rescue_folder = os.environ.get("LOWTIDE_RESCUE")
    link = Link(address, needs_replies=bool(rescue_folder))
    _tracker = tracker = Tracker(link, MemoryStats(read_allocator_stats), read_gpu_oom)
    _metrics = Metrics(address, read_allocator_stats)
    _detector = PhaseDetector(tracker)
    inputs = InputSizes(tracker, _detector)
    _detector.describe_inputs = inputs.describe
    atexit.register(tracker.shut_down)
    exceptions.install(tracker)
    heartbeat = Heartbeat(tracker)  # its exit handler runs before those above
    census_requests.install(tracker, _detector, heartbeat)
    if rescue_folder:
        from .rescue.rescuer import Rescuer

        _rescuer = Rescuer(tracker, rescue_folder, _detector.module_calls, _stream_saves)
    TorchHooks(tracker, _detector, inputs).install()
    link.send({"event": "start", "versions": read_versions()}, wait=False)
    if os.environ.get("LOWTIDE_FIX"):
        from . import fixes

        fixes.install(tracker)
    if os.environ.get("LOWTIDE_INPUTS"):
        from .inputs.module_watch import ModuleWatch

        ModuleWatch(tracker, _detector).install()
    if os.environ.get("LOWTIDE_FIT"):
        ImportHook(tracker, {"torch": lambda torch: _simulate(torch, tracker)}).install()
    else:
        heartbeat.install()


def _is_main_interpreter() -> bool:
    """A subinterpreter runs `sitecustomize` again. A second probe there would crash the process."""
    try:
        _signal.signal(_signal.SIGTERM, None)  # always fails; the message tells where
    except (TypeError, ValueError) as refusal:
        return "main interpreter" not in str(refusal)
    return True


def _stream_saves(tracker: Tracker) -> None:
    """A framework's save must be bounded too when a rescue calls it."""
    if not os.environ.get("LOWTIDE_FIX"):
        from . import fixes

        fixes.stream_saves_silently(tracker)


def _simulate(torch: ModuleType, tracker: Tracker) -> None:
    from . import fit

    fit.install(torch, tracker)


def begin_phase(name: str) -> Callable[[], None]:
    """Implements `lowtide.phase`. Returns the function that ends the phase."""
    tracker = _tracker
    if tracker is None:
        return lambda: None
    if _detector is not None and name in ("save", "load") and _detector.is_active():
        _detector.before_save_or_load(name)
    phase = tracker.begin_explicit(name)
    return lambda: tracker.end(phase)


def begin_waiting_for_a_save() -> Callable[[], None]:
    """Reports a save by a rank that may be on another node. Returns the function that ends it."""
    tracker = _tracker
    if tracker is None:
        return lambda: None
    phase = tracker.begin_uncounted_save()
    return lambda: tracker.end(phase)


def metrics() -> dict[str, float]:
    """Implements `lowtide.metrics`."""
    return _metrics.latest() if _metrics is not None else {}


def run_folder() -> str | None:
    """None if the watcher has ended, or has no folder."""
    if _tracker is None or not _tracker.enabled:
        return None
    try:
        with open(os.path.join(_probe_folder, "run-folder"), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return None


def follow_cells() -> None:
    """Does nothing outside a notebook, or the second time."""
    if _tracker is not None and _detector is not None:
        from .hooks import cell_hooks

        cell_hooks.install(_tracker, _detector)


def send_inventory() -> None:
    """The first half of `lowtide.report`."""
    if _tracker is not None and _detector is not None:
        from .hooks import inventory

        inventory.send(_tracker, _detector)


def should_stop() -> bool:
    """This process's vote in `lowtide.should_stop`."""
    return _rescuer is not None and _rescuer.poll()


def stop() -> None:
    """Implements `lowtide.stop`. Raises SystemExit, or returns if no watcher awaits a rescue."""
    if _rescuer is not None:
        _rescuer.stop()
