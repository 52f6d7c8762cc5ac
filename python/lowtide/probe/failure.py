"""Tells the watcher of the exception that ends a process. `sys.excepthook` is left alone."""

from __future__ import annotations

import atexit
import os
import sys

from .gpu_oom import read_gpu_oom
from .imports import AfterImport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .tracker import Tracker

_EMFILE = 24


def install(tracker: Tracker) -> None:
    atexit.register(lambda: _tell(tracker, getattr(sys, "last_value", None)))
    AfterImport({"multiprocessing.process": lambda module: _hook(tracker, module)}).install()


def _hook(tracker: Tracker, module: Any) -> None:
    """multiprocessing catches a child's exception itself, and skips atexit."""
    original = getattr(getattr(module, "BaseProcess", None), "_bootstrap", None)
    if original is None:
        return

    def bootstrap(process: Any, /, *args: Any, **kwargs: Any) -> Any:
        own_run = process.run

        def run() -> None:
            del vars(process)["run"]  # the job may pickle its process
            try:
                own_run()
            except BaseException as error:
                if error.__traceback__ is not None:  # without this frame
                    error.__traceback__ = error.__traceback__.tb_next
                _tell(tracker, error)
                raise

        vars(process)["run"] = run
        return original(process, *args, **kwargs)

    module.BaseProcess._bootstrap = bootstrap


def _tell(tracker: Tracker, error: object) -> None:
    if isinstance(error, SystemExit) and error.code:  # as torch's `spawn` ends a rank that raised
        error = error.__context__
    if not isinstance(error, Exception) or not tracker.is_on:
        return
    try:
        _free_a_descriptor()
        from .obituary import describe, device_holders

        failure, figures = describe(error), read_gpu_oom(error)
        if figures:
            failure["holders"] = device_holders(error)
        tracker.tell(failure=failure, gpu_oom=figures)
    except Exception:
        pass  # the job is failing, and a second traceback would only hide its own


def _free_a_descriptor() -> None:
    """The message needs a socket. A process that is ending has read its last from stdin."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno == _EMFILE:
            os.close(0)
