"""Sets the objects that exist aside, so that a collection walks only those made since.

A whole collection walks all that the imports made, which takes 150 ms with torch alone, and copies
each page that it shares with forked workers.
"""

from __future__ import annotations

import atexit
import gc
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

_SEE_ALL_OBJECTS = ("collect", "freeze", "get_freeze_count", "get_objects", "get_referrers")
_CENSUS = __name__.partition(".")[0] + ".census"  # which does with the newest objects
_FROZEN_BY_PYTHON = 2000  # at most: 3.12 keeps its immortal objects there
_LONGEST = 60.0  # seconds; then Python's own collections get their turn at the old objects

_frozen_at: float | None = None
_is_ending = False


class _FrozenGc(ModuleType):
    """The class of `gc` meanwhile. Whoever reaches for a function that could tell thaws it all."""

    def __getattribute__(self, name: str) -> Any:
        if name in _SEE_ALL_OBJECTS:
            caller = sys._getframe().f_back
            if not (caller and str(caller.f_globals.get("__name__")).startswith(_CENSUS)):
                thaw()
        return ModuleType.__getattribute__(self, name)


def is_frozen() -> bool:
    return _frozen_at is not None


def is_possible() -> bool:
    """Not where the job could tell, or has frozen objects of its own."""
    if is_frozen():
        return True
    if _is_ending or type(gc) is not ModuleType or _is_bound_elsewhere():
        return False
    return gc.get_freeze_count() <= _FROZEN_BY_PYTHON


def freeze() -> None:
    global _frozen_at
    if not is_frozen() and is_possible():
        freeze_all = gc.freeze
        _frozen_at = time.monotonic()
        gc.__class__ = _FrozenGc
        freeze_all()


def thaw() -> None:
    global _frozen_at
    if is_frozen():
        gc.unfreeze()
        gc.__class__ = ModuleType
        _frozen_at = None


def thaw_if_due() -> None:
    if _frozen_at is not None and time.monotonic() >= _frozen_at + _LONGEST:
        thaw()


def collect(generation: int) -> None:
    """Of the objects that are not frozen."""
    vars(gc)["collect"](generation)


def _is_bound_elsewhere() -> bool:
    """After `from gc import collect`, a call would go unseen, and free less than it should."""
    unbound = sys.getrefcount(vars(gc)["is_finalized"])
    return any(sys.getrefcount(vars(gc)[name]) != unbound for name in _SEE_ALL_OBJECTS)


@atexit.register
def _thaw_for_good() -> None:
    """For the finalizers that Python runs as it ends."""
    global _is_ending
    _is_ending = True
    thaw()
