"""Takes a census when the watcher orders one, and sends the result."""

from __future__ import annotations

import sys

from .. import stack
from ..frames import module_name, reraise_if_from_job
from ..gpu.allocator import is_tracing
from ..import_hook import StandardImportsOnly
from ..tracker import Tracker
from ..typedefs import Any, ExtraRoots
from .heartbeat import Heartbeat
from .phase_detector import PhaseDetector
from .stack_fields import describe_stack


def install(tracker: Tracker, detector: PhaseDetector, heartbeat: Heartbeat) -> None:
    autograd_nodes_at_step = 0

    def on_step() -> None:
        nonlocal autograd_nodes_at_step
        autograd_nodes_at_step = _autograd_nodes_created()

    def records_graphs(newest_graph: int | None) -> bool:
        """Whether a validation builds autograd graphs. The gradient mode alone cannot tell: it may
        be on between batches, and the next step may begin before the validation is seen to end."""
        if newest_graph is None or _autograd_nodes_created() <= autograd_nodes_at_step:
            return False
        modules = {module_name(frame) for frame in stack.frames_of(sys._getframe())}
        if "torch.autograd" in modules or not sys.modules["torch"].is_grad_enabled():
            return False
        if "torch.nn.modules.module" in modules:
            return tracker.is_in("validation")
        return newest_graph >= autograd_nodes_at_step

    def on_order(order: dict[str, Any], moment: str, roots: ExtraRoots) -> None:
        """A failure in the census is reported, and does not disable the rest of the probe."""
        calls, steps, roots = detector.module_calls, tracker.steps, [*roots]
        if moment == "step" and (dataset := detector.training_dataset()) is not None:
            roots.append(("dataset", dataset))
        try:
            if is_tracing():
                return
            with StandardImportsOnly():
                from ..census.runner import CensusContext, take_census

                frames = describe_stack(heartbeat.working_stack())
                result = take_census(CensusContext(moment, steps, calls.called_ids, roots), **order)
            result["stack"] = frames
            own_lines = [frame["line"] for frame in frames if not frame["library"]]
            if moment == "peak" and own_lines:
                result["line"] = own_lines[-1]
        except Exception as error:
            if moment != "peak":  # the job's signal handlers run only in its own thread
                reraise_if_from_job(error)
            result = {"fault": repr(error)[:200]}
        if moment == "step":
            calls.check_for_unused(any("unused" in holder for holder in result.get("holders", ())))
        if "native" in result:
            result["native"].update(detector.describe_inputs())
        makes_graphs = records_graphs(result.pop("newest_graph", None))
        result.update(
            moment=moment,
            steps=steps,
            steps_heard=calls.steps_observed,
            makes_graphs=makes_graphs,
        )
        tracker.send_census(result)

    tracker.on_step.append(on_step)
    tracker.on_census_order = on_order


def _autograd_nodes_created() -> int:
    count = getattr(sys.modules.get("torch._C._autograd"), "_get_sequence_nr", None)
    return int(count()) if count else 0
