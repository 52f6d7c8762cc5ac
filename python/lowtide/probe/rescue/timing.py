"""When a rescue can save: how often steps come, where a step ends, and how long to wait."""

from __future__ import annotations

import sys
import time

_MAX_GRACE_PERIOD = 1.0  # seconds
_MAX_BACKWARDS_PER_BATCH = 8  # more without a new batch or epoch mean that no loader is in use
_MAX_BACKWARDS_WAITED = 64
_MAX_BACKWARDS_WAITED_IF_URGENT = 2


class IntervalMeter:
    """Counts a repeated event, and measures the time between two of its occurrences."""

    def __init__(self) -> None:
        self.count = 0
        self.interval = 0.0  # the shorter of the last two, which ignores a pause for validation
        self.first_time: float | None = None
        self._last_time: float | None = None
        self._last_interval: float | None = None

    def record(self, since: float | None = None) -> None:
        """`since`, if given, is the start of the first interval."""
        now = time.monotonic()
        self.count += 1
        self.first_time = self.first_time or now
        previous, self._last_time = self._last_time or since, now
        if previous is not None:
            elapsed = now - previous
            self.interval = min(elapsed, self._last_interval or elapsed)
            self._last_interval = elapsed


class GracePeriod:
    """The wait for the job's next poll, or for the other ranks, after the order "now"."""

    def __init__(self, first_step: int) -> None:
        self.first_step = first_step
        self._started = time.monotonic()

    def is_over(self, seconds: float = _MAX_GRACE_PERIOD) -> bool:
        return time.monotonic() > self._started + min(seconds, _MAX_GRACE_PERIOD)


class StepBoundaries:
    """Finds a point between two steps. One step may have several backwards, as in a GAN or SAM.

    A new batch or epoch is always such a point. With no loader, an optimizer update has to do.
    """

    def __init__(self) -> None:
        self._backwards: int | None = None  # since the last batch or epoch began, if one has
        self._backwards_waited = 0
        self._optimizer_stepped = False

    def record(self, *, between_steps: bool) -> None:
        if between_steps:
            self._backwards = 0
        elif self._backwards is not None:
            self._backwards += 1

    def has_seen_a_loader(self) -> bool:
        return self._backwards is not None

    def ignore_loaders(self) -> None:
        self._backwards = None

    def is_at_boundary(self, *, urgent: bool) -> bool:
        """Call after each `record`, once a save is wanted. After too many calls it says True."""
        if self._backwards == 0:
            return True
        if self._backwards_waited == 0:  # no sooner: a hook breaks a compiled optimizer's graph
            optimizers = sys.modules["torch.optim.optimizer"]
            optimizers.register_optimizer_step_post_hook(self._on_optimizer_step)
        self._backwards_waited += 1
        has_loader = self._backwards is not None and self._backwards <= _MAX_BACKWARDS_PER_BATCH
        limit = _MAX_BACKWARDS_WAITED_IF_URGENT if urgent else _MAX_BACKWARDS_WAITED
        return (self._optimizer_stepped and not has_loader) or self._backwards_waited > limit

    def _on_optimizer_step(self, *_: object) -> None:
        self._optimizer_stepped = True
