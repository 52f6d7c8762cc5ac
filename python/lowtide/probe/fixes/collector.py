"""Decides when to collect garbage. Python's own rule counts objects, not the bytes behind them."""

from __future__ import annotations

import gc
import sys
import time

from ..allowance import Allowance
from ..gauges import Gauges
from . import freezer
from .memory import Footprint, MiB, trim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .ledger import Ledger

_ACTION = "collect-garbage"
_LEAST_RISE = 8 * MiB
_RISE_WITH_KNOWN_CYCLES = 32 * MiB  # these two are for a whole collection
_RISE_ON_SUSPICION = 96 * MiB
_WORTHWHILE = 2 * MiB
_BYTES_PER_BLOCK = 64
_PENALTY_FOR_NOTHING = 5


class Collector:
    """Collects as the process reaches new heights: the new objects often, and all seldom."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._of_the_new = Allowance(rate=0.005, burst=0.5)
        self._of_all = Allowance(rate=0.015, burst=0.5)
        self._level: int | None = None  # after the last collection
        self._level_after_all = 0
        self._finds_cycles = False

    def consider(self, now: Footprint, on_devices: int) -> None:
        freezer.thaw_if_due()
        level = now.private + now.shared + on_devices
        if self._level is None:
            self._level = self._level_after_all = level
        if level < self._level + _LEAST_RISE or _is_capturing_a_graph():
            return
        if not (gc.isenabled() and gc.get_threshold()[0]):
            self._ledger.describe(_ACTION, "None is collected while the job has the collector off.")
            return

        if self._of_all.is_open() and self._is_worth_walking_all(level - self._level_after_all):
            freezer.thaw()
            self._finds_cycles = False
            self._level = self._level_after_all = level - self._collect(self._of_all)
            freezer.freeze()
        elif not freezer.is_frozen():
            freezer.freeze()
            self._level = level
        elif self._of_the_new.is_open():
            self._level = level - self._collect(self._of_the_new)

    def _is_worth_walking_all(self, rise: int) -> bool:
        if self._finds_cycles and not freezer.is_frozen():
            return rise >= _RISE_WITH_KNOWN_CYCLES
        # The walk may copy every object's page, so it must stand to gain more than that.
        return rise >= _RISE_ON_SUSPICION and rise >= sys.getallocatedblocks() * _BYTES_PER_BLOCK

    def _collect(self, allowance: Allowance) -> int:
        started = time.monotonic()
        given_back = _collect_and_measure()
        seconds = time.monotonic() - started
        self._ledger.add(_ACTION, seconds, given_back)
        is_worthwhile = given_back >= _WORTHWHILE
        self._finds_cycles |= is_worthwhile
        allowance.spend(seconds if is_worthwhile else seconds * _PENALTY_FOR_NOTHING)
        return given_back


def _collect_and_measure() -> int:
    """The bytes that went back to the kernel, or to torch's allocator on a device."""
    before, gauged_before = Footprint(), Gauges().read()
    freezer.collect()
    after, gauged_after = Footprint(), Gauges().read()

    def fall_of(figure: str) -> int:
        return max(gauged_before.get(figure, 0) - gauged_after.get(figure, 0), 0)

    unmapped = max(before.private - after.private, 0)
    left_in_heap = fall_of("heap_used") - unmapped
    trimmed = min(trim() or 0, left_in_heap) if left_in_heap >= _WORTHWHILE else 0
    return unmapped + trimmed + max(before.shared - after.shared, 0) + fall_of("gpu_allocated")


def _is_capturing_a_graph() -> bool:
    """A finalizer that calls CUDA would spoil the capture."""
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())
