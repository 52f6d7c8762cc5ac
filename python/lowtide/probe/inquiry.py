"""Takes the censuses that the watcher asks for, when it is safe to."""

from __future__ import annotations

import sys

from .errors import reraise_if_foreign
from .gauges import is_capturing_a_graph
from .scene import Scene

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .link import Link
    from .module_calls import ModuleCalls


class Inquiry:
    def __init__(self, link: Link, calls: ModuleCalls) -> None:
        self.dataset: Callable[[], object] = lambda: None  # the one that is trained on
        self._link = link
        self._calls = calls
        self._nodes_at_step = 0

    def note_step(self) -> None:
        self._nodes_at_step = _graph_nodes_made()
        self._calls.note_step()

    def answer(self, order: dict[str, Any], moment: str, steps: int, subjects: Any) -> None:
        """A census that fails is reported as that, and the rest of the probe goes on."""
        scene = Scene(moment, steps, self._calls.called)
        scene.subjects = [*subjects]
        if moment == "step" and (dataset := self.dataset()) is not None:
            scene.subjects.append(("dataset", dataset))
        try:
            if _is_being_traced():
                return
            from . import census

            result = census.take(scene, **order)
        except Exception as error:
            reraise_if_foreign(error)
            result = {"fault": repr(error)[:200]}
        if moment == "step":
            self._calls.seek_idle(any("unused" in holder for holder in result.get("holders", ())))
        result.update(
            moment=moment,
            steps=steps,
            steps_heard=self._calls.steps_heard,
            makes_graphs=_graph_nodes_made() > self._nodes_at_step
            and sys.modules["torch"].is_grad_enabled(),
        )
        self._link.send({"event": "census", "census": result}, wait=False)


def _graph_nodes_made() -> int:
    count = getattr(sys.modules.get("torch._C._autograd"), "_get_sequence_nr", None)
    return int(count()) if count else 0


def _is_being_traced() -> bool:
    """Then a look at a tensor would end up in the job's trace or CUDA graph."""
    if "torch.utils.data" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or is_capturing_a_graph()
    )
