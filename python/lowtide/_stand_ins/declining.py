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

    def __enter__(self) -> "Attempt":
        self._handlers = _signal_handlers()  # now, since one may replace itself before it raises
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        codes = {frame.f_code for frame, _ in traceback.walk_tb(trace)}
        if not isinstance(error, Exception) or codes & self._handlers:
            return False
        if isinstance(error, DeclinedError):
            self.failure = str(error)
        elif isinstance(error, OSError) and error.errno:
            self.failure = os.strerror(error.errno).lower()
        else:
            self.failure = f"lowtide's writer met {type(error).__name__}"
        return True


def _signal_handlers() -> set[object]:
    """Their code, whether they are functions, partials or objects."""
    given = filter(callable, map(signal.getsignal, signal.valid_signals()))
    handlers = [getattr(handler, "func", handler) for handler in given]
    handlers += [type(handler).__call__ for handler in handlers]
    return {getattr(handler, "__code__", None) for handler in handlers}
