"""Ends the job once it has shown its peak: its optimizers have their state, and steps repeat."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from ..patching import call_before
from ..tracker import Tracker
from .ranks import CommonLastStep

_UPDATES = 2  # the optimizer creates its state in the first update, so wait for a second
_QUIET_STEPS = 3
_QUIET_STEPS_IF_IRREGULAR = 20
_MAX_STEPS = 60  # after the updates
_MAX_WAIT_FOR_AN_UPDATE = 2048  # steps, which gradients may be accumulated over
_MAX_WAIT_FOR_OTHER_OPTIMIZERS = 50  # updates of the busiest one
_NOISE = 32 * 1024  # bytes, such as the losses that a job keeps for its log


class RunLength:
    """`wanted` is "steady", a number of steps, or "epochs", which the watcher counts."""

    def __init__(
        self, torch: Any, tracker: Tracker, wanted: str, report: Callable[[], None]
    ) -> None:
        self._torch = torch
        self._tracker = tracker
        self._wanted = wanted
        self._report = report
        self._updates: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._most_updates = 0
        self._levels: deque[int] = deque(maxlen=_MAX_STEPS)  # requested bytes, at each backward
        self._warm_steps = 0  # since the updates
        self._quiet_steps = 0  # since the peak last rose
        self._peak = (0, 0)
        self._is_irregular = False
        self._is_done = False
        self._common_last_step = CommonLastStep(torch.distributed)
        call_before(torch.optim.Optimizer.add_param_group, self._on_optimizer)
        call_before(torch.optim.Optimizer._optimizer_step_code, self._on_update)
        tracker.on_step.append(self._on_step)
        tracker.on_stop_point = self._stop_if_done

    def summary(self) -> dict[str, object]:
        growth = self._growth()
        return {
            "updates": self._most_updates,
            "idle_optimizer": next((type(one).__name__ for one in self._awaited(1)), None),
            "irregular": self._is_irregular and not growth,
            "growth": growth or None,
        }

    def _on_optimizer(self, optimizer: Any, /, *_: object) -> None:
        self._updates.setdefault(optimizer, 0)

    def _on_update(self, optimizer: Any) -> None:
        self._updates[optimizer] = self._updates.get(optimizer, 0) + 1
        self._most_updates = max(self._most_updates, self._updates[optimizer])

    def _awaited(self, updates: int) -> list[Any]:
        """The optimizers whose state is yet to come. A wrapper steps the optimizer inside it, and
        a compiled step calls no hook."""
        optimizers = list(self._updates.items())
        stepped = {id(p) for one, count in optimizers if count >= updates for p in _weights(one)}
        return [
            optimizer
            for optimizer, count in optimizers
            if (count or not optimizer.state)
            and any(
                p.is_cuda and p.requires_grad and id(p) not in stepped for p in _weights(optimizer)
            )
        ]

    def _on_step(self) -> None:
        level, peak = self._read()
        has_risen = any(now > before + _NOISE for now, before in zip(peak, self._peak))
        self._quiet_steps = 0 if has_risen else self._quiet_steps + 1
        self._peak = peak if has_risen else self._peak
        if self._is_warm():
            is_new = all(abs(level - earlier) > _NOISE for earlier in self._levels)
            self._is_irregular |= is_new and bool(self._levels)
            self._warm_steps += 1
        if self._tracker.steps > 1:
            self._levels.append(level)
        self._is_done = self._has_seen_enough()
        if self._wanted == "steady":
            self._is_done = self._common_last_step.is_reached(
                self._tracker.steps, has_seen_enough=self._is_done
            )

    def _read(self) -> tuple[int, tuple[int, int]]:
        """The bytes that tensors have asked for, and the allocated and reserved peaks."""
        cuda = self._torch.cuda
        if not cuda.is_initialized():
            return 0, (0, 0)
        state: Any = self._tracker.read_gpu_state()  # the job may reset torch's own peaks
        peaks = state.get("gpu_peaks", ())
        stats = map(cuda.memory_stats_as_nested_dict, {peak["device"] for peak in peaks})
        level = sum(device["requested_bytes"]["all"]["current"] for device in stats)
        allocated = max((peak["allocated"] for peak in peaks), default=0)
        return level, (allocated, state.get("gpu_peak_reserved", 0))

    def _is_warm(self) -> bool:
        steps = self._tracker.steps
        has_waited = (
            self._most_updates > _MAX_WAIT_FOR_OTHER_OPTIMIZERS or steps > _MAX_WAIT_FOR_AN_UPDATE
        )
        return bool(self._warm_steps) or (
            steps > _UPDATES and (has_waited or not self._awaited(_UPDATES))
        )

    def _has_seen_enough(self) -> bool:
        if self._wanted != "steady":
            return self._wanted.isdigit() and self._tracker.steps >= int(self._wanted)
        # An update that is written by hand may come after any number of steps.
        is_regular = self._updates and not self._is_irregular
        quiet = _QUIET_STEPS if is_regular else _QUIET_STEPS_IF_IRREGULAR
        return (
            min(self._quiet_steps + 1, self._warm_steps) >= quiet or self._warm_steps >= _MAX_STEPS
        )

    def _growth(self) -> int:
        """Bytes a step, if the lowest and the highest level rose in each quarter of the run."""
        levels, size = list(self._levels), len(self._levels) // 4
        if size == 0 or not self._is_irregular:
            return 0
        quarters = [levels[-(back + 1) * size :][:size] for back in reversed(range(4))]
        for earlier, later in zip(quarters, quarters[1:]):
            if min(min(later) - min(earlier), max(later) - max(earlier)) <= _NOISE:
                return 0
        return (sum(quarters[-1]) - sum(quarters[0])) // (3 * size * size)

    def _stop_if_done(self, between_steps: bool, _iterator: Any) -> None:
        if self._is_done and not self._tracker.is_in("save"):
            self._is_done = False
            self._report()
            self._tracker.exit_job(0)


def _weights(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
