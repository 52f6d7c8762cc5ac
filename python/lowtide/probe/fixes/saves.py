"""Hands `torch.save` and safetensors' `save_file` to the job's own lowtide package.

That may be another release, so all that is asked of it is one function: see `lowtide._stand_ins`.
"""

from __future__ import annotations

import os
import sys
import time

from .. import package
from ..imports import AfterImport
from ..wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..tracker import Tracker
    from ..wrapping import Function
    from .ledger import Ledger

_STAND_INS = "lowtide._stand_ins"
_MOST_REASONS = 8


class Saves:
    def __init__(self, tracker: Tracker, ledger: Ledger) -> None:
        self._tracker = tracker
        self._ledger = ledger
        self._has_stand_ins = False
        self._reasons: dict[str, int] = {}

    def install(self) -> None:
        finder = AfterImport(
            {
                "torch": self._look_for_stand_ins,
                "torch.serialization": self._hook("save", "torch.save"),
                "safetensors.torch": self._hook("save_file", "safetensors.save_file"),
            }
        )
        # Behind the probe's other finders, so that the wrapper that marks a save is around ours.
        others = [at for at, other in enumerate(sys.meta_path) if isinstance(other, AfterImport)]
        sys.meta_path.insert(max(others, default=-1) + 1, finder)
        os.register_at_fork(after_in_child=self._reasons.clear)

    def _look_for_stand_ins(self, _torch: object) -> None:
        with self._tracker:
            if not package.is_importable():
                self._disable("this Python cannot import lowtide")
            elif not package.has_module(_STAND_INS):
                self._disable("this Python's lowtide is too old")
            else:
                self._has_stand_ins = True

    def _disable(self, why: str) -> None:
        self._has_stand_ins = False
        self._tracker.tell(
            notice=f"{why}, so --fix leaves torch.save and save_file as they are, neither bounded "
            "nor atomic; it still trims the heap and collects garbage"
        )

    def _hook(self, name: str, saver: str) -> Callable[[Any], None]:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            stand_in = self._stand_in() if _is_the_jobs_save(self._tracker) else None
            if stand_in is None:
                return original(*args, **kwargs)
            started = time.monotonic()
            reason = stand_in(saver, original, args, kwargs)
            with self._tracker:
                self._note(reason, time.monotonic() - started)
            return None

        def hook(module: Any) -> None:
            with self._tracker:
                wrap(module, name, around)

        return hook

    def _stand_in(self) -> Function | None:
        if not self._has_stand_ins:
            return None
        try:
            stand_in: Function = __import__(_STAND_INS, fromlist=["save"]).save
        except Exception as error:
            self._disable(f"lowtide fails to import ({error!r:.200})")
            return None
        return stand_in

    def _note(self, reason: str | None, seconds: float) -> None:
        if reason is None:
            self._ledger.add("stream-save", seconds)
            self._ledger.describe("stream-save", "Written atomically, through a small buffer.")
            return
        if reason not in self._reasons and len(self._reasons) >= _MOST_REASONS:
            reason = "other reasons"
        self._reasons[reason] = self._reasons.get(reason, 0) + 1
        listed = "; ".join(f"{why} ({count})" for why, count in self._reasons.items())
        self._ledger.add("save-fallback", seconds)
        self._ledger.describe("save-fallback", f"Left to the original writer: {listed}.")


def _is_the_jobs_save(tracker: Tracker) -> bool:
    """Not a dataset's cache, which is no phase, nor pickle's way of writing a storage."""
    if not (tracker.is_on and tracker.is_in("save")):
        return False
    caller = sys._getframe(1).f_back
    while caller and str(caller.f_globals.get("__name__")).startswith(__name__.partition(".")[0]):
        caller = caller.f_back
    return caller is None or caller.f_globals.get("__name__") != "torch.storage"
