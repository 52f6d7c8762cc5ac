"""When and how a patch declines a save: it falls back to the original writer, and says why."""

import contextlib
import functools
import inspect
import os
import signal
import stat
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

import torch

from lowtide import _core
from lowtide._io.save_patches import old_files

_SMALL_SAVE_BYTES = 16 * 2**20  # no larger than the writer's own buffers and code
_SMALL_SAVE_BURST = 20
_SECONDS_PER_SMALL_SAVE = 5
_MAX_BYTES_IN_MEMORY_TWICE = 256 * 2**20

_bucket_empty_at = float("-inf")  # the state of a token bucket

_signature_of = functools.cache(inspect.signature)


class DeclinedError(Exception):
    pass


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise DeclinedError(reason)


def given_arguments(
    function: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The call's arguments by name, without those that have their default values."""
    signature = _signature_of(function)
    return {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if value is not signature.parameters[name].default
    }


def check_no_dispatch_mode() -> None:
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


class CatchFailure:
    """Catches an exception in its block and describes it in `failure`, so that the caller can fall
    back. Exceptions from the job's signal handlers pass through."""

    failure: str | None = None

    def __enter__(self) -> "CatchFailure":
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


def replaceable_target(destination: object) -> Path:
    """The file that a write to `destination` would change. Declines if the job could tell an atomic
    rename over that file from a write into it."""
    path = os.fspath(destination) if isinstance(destination, os.PathLike) else destination
    if not isinstance(path, str):
        raise DeclinedError("a file object, not a path")
    folder, name = os.path.split(path)
    decline_if(not (name and os.path.isdir(folder or ".")), "no such folder")
    target = Path(os.path.realpath(path))
    decline_if(not old_files.is_writable(target.parent), "a folder that cannot be written")
    decline_if(not _core.can_replace_in(target.parent), "a file system that cannot rename")
    with contextlib.suppress(FileNotFoundError):
        _check_existing(target, os.stat(path))
    return target


def _check_existing(target: Path, old: os.stat_result) -> None:
    decline_if(not stat.S_ISREG(old.st_mode), "not a regular file")
    decline_if(old.st_nlink != 1, "a file with hard links")
    # An empty file, such as one from `tempfile`, may be open in the process that made it.
    decline_if(old.st_size == 0 or old_files.is_open(target), "a file that may be open")
    decline_if(not old_files.is_writable(target), "a file that cannot be written")
    decline_if(old_files.has_own_properties(target), "an owner or attributes to keep")
    is_too_large = old.st_size > _MAX_BYTES_IN_MEMORY_TWICE and _core.is_in_memory(target.parent)
    decline_if(is_too_large, "the old and the new file would both be in memory")
