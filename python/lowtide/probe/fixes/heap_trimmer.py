"""Decides when malloc's free memory is worth returning to the kernel."""

from __future__ import annotations

from ..linux import ProcessMemory, trim_heap
from ..memory_stats import MiB
from ..rate_limits import TokenBucket
from .fix_log import FixLog, Stopwatch

_MIN_GROWTH = 16 * MiB
_MIN_GROWTH_IN_WORKER = 64 * MiB  # a worker's heap grows and shrinks by whole batches
_PAGE_FAULT_SECONDS_PER_BYTE = 0.001 / MiB


class HeapTrimmer:
    """A trim is cheap. The cost is in page faults, when the job reuses the trimmed pages.

    The mapped size separates reused memory from wasted memory: only waste makes malloc map more.
    """

    def __init__(self, log: FixLog) -> None:
        self._log = log
        self._time_budget = TokenBucket(rate=0.005, burst=0.1)
        self._fork_time_budget = TokenBucket(rate=0.005, burst=0.1)
        self._working_set: int | None = None  # the estimated private memory without waste
        self._max_mapped = 0  # at any trim so far
        self._max_free = 0  # likewise; malloc still counts trimmed memory as free
        self._private_at_fork = 0

    def maybe_trim(self, memory: ProcessMemory, heap_free: int | None, in_worker: bool) -> bool:
        """Returns whether it trimmed."""
        if self._working_set is None:
            self._working_set = memory.private
            if in_worker:  # trimming inherited pages frees nothing while the parent has them
                self._max_mapped, self._max_free = memory.mapped, heap_free or 0
        threshold = max(_MIN_GROWTH_IN_WORKER if in_worker else _MIN_GROWTH, memory.private // 64)
        has_grown = memory.private >= self._working_set + threshold
        has_freed = heap_free is not None and heap_free >= self._max_free + threshold
        if not ((has_grown or has_freed) and self._time_budget.has_tokens()):
            return False

        freed, cpu_time = self._trim("trim-heap")
        wasted = min(freed, max(memory.mapped - self._max_mapped, 0))
        self._time_budget.spend(cpu_time + (freed - wasted) * _PAGE_FAULT_SECONDS_PER_BYTE)
        self._working_set = memory.private - wasted
        self._max_mapped = max(self._max_mapped, memory.mapped)
        self._max_free = max(self._max_free, heap_free or 0)
        return True

    def before_fork(self) -> None:
        """After a fork, each process that reuses an inherited free page has to copy it.

        The parent faults on such a page whether or not it is trimmed, so faults are not charged.
        """
        private = ProcessMemory().private
        has_changed = abs(private - self._private_at_fork) >= _MIN_GROWTH
        if private >= 4 * _MIN_GROWTH and has_changed and self._fork_time_budget.has_tokens():
            freed, cpu_time = self._trim("trim-before-fork")
            self._fork_time_budget.spend(cpu_time)
            self._private_at_fork = private - freed

    def _trim(self, action: str) -> tuple[int, float]:
        stopwatch = Stopwatch()
        freed = trim_heap()
        if freed is not None:
            self._log.add(action, stopwatch.wall_time(), freed)
        return freed or 0, stopwatch.cpu_time()
