"""Runs the heap trimmer and the garbage collector as the job works, and contains their failures."""

from __future__ import annotations

import time

from ..frames import reraise_if_from_job
from ..linux import ProcessMemory, call_before_fork, call_in_forked_child
from ..tracker import Tracker
from .fix_log import FixLog
from .heap_trimmer import HeapTrimmer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .garbage_collector import GarbageCollector

_CHECK_INTERVAL = 0.025  # seconds


class Reclaimer:
    def __init__(self, tracker: Tracker, log: FixLog) -> None:
        self._tracker = tracker
        self._log = log
        self._trimmer = HeapTrimmer(log)
        self._collector: GarbageCollector | None = None
        self._is_forked = False
        self._is_running = False  # a finalizer that ends a phase would re-enter `_on_activity`
        self._has_failed = False
        self._next_check = 0.0

    def install(self) -> None:
        call_before_fork(lambda: self._run_safely(self._trimmer.before_fork))
        call_in_forked_child(self._on_fork)
        self._tracker.on_activity = self._on_activity

    def _on_fork(self) -> None:
        self._trimmer = HeapTrimmer(self._log)
        self._is_forked = True
        self._is_running = False

    def _on_activity(self) -> None:
        now = time.monotonic()
        if now >= self._next_check:
            self._next_check = now + _CHECK_INTERVAL
            self._run_safely(self._reclaim)

    def _reclaim(self) -> None:
        tracker = self._tracker
        in_worker = tracker.role == "worker"
        memory = ProcessMemory()
        if self._trimmer.maybe_trim(memory, tracker.last_stats.get("heap_free"), in_worker):
            memory = ProcessMemory()
            if in_worker:  # a worker sends no message at exit
                tracker.send_now()
        # In a forked child, the finalizers of inherited garbage would delete the parent's files.
        if not self._is_forked:
            if self._collector is None:
                from .garbage_collector import GarbageCollector  # `gc` is not loaded at start-up

                self._collector = GarbageCollector(self._log)
            self._collector.maybe_collect(memory, tracker.last_stats)

    def _run_safely(self, work: Callable[[], None]) -> None:
        """A failure disables the reclaimer, and leaves the rest of the probe enabled."""
        with self._tracker:
            if self._is_running or self._has_failed or not self._tracker.enabled:
                return
            try:
                self._is_running = True
                work()
            except OSError as error:  # temporary, such as a lack of descriptors
                reraise_if_from_job(error)
            except Exception as error:
                reraise_if_from_job(error)
                self._has_failed = True
                self._tracker.send_now(notice=f"--fix trims and collects no more: {error!r:.200}")
            finally:
                self._is_running = False
