"""Decides when freed memory is worth giving back to the kernel."""

from __future__ import annotations

from ..allowance import Allowance
from .ledger import Ledger
from .memory import Footprint, MiB, trim
from .stopwatch import Stopwatch

_SHARE_OF_TIME = 0.005
_TIME_AT_ONCE = 0.1
_LEAST_PILE = 16 * MiB
_LEAST_PILE_IN_A_WORKER = 64 * MiB  # whose heap swings by whole batches
_SECONDS_TO_FAULT_IN = 0.001 / MiB


class Trimmer:
    """The call is cheap. What costs is faulting in again the pages that the job goes on to reuse.

    The heap's extent tells those from a pile: a pile makes malloc map more, and reuse does not.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._piles = Allowance(_SHARE_OF_TIME, _TIME_AT_ONCE)
        self._forks = Allowance(_SHARE_OF_TIME, _TIME_AT_ONCE)
        self._needed: int | None = None  # what the job is expected to hold without a pile
        self._extent = 0  # the highest at a trim
        self._free = 0  # likewise, since malloc counts what was trimmed as free still
        self._private_at_fork: int | None = None

    def consider(self, now: Footprint, free: int | None, *, in_worker: bool) -> bool:
        """`free` is malloc's latest figure. Returns whether it trimmed."""
        if self._needed is None:
            self._needed = now.private
            if in_worker:  # what it has inherited is not its own to give back
                self._extent, self._free = now.extent, free or 0
        pile = max(_LEAST_PILE_IN_A_WORKER if in_worker else _LEAST_PILE, now.private // 64)
        has_grown = now.private >= self._needed + pile
        has_freed = free is not None and free >= self._free + pile
        if not ((has_grown or has_freed) and self._piles.is_open()):
            return False

        given_back, cost = self._trim("trim-heap")
        piled = min(given_back, max(now.extent - self._extent, 0))
        self._piles.spend(cost + (given_back - piled) * _SECONDS_TO_FAULT_IN)
        self._needed = now.private - piled
        self._extent = max(self._extent, now.extent)
        self._free = max(self._free, free or 0)
        return True

    def before_fork(self) -> None:
        """A free page that is inherited gets copied by each side that reuses it.

        The parent would fault on it either way, so only the call is charged.
        """
        private = Footprint().private
        is_as_before = abs(private - (self._private_at_fork or 0)) < _LEAST_PILE
        if private >= 4 * _LEAST_PILE and not is_as_before and self._forks.is_open():
            given_back, cost = self._trim("trim-before-fork")
            self._forks.spend(cost)
            self._private_at_fork = private - given_back

    def _trim(self, action: str) -> tuple[int, float]:
        watch = Stopwatch()
        given_back = trim()
        if given_back is not None:
            self._ledger.add(action, watch.seconds(), given_back)
        return given_back or 0, watch.cost()
