"""Rations what the probe does, so that its cost is bounded whatever the job's pace."""

from __future__ import annotations

import time


class Allowance:
    """A token bucket: `rate` a second, of which `burst` can be saved up."""

    def __init__(self, rate: float, burst: float, longest_debt: float = float("inf")) -> None:
        self._rate = rate
        self._burst = burst
        self._longest_debt = longest_debt
        self._paid_until = float("-inf")

    def is_open(self) -> bool:
        return time.monotonic() >= self._paid_until

    def spend(self, cost: float) -> None:
        now = time.monotonic()
        owed = max(self._paid_until, now - self._burst / self._rate) + cost / self._rate
        self._paid_until = min(owed, now + self._longest_debt)
