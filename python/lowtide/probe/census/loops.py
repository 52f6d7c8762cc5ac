"""Finds the loop that a frame is in, which tells a training loop from the set-up before it."""

from __future__ import annotations

import dis
from collections import deque
from functools import lru_cache
from types import CodeType, FrameType


def outermost_loop(frame: FrameType) -> range | None:
    """The offsets of its instructions."""
    loops = [loop for loop in _loops_in(frame.f_code) if frame.f_lasti in loop]
    if not loops:
        return None
    start = min(loop.start for loop in loops)
    return range(start, max(loop.stop for loop in _loops_in(frame.f_code) if loop.start == start))


def innermost_loop(code: CodeType, offset: int) -> range | None:
    """The offsets of the instructions of the smallest loop around `offset`."""
    loops = [loop for loop in _loops_in(code) if offset in loop]
    if not loops:
        return None
    start = max(loop.start for loop in loops)
    return range(start, max(loop.stop for loop in loops if loop.start == start))


@lru_cache(maxsize=256)
def _loops_in(code: CodeType) -> list[range]:
    starts, number = dict(dis.findlinestarts(code)), 0
    numbers: dict[int, int] = {}  # of the lines of the instructions so far, by offset
    recent: deque[str] = deque(maxlen=5)
    loops = []
    for instruction in dis.get_instructions(code):
        numbers[instruction.offset] = number = starts.get(instruction.offset) or number
        recent.append(instruction.opname)
        if "JUMP" in instruction.opname and instruction.argval in numbers:
            # From Python 3.12, handlers come last, and jump back to the line after their block.
            ends_handler = "POP_EXCEPT" in recent and numbers[instruction.argval] > number
            if not ends_handler:
                loops.append(range(instruction.argval, instruction.offset + 1))
    return loops
