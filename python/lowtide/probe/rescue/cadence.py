"""How often something happens."""

from __future__ import annotations

import time


class Cadence:
    def __init__(self) -> None:
        self.count = 0
        self.gap = 0.0  # the shorter of the last two, so that a validation does not count
        self.first: float | None = None
        self._last: float | None = None
        self._last_gap: float | None = None

    def beat(self, since: float | None = None) -> None:
        """The first gap counts from `since`, if that is given."""
        now = time.monotonic()
        self.count += 1
        self.first = self.first or now
        before, self._last = self._last or since, now
        if before is not None:
            gap = now - before
            self.gap, self._last_gap = min(gap, self._last_gap or gap), gap
