"""Reports the exception that ends a process, without replacing `sys.excepthook`."""

from __future__ import annotations

import atexit
import sys

from ..gpu.oom import read_gpu_oom
from ..linux import ensure_free_descriptor
from ..patching import ImportHook
from ..tracker import Tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(tracker: Tracker) -> None:
    atexit.register(lambda: _report(tracker, getattr(sys, "last_value", None)))
    ImportHook(tracker, {"multiprocessing.process": lambda m: _hook_children(tracker, m)}).install()


def _hook_children(tracker: Tracker, module: Any) -> None:
    """multiprocessing catches a child's exception itself, and skips atexit."""
    original_bootstrap = getattr(getattr(module, "BaseProcess", None), "_bootstrap", None)
    if original_bootstrap is None:
        return

    def bootstrap(process: Any, /, *args: Any, **kwargs: Any) -> Any:
        original_run = process.run

        def run() -> None:
            del vars(process)["run"]  # the job may pickle its Process object
            try:
                original_run()
            except BaseException as error:
                if error.__traceback__ is not None:  # hide this frame from the job's traceback
                    error.__traceback__ = error.__traceback__.tb_next
                _report(tracker, error)
                raise

        vars(process)["run"] = run
        return original_bootstrap(process, *args, **kwargs)

    module.BaseProcess._bootstrap = bootstrap


def _report(tracker: Tracker, error: object) -> None:
    if isinstance(error, SystemExit) and error.code:  # torch's `spawn` exits while handling it
        error = error.__context__
    if not isinstance(error, Exception) or not tracker.enabled:
        return
    try:
        ensure_free_descriptor()  # for the import and the socket
        from .exception_info import describe_exception, gpu_holders

        failure, gpu_oom = describe_exception(error), read_gpu_oom(error)
        if gpu_oom:
            failure["holders"] = gpu_holders(error)
        tracker.send_now(failure=failure, gpu_oom=gpu_oom)
    except Exception:
        pass  # a second traceback would only obscure the job's own
