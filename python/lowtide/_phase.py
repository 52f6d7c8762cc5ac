"""Explicit marks for `lowtide run`."""

import sys
from collections.abc import Callable
from contextlib import ContextDecorator

_LONGEST_NAME = 64

# The phases that are open now, in any thread.
open_phases: list[str] = []


class phase(ContextDecorator):  # noqa: N801 - it is used like a function
    """Marks a part of the job, as a `with` block or a decorator.

    The report knows "epoch", "validation", "save" and "load", and counts any other name too.
    Outside `lowtide run`, and in code that `torch.compile` traces, it does nothing.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a phase's name must be a str, not {type(name).__name__}")
        if not 0 < len(name) <= _LONGEST_NAME:
            raise ValueError(f"a phase's name must have 1 to {_LONGEST_NAME} characters")
        self._name = name
        self._endings: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        if _is_being_traced():
            return
        open_phases.append(self._name)
        # The probe comes from the program that runs us, which may be another release.
        if (probe := sys.modules.get("_lowtide_probe")) is not None:
            self._endings.append(probe.begin_phase(self._name))

    def __exit__(self, *exception: object) -> None:
        if _is_being_traced():
            return
        if self._name in open_phases:
            open_phases.remove(self._name)
        if self._endings:
            self._endings.pop()()


def _is_being_traced() -> bool:
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())
