"""Decides when to collect garbage. Python's own rule counts objects, not the bytes behind them."""

from __future__ import annotations

import gc
import sys
import time

from ..allowance import Allowance
from ..gauges import Gauges, is_capturing_a_graph
from . import freezer
from .ledger import Ledger
from .memory import Footprint, MiB, trim
from .stopwatch import Stopwatch

_ACTION = "collect-garbage"
_LEAST_RISE = 8 * MiB
_RISE_WITH_KNOWN_CYCLES = 32 * MiB  # these two are for a whole collection
_RISE_ON_SUSPICION = 96 * MiB
_PATIENCE = 20.0  # seconds, by which a run can afford a whole collection that finds nothing
_WORTHWHILE = 2 * MiB
_BYTES_PER_BLOCK = 64
_PENALTY_FOR_NOTHING = 5
_YOUNG, _OLDEST = 1, 2  # generations


class Collector:
    """Collects as the process reaches new heights: the new objects often, and all seldom."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._of_the_new = Allowance(rate=0.005, burst=0.5)
        self._of_all = Allowance(rate=0.015, burst=0.5)
        self._level: int | None = None  # after the last collection
        self._level_after_all = 0
        self._finds_cycles = False
        self._born = time.monotonic()

    def consider(self, now: Footprint, figures: dict[str, int]) -> None:
        """`figures` are the gauges' latest."""
        freezer.thaw_if_due()
        level = now.private + now.shared + figures.get("gpu_allocated", 0)
        if self._level is None:
            self._level = self._level_after_all = level
        # A finalizer that calls CUDA would spoil a capture.
        if level < self._level + _LEAST_RISE or is_capturing_a_graph():
            return
        if not (gc.isenabled() and gc.get_threshold()[0]):
            self._ledger.describe(_ACTION, "None is collected while the job has the collector off.")
            return

        if self._of_all.is_open() and self._is_worth_walking_all(level - self._level_after_all):
            freezer.thaw()
            self._finds_cycles = False
            self._level = level - self._collect(_OLDEST, self._of_all, figures)
            self._level_after_all = self._level
            freezer.freeze()
        elif self._of_the_new.is_open():
            generation = _OLDEST if freezer.is_frozen() else _YOUNG
            self._level = level - self._collect(generation, self._of_the_new, figures)
            freezer.freeze()

    def _is_worth_walking_all(self, rise: int) -> bool:
        if self._finds_cycles and not freezer.is_frozen():
            return rise >= _RISE_WITH_KNOWN_CYCLES
        is_early = time.monotonic() < self._born + _PATIENCE
        can_wait = is_early and not self._finds_cycles
        if rise < _RISE_ON_SUSPICION or (can_wait and freezer.is_possible()):
            return False
        # The walk may copy every object's page, so it must stand to gain more than that.
        return rise >= sys.getallocatedblocks() * _BYTES_PER_BLOCK

    def _collect(self, generation: int, allowance: Allowance, figures: dict[str, int]) -> int:
        watch = Stopwatch()
        given_back = _collect_and_measure(generation, figures)
        self._ledger.add(_ACTION, watch.seconds(), given_back)
        is_worthwhile = given_back >= _WORTHWHILE
        self._finds_cycles |= is_worthwhile
        allowance.spend(watch.cost() * (1 if is_worthwhile else _PENALTY_FOR_NOTHING))
        return given_back


def _collect_and_measure(generation: int, figures: dict[str, int]) -> int:
    """The bytes that went back to the kernel, or to torch's allocator on a device."""
    before, gauged_before = Footprint(), Gauges().read()
    freezer.collect(generation)
    after, gauged_after = Footprint(), Gauges().read()
    figures.update(gauged_after)  # or the next glance would count what has just gone

    def fall_of(figure: str) -> int:
        return max(gauged_before.get(figure, 0) - gauged_after.get(figure, 0), 0)

    unmapped = max(before.private - after.private, 0)
    left_in_heap = fall_of("heap_used") - unmapped
    trimmed = min(trim() or 0, left_in_heap) if left_in_heap >= _WORTHWHILE else 0
    return unmapped + trimmed + max(before.shared - after.shared, 0) + fall_of("gpu_allocated")
