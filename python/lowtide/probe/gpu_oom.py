"""Reads the figures out of the out-of-memory error that ended the process."""

from __future__ import annotations

import sys

_SIZE = r"([\d.]+) (bytes|[KMG]iB)"
_FIGURES = {
    "requested": f"out of memory. Tried to allocate {_SIZE}",
    "capacity": f"total capacity of {_SIZE}",
    "free": f"{_SIZE} is free",
    "allowed": f"{_SIZE} allowed",
    "allocated": f"{_SIZE} is allocated by PyTorch",
    "unused": f"{_SIZE} is reserved by PyTorch but unallocated",
}
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_LONGEST_CHAIN = 8


def read_gpu_oom() -> dict[str, int] | None:
    """By its text, since launchers and frameworks pass that on in exceptions of their own."""
    error = getattr(sys, "last_value", None)
    for _ in range(_LONGEST_CHAIN):
        if not isinstance(error, BaseException):
            break
        for text in error.args:
            if type(text) is str and "out of memory. Tried to allocate" in text:
                return _figures_in(text)
        error = error.__cause__ or error.__context__
    return None


def _figures_in(text: str) -> dict[str, int]:
    import re

    matches = {name: re.search(pattern, text) for name, pattern in _FIGURES.items()}
    return {name: round(float(m[1]) * _UNITS[m[2]]) for name, m in matches.items() if m}
