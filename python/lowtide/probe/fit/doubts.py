"""Lists the lines at which the job's memory depends on values that were never computed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType

from ..frames import is_library_file, line_of, module_name
from ..stack import frames_of

_MAX_OF_A_KIND = 8
_PRINTING = ("__format__", "__repr__", "__str__")


class Doubts:
    def __init__(self, report: Callable[[], None]) -> None:
        self._report = report
        self._bounded: dict[str, dict[str, object]] = {}  # by the innermost line
        self._guessed: dict[str, dict[str, object]] = {}

    def all(self) -> list[dict[str, object]]:
        return [*self._guessed.values(), *self._bounded.values()]

    def add(self, operation: str, *, is_bounded: bool) -> None:
        """`is_bounded` means that the job goes on with the most that the values could need."""
        stack = frames_of(sys._getframe())
        known = self._bounded if is_bounded else self._guessed
        if not stack or is_printing(stack) or len(known) == _MAX_OF_A_KIND:
            return
        outside_torch = [frame for frame in stack if not is_in_torch(frame)] or stack
        own = [frame for frame in stack if not is_library_file(frame.f_code.co_filename)]
        innermost = line_of(outside_torch[-1])
        if innermost not in known:
            line = line_of(own[-1]) if own else innermost
            known[innermost] = {
                "operation": operation,
                "bounded": is_bounded,
                "line": line,
                "within": innermost if innermost != line else None,
            }
            self._report()


def is_in_torch(frame: FrameType) -> bool:
    return module_name(frame).partition(".")[0] == "torch"


def is_printing(stack: list[FrameType]) -> bool:
    return any(frame.f_code.co_name in _PRINTING and is_in_torch(frame) for frame in stack)
