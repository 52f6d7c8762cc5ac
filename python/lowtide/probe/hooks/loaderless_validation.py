"""Detects a validation that has no loader, such as a diffusion pipeline run between two steps.

The sign is a layer that runs more than once without gradients, after one step and before the next
batch is fetched. A frozen encoder or a teacher runs after that fetch, so it does not match.
"""

from __future__ import annotations

import sys

from ..tracker import Phase, Tracker
from .module_calls import ModuleCalls


class LoaderlessValidation:
    def __init__(self, tracker: Tracker, module_calls: ModuleCalls) -> None:
        self._tracker = tracker
        self._module_calls = module_calls
        self._layer_ids: set[int] = set()
        self._phase: Phase | None = None
        self._count_at_rearm = 0

    def on_forward(self, module: object) -> bool:
        """Returns whether it needs to see further calls."""
        if self._phase is not None or self._is_already_counted():
            return False
        has_weights = object.__getattribute__(module, "__dict__").get("_parameters")
        if not has_weights or sys.modules["torch"].is_grad_enabled():
            return True
        if id(module) not in self._layer_ids:
            self._layer_ids.add(id(module))
            return True
        self._phase = self._tracker.begin(Phase("validation", counted=False))
        self._module_calls.expect_validation()
        return False

    def end(self, *, confirmed: bool) -> None:
        self._layer_ids.clear()
        phase, self._phase = self._phase, None
        if phase is None:
            return
        if confirmed and not self._is_already_counted():
            phase.counted = True
            self._tracker.count("validation")
        self._tracker.end(phase)

    def rearm(self) -> None:
        """Called at each step and save. Between two calls, inference adds no second validation."""
        self._count_at_rearm = self._tracker.count_of("validation")

    def _is_already_counted(self) -> bool:
        was_counted = self._tracker.count_of("validation") > self._count_at_rearm
        return was_counted or self._tracker.is_in("validation", explicit=True)
