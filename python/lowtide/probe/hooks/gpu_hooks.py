"""Begins to follow the GPU's memory when the job starts CUDA."""

from __future__ import annotations

import sys

from ..tracker import Tracker
from ..typedefs import ModulePatch
from .module_calls import ModuleCalls

_ALLOCATORS = ("native", "cudaMallocAsync")  # one that is plugged in has no statistics


class GpuHooks:
    def __init__(self, tracker: Tracker, module_calls: ModuleCalls) -> None:
        self._tracker = tracker
        self._module_calls = module_calls

    def patches(self) -> dict[str, ModulePatch]:
        return {"torch.cuda": lambda cuda: cuda._lazy_call(self._on_cuda_start)}

    def _on_cuda_start(self) -> None:
        torch = sys.modules["torch"]
        with self._tracker:
            if self._tracker.enabled and torch._C._cuda_getAllocatorBackend() in _ALLOCATORS:
                from ..gpu.follower import Follower

                follower = Follower(torch, self._tracker)
                follower.install(has_compiled=self._module_calls.has_compiled)
                self._module_calls.on_compiler_use.append(follower.stop_recording_calls)
