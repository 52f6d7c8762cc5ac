"""Gives the trimmer and the collector their turns, and keeps their failures from the job."""

from __future__ import annotations

import os
import time

from ..errors import reraise_if_foreign
from .memory import Footprint
from .trimmer import Trimmer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..tracker import Tracker
    from .collector import Collector
    from .ledger import Ledger

_BETWEEN_GLANCES = 0.025  # seconds


class Upkeep:
    def __init__(self, tracker: Tracker, ledger: Ledger) -> None:
        self._tracker = tracker
        self._ledger = ledger
        self._trimmer = Trimmer(ledger)
        self._collector: Collector | None = None
        self._is_forked = False
        self._is_busy = False  # a finalizer may end a phase, which is a moment too
        self._has_failed = False
        self._next_glance = 0.0

    def install(self) -> None:
        original_fork = os.fork

        # Not a fork handler, which would swallow a Ctrl-C that came during the trim.
        def fork() -> int:
            self._shielded(self._trimmer.before_fork)
            return original_fork()

        fork.__module__, fork.__qualname__, fork.__doc__ = "os", "fork", original_fork.__doc__
        os.fork = fork
        os.register_at_fork(after_in_child=self._forget_parent)
        self._tracker.on_moment = self._on_moment

    def _forget_parent(self) -> None:
        self._trimmer = Trimmer(self._ledger)
        self._is_forked = True
        self._is_busy = False

    def _on_moment(self) -> None:
        now = time.monotonic()
        if now >= self._next_glance:
            self._next_glance = now + _BETWEEN_GLANCES
            self._shielded(self._glance)

    def _glance(self) -> None:
        tracker = self._tracker
        in_worker = tracker.role == "worker"
        now = Footprint()
        if self._trimmer.consider(now, tracker.figures.get("heap_free"), in_worker=in_worker):
            now = Footprint()
            if in_worker:  # which says nothing when it ends
                tracker.tell()
        # In a forked child, the finalizers of inherited garbage would remove the parent's files.
        if not self._is_forked:
            if self._collector is None:
                from .collector import Collector

                self._collector = Collector(self._ledger)
            self._collector.consider(now, tracker.figures)

    def _shielded(self, work: Callable[[], None]) -> None:
        with self._tracker:
            if self._is_busy or self._has_failed or not self._tracker.is_on:
                return
            try:
                self._is_busy = True
                work()
            except OSError as error:  # no descriptor to spare, for now
                reraise_if_foreign(error)
            except Exception as error:
                reraise_if_foreign(error)
                self._has_failed = True
                self._tracker.tell(notice=f"--fix trims and collects no more: {error!r:.200}")
            finally:
                self._is_busy = False
