"""How often a job comes to a place where it can be saved, and how long a rescue waits for one."""

from __future__ import annotations

from time import monotonic

_VALIDATION_WAIT = 1.0  # seconds; a short validation may finish first
_GRACE_IF_URGENT = 1.0
_MAX_BACKWARDS = 64
_MAX_BACKWARDS_IF_URGENT = 2
# After SIGTERM, Slurm and Kubernetes allow 30 s, and the watcher 25 s until a save begins.
_MIN_PATIENCE = 3.0
_MAX_PATIENCE = 15.0
_LAST_RESORT = 20.0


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
        now = monotonic()
        self.count += 1
        self.first_time = self.first_time or now
        previous, self._last_time = self._last_time or since, now
        if previous is not None:
            elapsed = now - previous
            self.interval = min(elapsed, self._last_interval or elapsed)
            self._last_interval = elapsed


class Wait:
    """The wait for a boundary, from the moment that a rescue is wanted."""

    def __init__(self, trigger: str, backwards: int) -> None:
        self.trigger = trigger  # "memory" or "sigterm"
        self._started = monotonic()
        self._backwards = backwards
        self._urgent: tuple[float, int] | None = None  # since when, in seconds and backwards

    def set_urgent(self, backwards: int) -> None:
        """Memory has run out."""
        self._urgent = self._urgent or (monotonic(), backwards)

    def allows_validation(self) -> bool:
        return self._urgent is not None or monotonic() > self._started + _VALIDATION_WAIT

    def is_overdue(self, backwards: int, update_interval: float, *, has_ranks: bool) -> bool:
        """Then any moment will do at which the state is whole."""
        now = monotonic()
        if self._urgent is not None:
            since, first = self._urgent
            has_stepped = not has_ranks and backwards > first + _MAX_BACKWARDS_IF_URGENT
            if has_stepped or now > since + _GRACE_IF_URGENT:
                return True
        if self.trigger == "memory":
            return not has_ranks and backwards > self._backwards + _MAX_BACKWARDS
        patience = _MAX_PATIENCE if has_ranks else _MIN_PATIENCE + 4 * update_interval
        return now > self._started + min(patience, _MAX_PATIENCE)

    def has_job_missed_its_poll(self, backwards: int, poll_interval: float) -> bool:
        """The job's own checkpoint is better than the probe's, so it gets a whole step to poll."""
        if self._urgent is not None and backwards > self._urgent[1]:
            return monotonic() > self._urgent[0] + min(2 * poll_interval, _GRACE_IF_URGENT)
        return self.trigger == "sigterm" and monotonic() > self._started + _MAX_PATIENCE

    def must_give_up(self) -> bool:
        return self.trigger == "sigterm" and monotonic() > self._started + _LAST_RESORT
