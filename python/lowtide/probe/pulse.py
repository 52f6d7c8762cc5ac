"""When a process next tells the watcher of itself: after a while, or as soon as it has grown."""

from __future__ import annotations

import os
import time

from .errors import reraise_if_foreign

_SHORTEST_INTERVAL = 0.1  # seconds; a job may be over, or dead, within its first few
_BETWEEN_GLANCES = 0.005
_MiB = 1024 * 1024


class Pulse:
    def __init__(self, *, in_worker: bool) -> None:
        self._in_worker = in_worker
        self._rise = (4 if in_worker else 16) * _MiB // os.sysconf("SC_PAGE_SIZE")
        self._first: float | None = None
        self._next_beat = 0.0
        self._next_glance = 0.0
        self._pages = _anonymous_pages()

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_beat or self.has_grown()

    def has_grown(self) -> bool:
        now = time.monotonic()
        if now < self._next_glance:
            return False
        self._next_glance = now + _BETWEEN_GLANCES
        return _anonymous_pages() >= self._pages + self._rise

    def beat(self) -> None:
        now = time.monotonic()
        self._first = self._first or now
        interval = min(max((now - self._first) / 20, _SHORTEST_INTERVAL), 1)
        self._next_beat = now + (5 if self._in_worker else interval)
        self._pages = _anonymous_pages()

    def hurry(self) -> None:
        self._first = None
        self._next_beat = 0


def _anonymous_pages() -> int:
    try:
        file = os.open("/proc/self/statm", os.O_RDONLY | os.O_CLOEXEC)
        try:
            _, resident, backed, *_ = os.read(file, 128).split()
        finally:
            os.close(file)
    except OSError as error:  # no /proc, or no descriptor left
        reraise_if_foreign(error)
        return 0
    return int(resident) - int(backed)
