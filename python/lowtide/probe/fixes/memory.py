"""How much this process holds, by the kernel's count, and the one way to make malloc hold less."""

from __future__ import annotations

import os

MiB = 1024 * 1024


class Footprint:
    """A reading, of about 30 microseconds."""

    def __init__(self) -> None:
        file = os.open("/proc/self/status", os.O_RDONLY | os.O_CLOEXEC)
        try:
            status = os.read(file, 16384)
        finally:
            os.close(file)

        def size_of(field: bytes) -> int:
            return 1024 * int(status.partition(field)[2].partition(b"kB")[0] or 0)

        self.private = size_of(b"RssAnon:") + size_of(b"VmSwap:")
        self.shared = size_of(b"RssShmem:")
        self.extent = size_of(b"VmData:")  # of its private mappings, resident or not


def trim() -> int | None:
    """Returns the bytes that the kernel got back, or None where the C library cannot trim."""
    import ctypes

    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if malloc_trim is None:
        return None
    before = Footprint().private
    malloc_trim(ctypes.c_size_t(0))
    return max(before - Footprint().private, 0)
