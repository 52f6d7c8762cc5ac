"""Puts a stack into a message: the job's own frames, and the library call below the innermost."""

from __future__ import annotations

import sys

from ..frames import module_name, qualified_name, traceback_entries
from ..stack import is_users
from ..typedefs import FrameType, TracebackType

_MAX_USER_FRAMES = 8
_LIBRARY_FRAMES_AT_EACH_END = 4
_MAX_NAME_LENGTH = 200


def describe_stack(
    stack: list[FrameType], traceback: TracebackType | None = None, *, in_detail: bool = True
) -> list[dict[str, object]]:
    """`traceback` is where the frames come from, if they have unwound. `in_detail` needs imports,
    which are not safe while the job is paused in one of its own."""
    positions = {frame: (frame.f_lineno, frame.f_lasti) for frame in stack}
    for entry in traceback_entries(traceback):
        positions[entry.tb_frame] = (entry.tb_lineno, entry.tb_lasti)
    own = [frame for frame in stack if is_users(frame)]
    below = stack[stack.index(own[-1]) + 1 :] if own else stack.copy()
    del below[_LIBRARY_FRAMES_AT_EACH_END:-_LIBRARY_FRAMES_AT_EACH_END]
    in_constructor = _frames_in_constructor(stack) if in_detail else []
    described: list[dict[str, object]] = []
    for frame in own[-_MAX_USER_FRAMES:] + below:
        code, (line, offset) = frame.f_code, positions[frame]
        function = qualified_name(code)
        fields: dict[str, object] = {
            "line": f"{code.co_filename[-_MAX_NAME_LENGTH:]}:{line or code.co_firstlineno}",
            "function": None if function == "<module>" else function[-_MAX_NAME_LENGTH:],
            "library": module_name(frame)[:_MAX_NAME_LENGTH] if frame in below else None,
            "builds_model": frame in in_constructor,
        }
        if in_detail:
            from ..census.calls import function_called_at
            from ..census.loops import outermost_loop

            fields["in_loop"] = frame not in below and outermost_loop(frame) is not None
            fields["call"] = function_called_at(code, offset) if frame is stack[-1] else None
        described.append(fields)
    return described


def _frames_in_constructor(stack: list[FrameType]) -> list[FrameType]:
    """The outermost `__init__` of a torch module, and the frames below it."""
    module_class = getattr(sys.modules.get("torch.nn"), "Module", None)
    for index, frame in enumerate(stack if module_class else ()):
        if frame.f_code.co_name == "__init__":
            from ..census.frame_locals import locals_of
            from ..census.introspect import derives_from

            first_argument = [value for _, value in locals_of(frame)[:1]]
            if any(derives_from(type(value), module_class) for value in first_argument):
                return stack[index:]
    return []
