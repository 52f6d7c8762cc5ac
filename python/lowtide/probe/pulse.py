"""When a process next tells the watcher of itself: after a while, or as soon as it has grown."""

from __future__ import annotations

import os
import time

from .errors import reraise_if_foreign

_SHORTEST_INTERVAL = 0.1  # seconds; a job may be over, or dead, within its first few
_BETWEEN_GLANCES = 0.01
_MiB = 1024 * 1024


class Pulse:
    def __init__(self, *, in_worker: bool) -> None:
        self._in_worker = in_worker
        self._rise = (4 if in_worker else 16) * _MiB // os.sysconf("SC_PAGE_SIZE")
        self._born = time.monotonic()
        self._next_beat = 0.0
        self._next_glance = 0.0
        self._pages = 0

    def beats(self) -> bool:
        """True at once, and then when it is time again."""
        now = time.monotonic()
        if now < self._next_glance:
            return False
        self._next_glance = now + _BETWEEN_GLANCES
        pages = _anonymous_pages()
        if now < self._next_beat and pages < self._pages + self._rise:
            return False
        interval = min(max((now - self._born) / 20, _SHORTEST_INTERVAL), 1)
        self._next_beat = now + (5 if self._in_worker else interval)
        self._pages = pages
        return True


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
