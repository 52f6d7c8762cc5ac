"""Answers when the job copies values from the device, and notes where a made-up value matters."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

from ..frames import PROBE_PACKAGE, module_name
from ..stack import frames_of
from .conditions import Condition
from .doubts import Doubts, is_in_torch, is_printing
from .flow import Read
from .host import clear
from .shadows import Shadows, Trust, is_float, is_small
from .uses import Use, find_use

_MAX_TURNS = 100  # of a loop that waits for a value to change, between two steps
_WHOLE_SLICE = 2**31 - 1  # as the end of a slice


class Reads:
    def __init__(
        self,
        torch: Any,
        shadows: Shadows,
        doubts: Doubts,
        count_steps: Callable[[], int],
        *,
        assumes_least: bool,
    ) -> None:
        self._torch = torch
        self._shadows = shadows
        self._doubts = doubts
        self._count_steps = count_steps
        self._assumes_least = assumes_least
        self._turns: Counter[Condition] = Counter()
        self._step = 0
        self._convergence_tests = count(1)

    def scalar(self, tensor: Any, *, is_by_kernel: bool) -> Any:
        values, trust = self._shadows.read(tensor)
        value = values.item()
        if trust is Trust.EXACT:
            return value
        if is_by_kernel:  # a kernel reads a value only to check its arguments or results
            return False if value is True and not self._shadows.is_known(tensor) else value
        return self._assume(value, trust, is_computed=self._shadows.is_known(tensor))

    def equal(self, first: Any, second: Any) -> Any:
        (one, trust), (other, other_trust) = map(self._shadows.read, (first, second))
        if min(trust, other_trust) is Trust.EXACT or first.shape != second.shape:
            return self._torch.equal(one, other)
        return self._assume(True, Trust.MOST, is_computed=False)

    def copy_to_host(self, target: Any, tensor: Any) -> None:
        if is_small(tensor):
            values, trust = self._shadows.read(tensor)
            target.copy_(values)
        else:
            trust = Trust.GUESS
            clear(target)
        if trust is Trust.EXACT:
            return
        kind = float if is_float(tensor) else bool if tensor.dtype is self._torch.bool else int
        use = self._use(Read(kind, is_tensor=True))
        if use.sets_size:
            self._doubts.add("size", is_bounded=trust is Trust.MOST)

    def _use(self, read: Read) -> Use:
        """The probe's own reads have no use in the job, and nor have the copies of `torch.save`."""
        reader = sys._getframe().f_back
        while reader is not None and module_name(reader).startswith(__package__):
            reader = reader.f_back
        stack = frames_of(reader)
        if reader is None or module_name(reader).startswith(PROBE_PACKAGE) or is_printing(stack):
            return Use()
        return Use() if read.is_tensor and is_in_torch(reader) else find_use(stack, read)

    def _assume(self, value: Any, trust: Trust, *, is_computed: bool) -> Any:
        use = self._use(Read(type(value), is_tensor=False))
        if use.sets_size:
            if use.only_crops and trust is Trust.GUESS:
                value, trust = _WHOLE_SLICE, Trust.MOST
            self._doubts.add("size", is_bounded=trust is Trust.MOST)
            return min(value, 1) if self._assumes_least else value
        condition = use.condition
        if condition is None:
            return value
        if type(value) is float:
            may_override = condition.leaves and not condition.busy_arms
            value /= next(self._convergence_tests) if may_override else 1  # so it keeps improving
        else:
            # What was computed from stand-ins may also carry a true value, such as the end of a
            # text that is being generated. So it is overruled only where that cannot be lost.
            is_made_up = type(value) is bool and (trust is Trust.MOST or not is_computed)
            may_override = is_made_up or condition.is_check or condition.counts
        return self._decide(condition, value, may_override=may_override)

    def _decide(self, condition: Condition, value: Any, *, may_override: bool) -> Any:
        can_steer = may_override and condition.busier is not None
        if condition.busy_arms:
            self._doubts.add("branch", is_bounded=can_steer and condition.busy_arms == 1)
        if can_steer:
            is_spared = self._assumes_least and condition.busy_arms == 1
            value = condition.steer(value, to_more=not is_spared)
        if not condition.ends_loop:
            return value
        # torch's own such loops draw random numbers again, as `trunc_normal_` does.
        if not condition.place[0].startswith(self._torch.__path__[0] + os.sep):
            if self._count_turn(condition) <= _MAX_TURNS:
                return value
            self._doubts.add("loop", is_bounded=False)
        if condition.busier is None:
            return type(value)(not value)
        return condition.steer(value, to_more=False)

    def _count_turn(self, condition: Condition) -> int:
        if self._step != self._count_steps():
            self._step = self._count_steps()
            self._turns.clear()
        self._turns[condition] += 1
        return self._turns[condition]
