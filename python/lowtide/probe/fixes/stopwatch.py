"""Times a remedy by two clocks."""

from __future__ import annotations

import time


class Stopwatch:
    """The report gives the time that passed. Rations go by the processor's, which a busy machine
    does not stretch."""

    def __init__(self) -> None:
        self._wall, self._processor = time.monotonic(), time.thread_time()

    def seconds(self) -> float:
        return time.monotonic() - self._wall

    def cost(self) -> float:
        return time.thread_time() - self._processor
