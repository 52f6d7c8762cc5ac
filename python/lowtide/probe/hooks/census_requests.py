"""Takes a census when the watcher orders one, and sends the result."""

from __future__ import annotations

import sys

from ..frames import reraise_if_from_job
from ..gpu.allocator import is_capturing_cuda_graph
from ..link import Link
from ..tracker import Tracker
from .phase_detector import PhaseDetector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..tracker import ExtraRoots


class CensusRequests:
    def __init__(self, link: Link, tracker: Tracker, detector: PhaseDetector) -> None:
        self._link = link
        self._tracker = tracker
        self._detector = detector
        self._autograd_nodes_at_step = 0

    def install(self) -> None:
        self._tracker.on_step.append(self._on_step)
        self._tracker.on_census_order = self._take_census

    def _on_step(self) -> None:
        self._autograd_nodes_at_step = _autograd_nodes_created()

    def _take_census(self, order: dict[str, Any], moment: str, roots: ExtraRoots) -> None:
        """A failure in the census is reported, and does not disable the rest of the probe."""
        calls, steps, roots = self._detector.module_calls, self._tracker.steps, [*roots]
        if moment == "step" and (dataset := self._detector.training_dataset()) is not None:
            roots.append(("dataset", dataset))
        try:
            if _is_tracing():
                return
            from ..census.runner import CensusContext, take_census

            result = take_census(CensusContext(moment, steps, calls.called_ids, roots), **order)
        except Exception as error:
            reraise_if_from_job(error)
            result = {"fault": repr(error)[:200]}
        if moment == "step":
            calls.check_for_unused(any("unused" in holder for holder in result.get("holders", ())))
        result.update(
            moment=moment,
            steps=steps,
            steps_heard=calls.steps_observed,
            makes_graphs=_autograd_nodes_created() > self._autograd_nodes_at_step
            and sys.modules["torch"].is_grad_enabled(),
        )
        self._link.send({"event": "census", "census": result}, wait=False)


def _autograd_nodes_created() -> int:
    count = getattr(sys.modules.get("torch._C._autograd"), "_get_sequence_nr", None)
    return int(count()) if count else 0


def _is_tracing() -> bool:
    """Whether the census's tensor operations would be recorded in the job's trace or CUDA graph."""
    if "torch.utils.data" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or is_capturing_cuda_graph()
    )
