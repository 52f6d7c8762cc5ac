"""Uses `gc.freeze`, invisibly to the job, so that a collection visits only recent objects.

A full collection visits every object that the imports created. That takes 150 ms with torch alone,
and copies each page that is shared with forked workers.
"""

from __future__ import annotations

import atexit
import gc
import sys
import time

from ..frames import PROBE_PACKAGE, module_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any
else:
    ModuleType = type(sys)

_AFFECTED_BY_FREEZE = ("collect", "freeze", "get_freeze_count", "get_objects", "get_referrers")
_CENSUS_PACKAGE = PROBE_PACKAGE + ".census"  # needs only recent objects, so it does not unfreeze
_MAX_FROZEN_BY_PYTHON = 2000  # Python 3.12 counts its immortal objects as frozen
_MAX_FROZEN_SECONDS = 60.0  # then Python's own collections may visit the old objects again

_frozen_at: float | None = None
_is_exiting = False


class _FrozenGc(ModuleType):
    """The class of the `gc` module during a freeze. Looking up an affected function unfreezes."""

    def __getattribute__(self, name: str) -> Any:
        if name in _AFFECTED_BY_FREEZE:
            caller = sys._getframe().f_back
            if not (caller and module_name(caller).startswith(_CENSUS_PACKAGE)):
                unfreeze()
        return ModuleType.__getattribute__(self, name)


def is_frozen() -> bool:
    return _frozen_at is not None


def can_freeze() -> bool:
    """False if the job could notice a freeze, or has frozen objects itself."""
    if is_frozen():
        return True
    if _is_exiting or type(gc) is not ModuleType or _is_imported_by_name():
        return False
    return gc.get_freeze_count() <= _MAX_FROZEN_BY_PYTHON


def freeze() -> None:
    global _frozen_at
    if not is_frozen() and can_freeze():
        freeze_all = gc.freeze  # looked up before `_FrozenGc` can intercept it
        _frozen_at = time.monotonic()
        gc.__class__ = _FrozenGc
        freeze_all()


def unfreeze() -> None:
    global _frozen_at
    if is_frozen():
        gc.unfreeze()
        gc.__class__ = ModuleType
        _frozen_at = None


def unfreeze_if_expired() -> None:
    if _frozen_at is not None and time.monotonic() >= _frozen_at + _MAX_FROZEN_SECONDS:
        unfreeze()


def collect_unfrozen(generation: int) -> None:
    vars(gc)["collect"](generation)


def _is_imported_by_name() -> bool:
    """After `from gc import collect`, a call would bypass `_FrozenGc` and free too little."""
    usual_count = sys.getrefcount(vars(gc)["is_finalized"])
    return any(sys.getrefcount(vars(gc)[name]) != usual_count for name in _AFFECTED_BY_FREEZE)


@atexit.register
def _unfreeze_at_exit() -> None:
    """Lets the interpreter's last collection run the finalizers of old objects."""
    global _is_exiting
    _is_exiting = True
    unfreeze()
