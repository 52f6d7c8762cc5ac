"""The figures of `lowtide.metrics()`. Asking for them records nothing, and takes no lock."""

from __future__ import annotations

from time import monotonic

from .frames import reraise_if_from_job
from .link import Link
from .typedefs import Any, Callable

_MAX_AGE = 0.25  # seconds
_GPU_KEYS = {
    "gpu_allocated": "memory/gpu_allocated_bytes",
    "gpu_reserved": "memory/gpu_reserved_bytes",
    "gpu_peak_reserved": "memory/gpu_peak_reserved_bytes",
}


class Metrics:
    def __init__(self, address: str, read_gpu_stats: Callable[[], dict[str, Any]]) -> None:
        # A link of its own, so that a timeout here cannot make the tracker miss an order.
        self._link = Link(address, needs_replies=False)
        self._read_gpu_stats = read_gpu_stats
        self._figures: dict[str, float] = {}
        self._stale_at = 0.0

    def latest(self) -> dict[str, float]:
        if monotonic() >= self._stale_at:
            self._figures = self._read()
            self._stale_at = monotonic() + _MAX_AGE
        return self._figures.copy()

    def _read(self) -> dict[str, float]:
        reply = self._link.is_open and self._link.send({"event": "metrics"}, wait=True)
        if not reply:
            return {}
        import json

        figures: dict[str, float] = json.loads(reply, parse_int=float)
        try:
            stats = self._read_gpu_stats()
        except Exception as error:  # a device in a bad state, or an allocator with no statistics
            reraise_if_from_job(error)
            return figures
        figures.update(
            (key, float(stats[name])) for name, key in _GPU_KEYS.items() if name in stats
        )
        return figures
