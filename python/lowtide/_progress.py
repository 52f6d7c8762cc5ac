"""The progress bar of long work."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from lowtide import _core

_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def ticking(label: str) -> Iterator[_core.Ticker]:
    """The ticker also gives Ctrl-C its chance while C++ is at work."""
    started = time.monotonic()
    bars: list[Any] = []

    def show(done: int, total: int) -> None:
        if not bars and time.monotonic() - started >= _QUIET_SECONDS and _on_a_terminal():
            from tqdm import tqdm

            units: dict[str, Any] = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            printable = repr(label)[1:-1]
            bars.append(tqdm(desc=printable, initial=done, total=total, leave=False, **units))
        for bar in bars:
            bar.total = total
            bar.update(done - bar.n)

    try:
        yield _core.Ticker(show)
    finally:
        for bar in bars:
            bar.close()


def _on_a_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # replaced by a logger, or closed
        return False
