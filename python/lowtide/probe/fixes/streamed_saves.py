"""Redirects `torch.save` and safetensors' `save_file` to the lowtide package, if the job has it."""

from __future__ import annotations

import sys
import time

from ..environment import has_lowtide_package
from ..frames import PROBE_PACKAGE, module_name
from ..linux import call_in_forked_child
from ..patching import ImportHook, wrap
from ..tracker import Tracker
from ..typedefs import Any, Function, ModulePatch
from .fix_log import FixLog

_MAX_FALLBACK_REASONS = 8


class StreamedSaves:
    def __init__(self, tracker: Tracker, log: FixLog) -> None:
        self._tracker = tracker
        self._log = log
        self._enabled = False
        self._fallback_counts: dict[str, int] = {}  # by reason

    def install(self) -> None:
        patches: dict[str, ModulePatch] = {
            "torch": self._check_for_package,
            "torch.serialization": lambda m: self._redirect(m, "save", "torch.save"),
            "safetensors.torch": lambda m: self._redirect(m, "save_file", "safetensors.save_file"),
        }
        # Behind the probe's other import hooks, so that the wrapper that begins the save phase is
        # applied later, and is the outer one.
        others = [i for i, finder in enumerate(sys.meta_path) if isinstance(finder, ImportHook)]
        sys.meta_path.insert(max(others, default=-1) + 1, ImportHook(self._tracker, patches))
        call_in_forked_child(self._fallback_counts.clear)

    def _check_for_package(self, _torch: object) -> None:
        self._enabled = has_lowtide_package()
        if not self._enabled:
            self._disable("this Python cannot import lowtide")

    def _disable(self, reason: str) -> None:
        self._enabled = False
        self._tracker.send_now(
            notice=f"{reason}, so --fix leaves torch.save and save_file as they are, neither "
            "bounded nor atomic; it still trims the heap and collects garbage"
        )

    def _redirect(self, module: Any, function: str, saver: str) -> None:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            save = self._import_save() if _is_checkpoint_save(self._tracker) else None
            if save is None:
                return original(*args, **kwargs)
            started = time.monotonic()
            fallback_reason = save(saver, original, args, kwargs)
            with self._tracker:
                self._log_save(fallback_reason, time.monotonic() - started)
            return None

        wrap(module, function, around)

    def _import_save(self) -> Function | None:
        if not self._enabled:
            return None
        try:
            save: Function = __import__("lowtide._io.save_patches", fromlist=["save"]).save
        except Exception as error:
            self._disable(f"lowtide fails to import ({error!r:.200})")
            return None
        return save

    def _log_save(self, fallback_reason: str | None, seconds: float) -> None:
        if fallback_reason is None:
            self._log.add("stream-save", seconds)
            self._log.set_detail("stream-save", "Written atomically, through a small buffer.")
            return
        counts = self._fallback_counts
        if fallback_reason not in counts and len(counts) >= _MAX_FALLBACK_REASONS:
            fallback_reason = "other reasons"
        counts[fallback_reason] = counts.get(fallback_reason, 0) + 1
        reasons = "; ".join(f"{reason} ({count})" for reason, count in counts.items())
        self._log.add("save-fallback", seconds)
        self._log.set_detail("save-fallback", f"Left to the original writer: {reasons}.")


def _is_checkpoint_save(tracker: Tracker) -> bool:
    """False when a dataset writes its cache (no save phase), or pickle writes a storage."""
    if not (tracker.enabled and tracker.is_in("save")):
        return False
    caller = sys._getframe(1).f_back
    while caller and module_name(caller).startswith(PROBE_PACKAGE):
        caller = caller.f_back
    return caller is None or module_name(caller) != "torch.storage"
