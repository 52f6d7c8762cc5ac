"""The progress bar of a long save or load."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from lowtide import _core

_DELAY_SECONDS = 1.0


class Bar:
    """Listens to C++'s progress, and appears on a terminal once the work has taken a second."""

    def __init__(self, label: str) -> None:
        self._label = repr(label)[1:-1]  # escapes control characters in a file name
        self._started: float | None = None
        self._bar: Any = None

    def __call__(self, done: int, total: int) -> None:
        self._started = self._started or time.monotonic()
        if self._bar is not None:
            self._bar.total = total
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._started >= _DELAY_SECONDS and _on_a_terminal():
            from tqdm import tqdm

            options: dict[str, Any] = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            if 0 in os.get_terminal_size(sys.stderr.fileno()):  # tqdm would show nothing
                options |= {"ncols": 80, "nrows": 24}
            self._bar = tqdm(desc=self._label, initial=done, total=total, leave=False, **options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[_core.ProgressMeter]:
    """Each progress update also checks for signals, so Ctrl-C can interrupt C++."""
    with contextlib.closing(Bar(label)) as bar:
        yield _core.ProgressMeter(bar)


def silent_progress() -> _core.ProgressMeter:
    return _core.ProgressMeter(lambda _done, _total: None)


def _on_a_terminal() -> bool:
    try:
        return os.isatty(sys.stderr.fileno())
    except (AttributeError, OSError, ValueError):  # stderr is a logger, or closed
        return False
