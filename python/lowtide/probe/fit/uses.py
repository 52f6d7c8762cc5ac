"""Finds in the job's source what it does with a value that it reads from the device.

Most such values are only logged. The value is followed through the variables of the function that
reads it, and of the callers that it is returned to, in search of a size or a condition. The search
for a size also goes into the functions that get the value, or that share the object that keeps it.
"""

from __future__ import annotations

from types import FrameType
from typing import NamedTuple

from ..census.frame_locals import locals_of
from .conditions import Condition, find_conditions
from .flow import READING, Flow, Read
from .syntax import is_crop

_MAX_CALLERS = 4


class Use(NamedTuple):
    sets_size: bool = False
    only_crops: bool = False  # it is the end of a slice from the start, and has no other use
    condition: Condition | None = None


_uses: dict[object, Use] = {}


def find_use(stack: list[FrameType], read: Read) -> Use:
    """`stack` ends with the frame that reads."""
    frames = stack[: -_MAX_CALLERS - 2 : -1]
    key = (read, *((frame.f_code, frame.f_lasti) for frame in frames))
    if key not in _uses:
        _uses[key] = _follow(frames, read)
    return _uses[key]


def _follow(frames: list[FrameType], read: Read) -> Use:
    readers, condition = READING, None
    for frame in frames:
        flow = Flow(
            frame.f_code, frame.f_lineno, {**frame.f_globals, **dict(locals_of(frame))}, read
        )
        flow.start_at_calls(readers)
        # Without a call that reads it, the tensor itself serves as a number or as a test.
        is_implicit = not flow.sources and readers is READING
        if is_implicit and read.kind is int and (sized := flow.sized_by_tensors()):
            return Use(sets_size=True, only_crops=all(map(is_crop, sized)))
        if flow.sets_size():
            return Use(sets_size=True)
        found = find_conditions(flow, is_implicit=is_implicit)
        condition = max(filter(None, [condition, *found]), key=_weight, default=None)
        if not flow.is_returned():
            break
        # A comprehension has a frame of its own, but its calls are in its function's source.
        name = frame.f_code.co_name
        readers = readers if name.startswith("<") else frozenset((name,))
    return Use(condition=condition)


def _weight(condition: Condition) -> tuple[int, bool, bool]:
    return condition.busy_arms, condition.leaves, condition.busier is not None
