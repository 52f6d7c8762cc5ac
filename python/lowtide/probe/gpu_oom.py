"""Reads the figures out of the out-of-memory error that ended the process."""

from __future__ import annotations

import sys

_SIZE = r"(\d+(?:\.\d+)?) (bytes|[KMG]iB)"
_FIGURES = {  # where there are two, the second is torch's wording before 2.1
    "requested": [f"out of memory. Tried to allocate {_SIZE}"],
    "capacity": [f"total capaci?ty of {_SIZE}", f"{_SIZE} total capacity"],
    "free": [f"{_SIZE} is free", f"{_SIZE} free"],
    "allowed": [f"{_SIZE} allowed"],
    "allocated": [f"{_SIZE} is allocated by PyTorch", f"{_SIZE} already allocated"],
    "unused": [f"{_SIZE} is reserved by PyTorch but unallocated"],
    "reserved": [f"{_SIZE} reserved in total"],
}
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_LONGEST_CHAIN = 8


def chain_of(error: object) -> list[BaseException]:
    """The exception, and then those that led to it."""
    chain: list[BaseException] = []
    while isinstance(error, BaseException) and len(chain) < _LONGEST_CHAIN:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def read_gpu_oom(error: BaseException | None = None) -> dict[str, int] | None:
    """By its text, since launchers and frameworks pass that on in exceptions of their own."""
    for link in chain_of(getattr(sys, "last_value", None) if error is None else error):
        for text in link.args:
            if type(text) is str and "out of memory. Tried to allocate" in text:
                return _figures_in(text)
    return None


def _figures_in(text: str) -> dict[str, int]:
    import re

    figures = {}
    for name, patterns in _FIGURES.items():
        if match := next(filter(None, (re.search(one, text) for one in patterns)), None):
            figures[name] = round(float(match[1]) * _UNITS[match[2]])
    reserved = figures.pop("reserved", None)
    if reserved is not None and "allocated" in figures:
        figures["unused"] = max(reserved - figures["allocated"], 0)
    return figures
