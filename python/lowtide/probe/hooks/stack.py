"""Says where the job is: its own frames, and the library call that the innermost of them makes."""

from __future__ import annotations

import sys

from ..frames import PROBE_PACKAGE, is_library_file, module_name
from ..typedefs import FrameType, TracebackType

_MAX_USER_FRAMES = 8
_LIBRARY_FRAMES_AT_EACH_END = 4
_MAX_NAME_LENGTH = 200
_WAITING_MODULES = ("threading", "queue", "selectors", "concurrent.futures.thread")


def frames_of(innermost: FrameType | None) -> list[FrameType]:
    """The frame and its callers, outermost first, without the probe's."""
    frames = []
    while innermost is not None:
        if not module_name(innermost).startswith(PROBE_PACKAGE):
            frames.append(innermost)
        innermost = innermost.f_back
    return frames[::-1]


def is_users(frame: FrameType) -> bool:
    in_lowtide = module_name(frame).partition(".")[0] == "lowtide"
    return not (in_lowtide or is_library_file(frame.f_code.co_filename))


def working_stack(stacks: list[list[FrameType]]) -> list[FrameType]:
    """The main thread's stack, which is given first, unless it waits for another's work."""
    working = [s for s in stacks if s and module_name(s[-1]) not in _WAITING_MODULES]
    return next((stack for stack in working if any(map(is_users, stack))), stacks[0])


def is_importing(stack: list[FrameType]) -> bool:
    """Whether a library is being imported. The user's own module may do all its work then."""
    spec = getattr(sys.modules.get("torch"), "__dict__", {}).get("__spec__")
    if getattr(spec, "_initializing", False):  # torch may be installed in the user's folder
        return True
    for frame in reversed(stack):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        if frame.f_code.co_name == "<module>" and is_users(frame):
            break
    return False


def describe(
    stack: list[FrameType], traceback: TracebackType | None = None, *, reads_code: bool = True
) -> list[dict[str, object]]:
    """The innermost of the user's frames, and both ends of the library call below them.

    `traceback` is where the frames come from, if they have unwound. `reads_code` needs
    imports, which are not safe while the job is paused in one of its own.
    """
    positions = {id(frame): (frame.f_lineno, frame.f_lasti) for frame in stack}
    while traceback is not None:
        positions[id(traceback.tb_frame)] = (traceback.tb_lineno, traceback.tb_lasti)
        traceback = traceback.tb_next
    own = [frame for frame in stack if is_users(frame)]
    below = stack[stack.index(own[-1]) + 1 :] if own else stack.copy()
    del below[_LIBRARY_FRAMES_AT_EACH_END:-_LIBRARY_FRAMES_AT_EACH_END]
    described: list[dict[str, object]] = []
    for frame in own[-_MAX_USER_FRAMES:] + below:
        code, (line, offset) = frame.f_code, positions[id(frame)]
        function = getattr(code, "co_qualname", code.co_name)
        entry: dict[str, object] = {
            "line": f"{code.co_filename[-_MAX_NAME_LENGTH:]}:{line or code.co_firstlineno}",
            "function": None if function == "<module>" else function[-_MAX_NAME_LENGTH:],
            "library": module_name(frame)[:_MAX_NAME_LENGTH] if frame in below else None,
        }
        if reads_code:
            from ..census.calls import function_called_at
            from ..census.loops import outermost_loop

            entry["in_loop"] = frame not in below and outermost_loop(frame) is not None
            entry["call"] = function_called_at(code, offset) if frame is stack[-1] else None
        described.append(entry)
    return described
