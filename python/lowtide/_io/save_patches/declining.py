"""How a patch declines a save: it falls back to the original writer, and reports the reason."""

import os
import signal
import time
import traceback
from types import TracebackType

import torch

_SMALL_SAVE_BYTES = 16 * 2**20  # no larger than the writer's own buffers and code
_SMALL_SAVE_BURST = 20
_SECONDS_PER_SMALL_SAVE = 5

_bucket_empty_at = float("-inf")  # the state of a token bucket


class DeclinedError(Exception):
    pass


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise DeclinedError(reason)


def decline_under_mode() -> None:
    """A dispatch mode would intercept the writer's own tensors, and might make them fake."""
    decline_if(torch._C._len_torch_dispatch_stack(), "a dispatch mode is active")


def rate_limit(size: int) -> None:
    """Declines frequent small saves: syncing one takes many times longer than writing it."""
    global _bucket_empty_at
    if size < _SMALL_SAVE_BYTES:
        now = time.monotonic()
        earliest = now - _SMALL_SAVE_BURST * _SECONDS_PER_SMALL_SAVE
        empty_at = max(_bucket_empty_at, earliest) + _SECONDS_PER_SMALL_SAVE
        decline_if(empty_at > now, "small saves come too often to sync each")
        _bucket_empty_at = empty_at


class Attempt:
    """Catches an exception in its block and describes it in `failure`, so that the caller can fall
    back. Exceptions from the job's signal handlers pass through."""

    failure: str | None = None

    def __enter__(self) -> "Attempt":
        self._handlers = _signal_handlers()  # read first: a handler may replace itself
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
    """The code objects of the installed handlers, be they functions, partials or callables."""
    installed = filter(callable, map(signal.getsignal, signal.valid_signals()))
    handlers = [getattr(handler, "func", handler) for handler in installed]
    handlers += [type(handler).__call__ for handler in handlers]
    return {getattr(handler, "__code__", None) for handler in handlers}
