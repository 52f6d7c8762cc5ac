"""Collects garbage as memory grows. Python's own trigger counts objects, and ignores their size."""

from __future__ import annotations

import gc
import sys
import time

from ..gpu.allocator import is_capturing_cuda_graph, read_allocator_stats
from ..linux import ProcessMemory, trim_heap
from ..memory_stats import MemoryStats, MiB
from ..rate_limits import TokenBucket
from . import gc_freeze
from .fix_log import FixLog, Stopwatch

_ACTION = "collect-garbage"
_MIN_GROWTH = 8 * MiB
_MIN_GROWTH_FOR_FULL = 96 * MiB
_MIN_GROWTH_FOR_FULL_WITH_CYCLES = 32 * MiB  # once a collection has shown that the job makes cycles
_SPECULATIVE_FULL_DELAY = 20.0  # seconds; a shorter run cannot afford a fruitless full collection
_MIN_USEFUL_BYTES = 2 * MiB
_BYTES_PER_BLOCK = 64  # the mean size of a small Python allocation
_FRUITLESS_COST_FACTOR = 5
_YOUNG, _OLDEST = 1, 2  # generations


class GarbageCollector:
    """Runs partial collections, of recent objects, often. Runs full collections seldom."""

    def __init__(self, log: FixLog) -> None:
        self._log = log
        self._partial_time_budget = TokenBucket(rate=0.005, burst=0.5)
        self._full_time_budget = TokenBucket(rate=0.015, burst=0.5)
        self._size_after_last: int | None = None
        self._size_after_full = 0
        self._found_cycles = False
        self._started = time.monotonic()

    def maybe_collect(self, memory: ProcessMemory, stats: dict[str, int]) -> None:
        """`stats` is the latest reading of `MemoryStats`. A collection updates it."""
        gc_freeze.unfreeze_if_expired()
        size = memory.private + memory.shared + stats.get("gpu_allocated", 0)
        if self._size_after_last is None:
            self._size_after_last = self._size_after_full = size
        # A finalizer that calls CUDA would invalidate a graph capture.
        if size < self._size_after_last + _MIN_GROWTH or is_capturing_cuda_graph():
            return
        if not (gc.isenabled() and gc.get_threshold()[0]):
            self._log.set_detail(_ACTION, "None is collected while the job has the collector off.")
            return

        if self._full_time_budget.has_tokens() and self._needs_full(size - self._size_after_full):
            gc_freeze.unfreeze()
            self._found_cycles = False
            freed = self._collect(_OLDEST, self._full_time_budget, stats)
            self._size_after_last = self._size_after_full = size - freed
            gc_freeze.freeze()
        elif self._partial_time_budget.has_tokens():
            generation = _OLDEST if gc_freeze.is_frozen() else _YOUNG
            freed = self._collect(generation, self._partial_time_budget, stats)
            self._size_after_last = size - freed
            gc_freeze.freeze()

    def _needs_full(self, growth: int) -> bool:
        if self._found_cycles and not gc_freeze.is_frozen():
            return growth >= _MIN_GROWTH_FOR_FULL_WITH_CYCLES
        is_early = time.monotonic() < self._started + _SPECULATIVE_FULL_DELAY
        can_wait = is_early and not self._found_cycles
        if growth < _MIN_GROWTH_FOR_FULL or (can_wait and gc_freeze.can_freeze()):
            return False
        # After a fork, a full collection copies every object's page. It must stand to free more.
        return growth >= sys.getallocatedblocks() * _BYTES_PER_BLOCK

    def _collect(self, generation: int, budget: TokenBucket, stats: dict[str, int]) -> int:
        stopwatch = Stopwatch()
        freed = _collect_and_measure(generation, stats)
        self._log.add(_ACTION, stopwatch.wall_time(), freed)
        was_useful = freed >= _MIN_USEFUL_BYTES
        self._found_cycles |= was_useful
        budget.spend(stopwatch.cpu_time() * (1 if was_useful else _FRUITLESS_COST_FACTOR))
        return freed


def _collect_and_measure(generation: int, stats: dict[str, int]) -> int:
    """Returns the bytes released to the kernel, or to torch's GPU allocator."""
    before, stats_before = ProcessMemory(), MemoryStats(read_allocator_stats).read()
    gc_freeze.collect_unfrozen(generation)
    after, stats_after = ProcessMemory(), MemoryStats(read_allocator_stats).read()
    stats.update(stats_after)  # or the next check would still count the freed GPU memory

    def drop_in(name: str) -> int:
        return max(stats_before.get(name, 0) - stats_after.get(name, 0), 0)

    unmapped = max(before.private - after.private, 0)
    left_in_heap = drop_in("heap_used") - unmapped
    trimmed = min(trim_heap() or 0, left_in_heap) if left_in_heap >= _MIN_USEFUL_BYTES else 0
    return unmapped + trimmed + max(before.shared - after.shared, 0) + drop_in("gpu_allocated")
