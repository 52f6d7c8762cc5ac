"""Notices a GPU OOM that the job catches only to exit, as Hydra does."""

from __future__ import annotations

import sys

from ..patching import hide_current_frame
from ..typedefs import Any, Callable


class CaughtOom:
    """From a failed allocation until the next step, `sys.exit` reports the error being handled."""

    def __init__(self, on_fatal_error: Callable[[BaseException], None]) -> None:
        self._on_fatal_error = on_fatal_error
        self._is_observing = False
        self._original: Any = None

    def on_step(self) -> None:
        if self._original is not None:
            if sys.exit == self._exit:
                sys.exit = self._original
            self._original = None
        torch = sys.modules["torch"]
        if not self._is_observing and torch.cuda.is_initialized():
            self._is_observing = True
            if torch._C._cuda_getAllocatorBackend() == "native":
                torch._C._cuda_attach_out_of_memory_observer(self._on_oom)

    def _on_oom(self, *_: object) -> None:
        if self._original is None:
            self._original, sys.exit = sys.exit, self._exit

    def _exit(self, status: Any = None, /) -> Any:
        if (error := sys.exc_info()[1]) is not None:
            self._on_fatal_error(error)
        try:
            raise SystemExit(status)
        except SystemExit as exit_request:
            hide_current_frame(exit_request)
            raise
