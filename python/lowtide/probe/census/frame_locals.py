"""Reads the variables of running frames, without keeping them alive or disturbing a debugger."""

from __future__ import annotations

import dis
import sys
from types import CodeType, FrameType
from typing import Any

from ..frames import own_thread
from ..stack import frames_of

_CO_VARARGS, _CO_VARKEYWORDS = 4, 8


def running_frames() -> list[FrameType]:
    threads = sys._current_frames()
    frames = frames_of(threads.pop(own_thread()))
    # Before 3.13, a tracer in another thread may be about to copy `f_locals` back into its frame,
    # and `locals_of` empties that dict.
    if sys.version_info >= (3, 13) or not (sys.gettrace() or sys.getprofile()):
        frames += [frame for innermost in threads.values() for frame in frames_of(innermost)]
    return frames


def locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    """Before 3.13, `f_locals` is a snapshot that stays on the frame and keeps its values alive."""
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    code = frame.f_code
    if _reads_own_locals(code) or _may_be_in_tracer(frame):  # the job would see that dict change
        return []
    snapshot = frame.f_locals
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    found = [(name, snapshot[name]) for name in dict.fromkeys(names) if name in snapshot]
    # The references are the frame's, this function's and the argument. Another thread may have
    # entered a tracer by now.
    if sys.getrefcount(snapshot) <= 3 and not _may_be_in_tracer(frame):
        for name, _ in found:
            del snapshot[name]
    return found


def _reads_own_locals(code: CodeType) -> bool:
    if "locals" in code.co_names or "f_locals" in code.co_names:
        return True
    # Only `vars()` with no argument counts: `vars(args)` is common, and harmless.
    ops = list(dis.get_instructions(code)) if "vars" in code.co_names else []
    return any(op.argval == "vars" and "CALL" in after.opname for op, after in zip(ops, ops[1:]))


def _may_be_in_tracer(frame: FrameType) -> bool:
    """A tracer or a profiler that is written in Python copies `f_locals` back as it returns."""
    threads = sys._current_frames()
    threads.pop(own_thread(), None)
    for callee in threads.values():
        while callee.f_back is not None and callee.f_back is not frame:
            callee = callee.f_back
        if callee.f_back is frame:
            code = callee.f_code
            if code.co_argcount not in (3, 4):  # a frame, an event and its value, after any `self`
                return code.co_flags & (_CO_VARARGS | _CO_VARKEYWORDS) == _CO_VARARGS
            names = code.co_varnames[: code.co_argcount]
            is_named_so = names[-3] == "frame" or names[-2] in ("event", "why", "e")
            return bool(frame.f_trace) or is_named_so
    return False
