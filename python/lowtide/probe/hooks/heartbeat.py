"""Reports from the probe's own thread when memory reaches a new peak, or no hook has reported.

Such a message has the moment "peak", and its reply may order a census like any other.
"""

from __future__ import annotations

import sys
from time import monotonic

from .. import stack
from ..collector import ModuleLoops
from ..import_hook import ImportHook, StandardImportsOnly
from ..main_thread import MainThreadPause, has_subinterpreters
from ..memory_stats import MiB
from ..quiet_thread import QuietThread
from ..system import RiseGauge, anonymous_bytes, call_in_forked_child
from ..tracker import Tracker
from ..typedefs import Any, FrameType
from .stack_fields import describe_stack

_MIN_SLEEP = 0.04  # seconds; the sleeps lengthen while memory reaches no new peak
_MAX_SLEEP = 0.25
_MIN_SILENCE = 0.5  # seconds without a message, after which one is sent
_MAX_SILENCE = 2.0
_LAST_FOLLOW_UP = 10.0  # seconds after a new peak
_FIRST_RISE = 32 * MiB  # a process that stays smaller is left alone
_MIN_RISE = 16 * MiB
_WITHOUT_THREAD = "censuses are taken only at steps, saves and loads"


class Heartbeat:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._gauge = RiseGauge()
        self._module_loops = ModuleLoops()
        self._thread = QuietThread(self._beat, _MIN_SLEEP)
        self._reset()
        call_in_forked_child(self._reset)

    def _reset(self) -> None:
        self._pause: MainThreadPause | None = None
        self._has_reported = False
        self._started = self._rose_at = self._looked_at = monotonic()
        self._height = 0  # of anonymous memory, when the last stack was sent

    def install(self) -> None:
        """Only multiprocessing's forks get a thread. Other forks may need to be single-threaded."""
        ImportHook(self._tracker, {"multiprocessing.util": self._hook_children}).install()
        self._start()

    def _hook_children(self, util: Any) -> None:
        util.register_after_fork(self, Heartbeat._start)

    def _start(self) -> None:
        self._gauge.reset()
        self._height = anonymous_bytes()
        self._thread.start()

    def working_stack(self) -> list[FrameType]:
        """The caller's stack or, in the probe's thread, the stack of the job's working thread."""
        return stack.frames_of(sys._getframe()) or stack.working_stack(self._stacks())

    def _stacks(self) -> list[list[FrameType]]:
        threads = sys._current_frames()
        del threads[self._thread.ident or 0]  # this frame would be in a cycle with the dict
        main = threads.pop(self._thread.main_thread, None)
        return [stack.frames_of(innermost) for innermost in (main, *threads.values())]

    def _beat(self) -> float | None:
        """Most beats make one system call, and open nothing."""
        tracker, now = self._tracker, monotonic()
        if not tracker.enabled or tracker.role == "worker":
            return None
        possible_rise = self._gauge.possible_rise()
        silence = min(max((now - self._started) / 20, _MIN_SILENCE), _MAX_SILENCE)
        is_silent = self._has_reported and now > max(tracker.sent_at, self._looked_at) + silence
        may_have_changed = possible_rise > 0 or "gpu_allocated" in tracker.last_stats
        # The watcher may have put off a census, so it gets a few more chances, ever further apart.
        follows_up = 2 * (self._looked_at - self._rose_at) < now - self._rose_at < _LAST_FOLLOW_UP
        is_due = is_silent and (may_have_changed or follows_up)
        if is_due or possible_rise >= self._rise_to_report():
            with StandardImportsOnly():
                try:
                    if self._look(is_due):
                        self._gauge.reset()
                        self._looked_at = now
                except (OSError, MemoryError):  # nothing is left, but perhaps only for now
                    pass
                except Exception as error:
                    name = type(error).__name__
                    notice = f"the probe's thread ended with {name}, so {_WITHOUT_THREAD}"
                    tracker.send_from_own_thread(None, notice=notice)
                    return None
        return min(max((now - self._rose_at) / 50, _MIN_SLEEP), _MAX_SLEEP)

    def _rise_to_report(self) -> int:
        return max(_MIN_RISE, self._height // 64) if self._has_reported else _FIRST_RISE

    def _look(self, is_due: bool) -> bool:
        """False if the job must be left alone for now, as when it is inside the probe."""
        if self._pause is None:
            if self._module_loops.is_iterating():
                return False
            import json  # noqa: F401  # before the pause: the job may hold its import lock

            self._pause = MainThreadPause()
        if not self._tracker.try_lock():
            return False
        try:
            with self._pause:
                self._report(is_due)
        finally:
            self._tracker.unlock()
        return True

    def _report(self, is_due: bool) -> None:
        size = anonymous_bytes()
        is_higher = size >= self._height + (_MIN_RISE if is_due else self._rise_to_report())
        if not (is_higher or is_due) or has_subinterpreters():
            return
        stacks = self._stacks()
        is_importing = any(map(stack.is_importing, stacks)) or self._module_loops.is_iterating()
        height = None
        if is_higher:
            self._height, self._rose_at, self._has_reported = size, monotonic(), True
            frames = stack.working_stack(stacks)
            if is_importing:  # the line that imports says enough
                frames = [*filter(stack.is_users, frames)][-1:]
            fields = describe_stack(frames, in_detail=not is_importing)
            height = {"level": size, "importing": is_importing, "stack": fields}
            del frames
        del stacks  # a frame that is held outlives its call, and so do its variables
        self._tracker.send_from_own_thread(None if is_importing else "peak", height=height)
