"""How long a process has put off saving, once the watcher has said that no time is left."""

from __future__ import annotations

import time

_LONGEST_WAIT = 1.0  # seconds, for a poll or the other ranks


class LastChance:
    def __init__(self, step: int) -> None:
        self.step = step  # that it came at
        self._since = time.monotonic()

    def has_waited(self, seconds: float = _LONGEST_WAIT) -> bool:
        return time.monotonic() > self._since + min(seconds, _LONGEST_WAIT)
