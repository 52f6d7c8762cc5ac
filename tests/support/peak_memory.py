"""The kernel's count of a process's peak memory."""

import ctypes
from pathlib import Path

MiB = 2**20


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def resident():
    ctypes.CDLL(None).malloc_trim(0)  # or reuse of freed heap would hide new allocations
    return status("VmRSS")


def extra_memory(work):
    """The MiB that the work added at its peak, and its result."""
    before = resident()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    result = work()
    return round(status("VmHWM") - before, 1), result
