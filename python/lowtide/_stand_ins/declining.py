"""How a stand-in gives up, for a reason that the report can show."""

import os
import signal
import time
import traceback
from types import TracebackType

import torch

_SMALL = 16 * 2**20  # no more than the writer's own buffers and code
_SMALL_SAVES_AT_ONCE = 20
_SECONDS_PER_SMALL_SAVE = 5

_small_saves_paid_until = float("-inf")


class DeclinedError(Exception):
    pass


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise DeclinedError(reason)


def decline_under_modes() -> None:
    """A mode would see the writer's own tensors, and might fake them."""
    decline_if(torch._C._len_torch_dispatch_stack(), "a dispatch mode is active")


def decline_if_small_and_frequent(size: int) -> None:
    """Waiting for the disk takes many times as long as writing a small file to the page cache."""
    global _small_saves_paid_until
    if size < _SMALL:
        now = time.monotonic()
        earliest = now - _SMALL_SAVES_AT_ONCE * _SECONDS_PER_SMALL_SAVE
        paid_until = max(_small_saves_paid_until, earliest) + _SECONDS_PER_SMALL_SAVE
        decline_if(paid_until > now, "small saves come too often to sync each")
        _small_saves_paid_until = paid_until


class Attempt:
    """Turns whatever fails in its block into `failure`, so that the original can take over."""

    failure: str | None = None
    errno: int | None = None

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception) or _passes_through_a_signal_handler(trace):
            return False
        if isinstance(error, DeclinedError):
            self.failure = str(error)
        elif isinstance(error, OSError) and error.errno:
            self.failure, self.errno = os.strerror(error.errno).lower(), error.errno
        else:
            self.failure = f"lowtide's writer met {type(error).__name__}"
        return True


def _passes_through_a_signal_handler(trace: TracebackType | None) -> bool:
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(trace))
