"""Finds a validation that has no loader, such as a diffusion pipeline that runs between two steps.

Its sign is a layer that runs more than once without gradients, after one step and before the batch
of the next. A frozen encoder or a teacher runs after that batch, so it is not taken for one.
"""

from __future__ import annotations

import sys

from .tracker import Span, Tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Inference:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._layers: set[int] = set()  # by id
        self._span: Span | None = None
        self._validations = 0  # at the last step or save; one since then covers this too

    def hear(self, module: Any) -> bool:
        """Returns whether there is more to learn from the calls that follow."""
        if self._span is not None or self._is_covered():
            return False
        has_weights = object.__getattribute__(module, "__dict__").get("_parameters")
        if not has_weights or sys.modules["torch"].is_grad_enabled():
            return True
        if id(module) not in self._layers:
            self._layers.add(id(module))
            return True
        self._span = self._tracker.begin(Span("validation", counted=False))
        self._tracker.module_calls.expect_validation()
        return False

    def end(self, *, counts: bool) -> None:
        self._layers.clear()
        span, self._span = self._span, None
        if span is None:
            return
        if counts and not self._is_covered():
            span.counted = True
            self._tracker.count("validation")
        self._tracker.end(span)

    def allow_another(self) -> None:
        self._validations = self._tracker.count_of("validation")

    def _is_covered(self) -> bool:
        tracker = self._tracker
        return tracker.count_of("validation") > self._validations or tracker.is_in(
            "validation", explicit=True
        )
