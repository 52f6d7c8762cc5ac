"""`phase`, with which a job labels its own parts for `lowtide run`."""

from collections.abc import Callable
from contextlib import ContextDecorator

from lowtide._runtime import find_probe, is_being_traced

_MAX_NAME_LENGTH = 64

# By the id of a `phase`. The object itself may be pickled or copied along with the job's function.
_end_callbacks: dict[int, list[Callable[[], None]]] = {}

# The phases that are open now, in any thread.
open_phases: list[str] = []


class phase(ContextDecorator):  # noqa: N801 - it is used like a function
    """Marks a part of the job, as a `with` block or a decorator.

    In a job that is not watched, and in code that `torch.compile` traces, it does nothing.

    Args:
        name: "epoch", "validation", "save", "load", or any other of 1 to 64 characters.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a phase's name must be a str, not {type(name).__name__}")
        if not 0 < len(name) <= _MAX_NAME_LENGTH:
            raise ValueError(f"a phase's name must have 1 to {_MAX_NAME_LENGTH} characters")
        self._name = name

    def _recreate_cm(self) -> "phase":
        """Each call of a decorated function, in whichever thread, is a phase of its own."""
        return phase(self._name)

    def __enter__(self) -> None:
        if is_being_traced():
            return
        open_phases.append(self._name)
        if probe := find_probe():
            _end_callbacks.setdefault(id(self), []).append(probe.begin_phase(self._name))

    def __exit__(self, *exception: object) -> None:
        if is_being_traced():
            return
        if self._name in open_phases:
            open_phases.remove(self._name)
        if callbacks := _end_callbacks.get(id(self)):
            end = callbacks.pop()
            if not callbacks:
                del _end_callbacks[id(self)]
            end()
