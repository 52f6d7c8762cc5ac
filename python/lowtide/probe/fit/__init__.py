"""Lets a job run on the simulated GPU, whose kernels compute nothing. Only `lowtide fit` loads it.

Unlike the rest of the probe, this changes what the job computes. It must not change what the job
allocates on the device.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

from ..import_hook import ImportHook
from ..tracker import Tracker
from . import trace
from .collectives import Collectives, communicator_bytes
from .doubts import Doubts
from .launchers import keep_ranks_here
from .length import RunLength
from .operators import Operators
from .reads import Reads
from .shadows import Shadows
from .shapes import DynamicShapes

_CUDA_VERSIONS = ("12.", "13.")


def install(torch: Any, tracker: Tracker) -> None:
    """Call it once torch has been imported."""
    if not (torch.version.cuda or "").startswith(_CUDA_VERSIONS):
        tracker.send_now(simulation={"unusable_torch": str(torch.__version__)})
        os._exit(1)  # the job might go on to train on the CPU, for days
    keep_ranks_here(tracker)
    _disable_hub_kernels(tracker)

    def report() -> None:
        found = {"doubts": doubts.all(), "communicators": communicator_bytes()}
        tracker.send_now(simulation={**found, **length.summary()})

    doubts = Doubts(report)
    length = RunLength(torch, tracker, os.environ["LOWTIDE_FIT"], report)
    assumes_least = "LOWTIDE_FIT_LEAST" in os.environ
    shadows = Shadows(torch)
    reads = Reads(torch, shadows, doubts, lambda: tracker.steps, assumes_least=assumes_least)
    shapes = DynamicShapes(torch, shadows, doubts, assumes_least=assumes_least)
    Operators(torch, shadows, reads, shapes).install()
    # A rank that waits may be ended for another's failure, so it reports its peak first.
    Collectives(torch, shadows, on_long_wait=report).install()
    torch.cuda._lazy_call(lambda: tracker.on_exit.append(report))
    if path := os.environ.get("LOWTIDE_FIT_TRACE"):
        torch.cuda._lazy_call(lambda: trace.install(torch, tracker, path))


def _disable_hub_kernels(tracker: Tracker) -> None:
    """transformers downloads Hub kernels only where there is a GPU, so this machine has none."""

    def tell(_: object) -> None:
        if find_spec("kernels") is not None:
            tracker.send_now(notice="transformers ran without Hub kernels, which may save memory")

    if "USE_HUB_KERNELS" not in os.environ:
        os.environ["USE_HUB_KERNELS"] = "NO"
        ImportHook(tracker, {"transformers.integrations.hub_kernels": tell}).install()
