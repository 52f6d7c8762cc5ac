"""Redirects `torch.save` and safetensors' `save_file` to the lowtide package, if the job has it."""

from __future__ import annotations

import _thread
import time

from ..environment import has_lowtide_package
from ..hooks.save_load_hooks import is_pickling_a_storage
from ..import_hook import ImportHook
from ..patching import call_instead
from ..tracker import Tracker
from ..typedefs import Any, Function, ModulePatch
from .fix_log import FixLog
from .save_buffers import BufferWriter


class StreamedSaves:
    def __init__(self, tracker: Tracker, log: FixLog) -> None:
        self._tracker = tracker
        self._log = log
        self._enabled = False
        self._saving_threads: set[int] = set()  # their calls are for the original writer

    def install(self) -> None:
        patches: dict[str, ModulePatch] = {
            "torch": self._check_for_package,
            "torch.serialization": lambda m: self._redirect(m, "save", "torch.save"),
            "safetensors.torch": lambda m: self._redirect(m, "save_file", "safetensors.save_file"),
        }
        ImportHook(self._tracker, patches).install()

    def _check_for_package(self, _torch: object) -> None:
        self._enabled = has_lowtide_package()
        if not self._enabled:
            self._disable("this Python cannot import lowtide")

    def _disable(self, reason: str) -> None:
        self._enabled = False
        self._tracker.send_now(
            notice=f"{reason}, so --fix leaves torch.save and save_file as they are, neither "
            "bounded nor atomic; its other remedies still apply"
        )

    def _redirect(self, module: Any, name: str, saver: str) -> None:
        function = getattr(module, name)

        def save_instead(*args: Any, **kwargs: Any) -> bool:
            tracker, thread = self._tracker, _thread.get_ident()
            # A dataset that writes its cache is in no save phase.
            if not (tracker.enabled and tracker.is_in("save")) or is_pickling_a_storage():
                return False
            if thread in self._saving_threads or (save := self._import_save()) is None:
                return False
            started = time.monotonic()
            try:
                self._saving_threads.add(thread)
                fallback_reason = save(saver, function, args, kwargs)
            finally:
                self._saving_threads.discard(thread)
            if type(args[1]) is BufferWriter and args[1].is_large():  # it has a row of its own
                return True
            with tracker:
                self._log_save(fallback_reason, time.monotonic() - started)
            return True

        call_instead(function, save_instead)

    def _import_save(self) -> Function | None:
        if not self._enabled:
            return None
        try:
            save: Function = __import__("lowtide._io.save_patches", fromlist=["save"]).save
        except Exception as error:
            self._disable(f"lowtide fails to import ({type(error).__name__})")
            return None
        return save

    def _log_save(self, fallback_reason: str | None, seconds: float) -> None:
        if fallback_reason is None:
            self._log.add("stream-save", seconds)
            self._log.set_detail("stream-save", "Written atomically, through a small buffer.")
            return
        self._log.add_refusal(
            "save-fallback", "Left to the original writer", fallback_reason, seconds
        )
