"""Reads the stacks of the job's threads: which one is at work, and whether it is importing."""

from __future__ import annotations

import sys

from .frames import is_in_probe, is_library_file, line_of, module_name
from .typedefs import FrameType

_WAITING_MODULES = ("threading", "queue", "selectors", "concurrent.futures.thread")


def frames_of(innermost: FrameType | None) -> list[FrameType]:
    """The frame and its callers, outermost first, without the probe's."""
    frames = []
    while innermost is not None:
        if not is_in_probe(innermost):
            frames.append(innermost)
        innermost = innermost.f_back
    return frames[::-1]


def is_users(frame: FrameType) -> bool:
    in_lowtide = module_name(frame).partition(".")[0] == "lowtide"
    return not (in_lowtide or is_library_file(frame.f_code.co_filename))


def users_line() -> str | None:
    """The innermost line of the user's own code in this thread."""
    own = [frame for frame in frames_of(sys._getframe()) if is_users(frame)]
    return line_of(own[-1]) if own else None


def working_stack(stacks: list[list[FrameType]]) -> list[FrameType]:
    """The first stack that runs user code and is not waiting. The main thread's is given first."""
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
        is_generated = frame.f_code.co_filename.startswith("<")  # as a dataclass's methods are
        if frame.f_code.co_name == "<module>" and is_users(frame) and not is_generated:
            break
    return False
