"""Routes the checkpoint folders of `Trainer` and accelerate through the lowtide package, if the job
has it, so that each appears and vanishes in one step."""

from __future__ import annotations

import os
import sys

from ..environment import has_lowtide_package
from ..import_hook import ImportHook
from ..launches import count_launches
from ..tracker import Tracker
from ..typedefs import Any, Function, ModulePatch
from .fix_log import FixLog

_PACKAGE_SIDE = "lowtide.integrations._whole_folders"


class WholeFolders:
    def __init__(self, tracker: Tracker, log: FixLog) -> None:
        self._tracker = tracker
        self._log = log
        self._is_unavailable = False

    def install(self) -> None:
        patches: dict[str, ModulePatch] = {
            "torch": count_launches,
            "transformers.trainer_utils": lambda m: _wrap(
                m, "get_last_checkpoint", self._find_last
            ),
            "transformers.trainer": self._patch_trainer,
            "accelerate.accelerator": self._patch_accelerate,
        }
        ImportHook(self._tracker, patches).install()

    def _patch_trainer(self, module: Any) -> None:
        _wrap(module.Trainer, "_save_checkpoint", self._saver("save_trainer"))
        _wrap(module.Trainer, "_load_from_checkpoint", self._resume)

    def _patch_accelerate(self, module: Any) -> None:
        """A `Trainer` has imported accelerate too."""
        _wrap(module.Accelerator, "save_state", self._saver("save_accelerate"))
        _wrap(module.Accelerator, "load_state", self._resume)
        _wrap(sys.modules["shutil"], "rmtree", self._remove)

    def _saver(self, name: str) -> Function:
        def save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if (package := self._import_package()) is None:
                return original(*args, **kwargs)
            return getattr(package, name)(self._log_save, original, *args, **kwargs)

        return save

    def _find_last(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        if found is None or (package := self._import_package()) is None:
            return found
        return package.last_checkpoint(os.path.dirname(found))

    def _resume(self, original: Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (package := self._import_package()) is not None:
            package.before_resume(next(iter((*args, *kwargs.values())), None))
        return original(owner, *args, **kwargs)

    def _remove(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Both frameworks, and the scripts around them, rotate checkpoints with `rmtree`."""
        path = args[0] if args and kwargs.get("dir_fd") is None else None
        if type(path) is str or type(path).__module__.startswith("pathlib"):
            name = os.path.basename(str(path))
            if name.startswith(("checkpoint-", "checkpoint_")) and name[11:].isdecimal():
                package = self._import_package()
                if package is not None and package.remove_at_once(str(path)):
                    return None
        return original(*args, **kwargs)

    def _import_package(self) -> Any:
        if self._is_unavailable or not self._tracker.enabled:
            return None
        try:
            if has_lowtide_package():
                return __import__(_PACKAGE_SIDE, fromlist=["save_trainer"])
        except Exception:
            pass  # an older or broken install, which the report will show
        self._is_unavailable = True
        self._log_save("this Python cannot import lowtide", 0)
        return None

    def _log_save(self, fallback_reason: str | None, seconds: float) -> None:
        action = "whole-folder" if fallback_reason is None else "folder-fallback"
        with self._tracker:
            self._log.add(action, seconds)
            self._log.set_detail(
                action,
                "Each checkpoint folder appeared whole, in one step."
                if fallback_reason is None
                else f"Written in place, so a kill can tear it: {fallback_reason}.",
            )


def _wrap(owner: Any, name: str, replacement: Function) -> None:
    """`patching` cannot change a call's arguments. `replacement` gets the original first."""
    import functools

    if (original := vars(owner).get(name)) is not None:
        wrapper = functools.wraps(original)(lambda *a, **k: replacement(original, *a, **k))
        setattr(owner, name, wrapper)
