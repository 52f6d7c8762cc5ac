"""Parses the sizes in torch's out-of-memory error."""

from __future__ import annotations

import sys

from ..frames import exception_chain

_SIZE = r"(\d+(?:\.\d+)?) (bytes|[KMG]iB)"
_SIGNS = (
    "out of memory. Tried to allocate",
    "out of memory. Allocation was preemptively rejected",  # under throw_on_cudamalloc_oom
    "would exceed allowed memory. (out of memory)",  # under backend:cudaMallocAsync
)
_SIGNS_WITHOUT_SIZES = ("CUDA out of memory", "error: out of memory", "_STATUS_ALLOC_FAILED")
_PATTERNS = {  # today's wording first; the others are older versions', or of the other signs
    "requested": [f"out of memory. Tried to allocate {_SIZE}", f"Requested(?: size)? *: {_SIZE}"],
    "capacity": [
        f"total capaci?ty of {_SIZE}",
        f"{_SIZE} total capacity",
        f"Device limit *: {_SIZE}",
    ],
    "free": [f"{_SIZE} is free", f"{_SIZE} free", f"according to CUDA.: {_SIZE}"],
    "allowed": [f"{_SIZE} allowed"],
    "allocated": [
        f"{_SIZE} is allocated by PyTorch",
        f"{_SIZE} already allocated",
        f"Currently allocated *: {_SIZE}",
    ],
    "unused": [f"{_SIZE} is reserved by PyTorch but unallocated"],
    "reserved": [f"{_SIZE} reserved in total"],
}
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def read_gpu_oom(error: BaseException | None = None) -> dict[str, int] | None:
    """Searches `error`, or else the uncaught exception, and its causes. Matches by text, not type,
    because launchers and frameworks copy the text into exceptions of their own."""
    for cause in exception_chain(getattr(sys, "last_value", None) if error is None else error):
        for text in cause.args:
            if type(text) is str and any(sign in text for sign in _SIGNS):
                return _parse_sizes(text)
    return None


def is_gpu_oom(error: BaseException) -> bool:
    """Also when the driver or a library has failed to allocate, and not torch."""
    for cause in exception_chain(error):
        texts = (text for text in cause.args if type(text) is str)
        if type(cause).__name__ == "OutOfMemoryError" and type(cause).__module__.startswith(
            "torch"
        ):
            return True
        if any(sign in text for text in texts for sign in (*_SIGNS, *_SIGNS_WITHOUT_SIZES)):
            return True
    return False


def _parse_sizes(text: str) -> dict[str, int]:
    import re

    sizes = {}
    for name, patterns in _PATTERNS.items():
        if match := next(filter(None, (re.search(pattern, text) for pattern in patterns)), None):
            sizes[name] = round(float(match[1]) * _UNITS[match[2]])
    reserved = sizes.pop("reserved", None)
    if reserved is not None and "allocated" in sizes:
        sizes["unused"] = max(reserved - sizes["allocated"], 0)
    return sizes
