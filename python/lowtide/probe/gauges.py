"""Figures that can be read only from inside the process."""

from __future__ import annotations

import os
import sys
import time

from .allowance import Allowance
from .errors import reraise_if_foreign

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SHARE_OF_TIME = 0.002
_TIME_AT_ONCE = 0.05
_UNUSED_HEAP = 256 * 1024  # smaller than this, and another allocator has replaced glibc's
_LIBRARIES = (
    "torchvision",
    "numpy",
    "cv2",
    "ultralytics",
    "transformers",
    "diffusers",
    "accelerate",
    "lightning",
    "safetensors",
)


class Gauges:
    """malloc has to walk its free lists, which can take 200 ms, so readings are rationed."""

    def __init__(self) -> None:
        self._libc: Any = None
        self._figures: dict[str, int] = {}
        self._allowance = Allowance(_SHARE_OF_TIME, _TIME_AT_ONCE)

    def read(self) -> dict[str, int]:
        """The latest figures that could be afforded. What is unknown is left out."""
        if self._allowance.is_open():
            started = time.thread_time()  # which a busy machine does not stretch
            self._figures = {}
            for gauge in (self._read_heap, _read_devices):
                try:
                    self._figures.update(gauge())
                except Exception as error:  # no glibc, or a device in a bad state
                    reraise_if_foreign(error)
            self._allowance.spend(time.thread_time() - started)
        return self._figures

    def _read_heap(self) -> dict[str, int]:
        """Uses malloc_info: mallinfo overflows at 4 GiB, and mallinfo2 needs glibc 2.33."""
        import ctypes

        if self._libc is None:
            self._libc = ctypes.CDLL(None)
            self._libc.open_memstream.restype = ctypes.c_void_p
        libc, text, size = self._libc, ctypes.c_char_p(), ctypes.c_size_t()
        describe = libc.malloc_info
        stream = ctypes.c_void_p(libc.open_memstream(ctypes.byref(text), ctypes.byref(size)))
        if not stream:
            return {}
        describe(0, stream)
        libc.fclose(stream)
        totals = (text.value or b"").rpartition(b"</heap>")[2]
        libc.free(text)

        def size_of(kind: bytes) -> int:
            element = totals.partition(b'type="' + kind + b'"')[2]
            return int(element.partition(b'size="')[2].partition(b'"')[0] or 0)

        held = size_of(b"current") + size_of(b"mmap")
        free = size_of(b"fast") + size_of(b"rest")
        return {"heap_used": max(held - free, 0), "heap_free": free} if held > _UNUSED_HEAP else {}


def _read_devices() -> dict[str, int]:
    """torch's allocator, summed over devices, and only once the job itself has initialised them."""
    for name in ("torch.cuda", "torch.xpu"):
        backend = sys.modules.get(name)
        if backend is not None and backend.is_initialized():
            stats = [backend.memory_stats_as_nested_dict(i) for i in range(backend.device_count())]
            return {
                figure: sum(device[kind]["all"][when] for device in stats)
                for figure, kind, when in (
                    ("gpu_allocated", "allocated_bytes", "current"),
                    ("gpu_reserved", "reserved_bytes", "current"),
                    ("gpu_peak_reserved", "reserved_bytes", "peak"),
                )
            }
    return {}


def is_capturing_a_graph() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def read_rank(known: int | None = None) -> int | None:
    """torch's word comes first: RANK may be inherited, and be the node's."""
    distributed = sys.modules.get("torch.distributed")
    if hasattr(distributed, "get_rank") and distributed and distributed.is_initialized():
        return int(distributed.get_rank())
    if known is not None:
        return known
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and len(rank) < 10 else None


def read_versions() -> dict[str, str]:
    """Of what the job has imported. It looks in `__dict__`, so a lazy module loads nothing."""
    versions = {"python": sys.version.split()[0]}
    of_torch = [("torch", "torch.version", "__version__"), ("cuda", "torch.version", "cuda")]
    places = [(name, name, "__version__") for name in _LIBRARIES]
    for name, module, key in [*of_torch, *places]:
        version = getattr(sys.modules.get(module), "__dict__", {}).get(key)
        if isinstance(version, str):
            versions[name] = version[:64]
    return versions
