"""Parses the sizes in torch's out-of-memory error."""

from __future__ import annotations

import sys

from ..frames import exception_chain

_SIZE = r"(\d+(?:\.\d+)?) (bytes|[KMG]iB)"
_PATTERNS = {  # a second pattern is torch's wording before 2.1
    "requested": [f"out of memory. Tried to allocate {_SIZE}"],
    "capacity": [f"total capaci?ty of {_SIZE}", f"{_SIZE} total capacity"],
    "free": [f"{_SIZE} is free", f"{_SIZE} free"],
    "allowed": [f"{_SIZE} allowed"],
    "allocated": [f"{_SIZE} is allocated by PyTorch", f"{_SIZE} already allocated"],
    "unused": [f"{_SIZE} is reserved by PyTorch but unallocated"],
    "reserved": [f"{_SIZE} reserved in total"],
}
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def read_gpu_oom(error: BaseException | None = None) -> dict[str, int] | None:
    """Searches `error`, or else the uncaught exception, and its causes. Matches by text, not type,
    because launchers and frameworks copy the text into exceptions of their own."""
    for cause in exception_chain(getattr(sys, "last_value", None) if error is None else error):
        for text in cause.args:
            if type(text) is str and "out of memory. Tried to allocate" in text:
                return _parse_sizes(text)
    return None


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
