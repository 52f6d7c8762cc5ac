"""Says where the job is: its own frames, and the library call that the innermost of them makes."""

from __future__ import annotations

import sys

from .frames import PROBE_PACKAGE, is_library_file, module_name
from .typedefs import FrameType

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
    stack: list[FrameType], positions: list[tuple[int, int]] | None = None
) -> list[dict[str, object]]:
    """The innermost of the user's frames, and both ends of the library call below them.

    `positions` has each frame's line and instruction, if those are no longer in the frame.
    """
    own = [index for index, frame in enumerate(stack) if is_users(frame)]
    below = list(range(own[-1] + 1 if own else 0, len(stack)))
    del below[_LIBRARY_FRAMES_AT_EACH_END:-_LIBRARY_FRAMES_AT_EACH_END]
    described: list[dict[str, object]] = []
    for index in own[-_MAX_USER_FRAMES:] + below:
        frame, code = stack[index], stack[index].f_code
        line, _ = positions[index] if positions else (frame.f_lineno, frame.f_lasti)
        function = getattr(code, "co_qualname", code.co_name)
        described.append(
            {
                "line": f"{code.co_filename[-_MAX_NAME_LENGTH:]}:{line or code.co_firstlineno}",
                "function": None if function == "<module>" else function[-_MAX_NAME_LENGTH:],
                "library": module_name(frame)[:_MAX_NAME_LENGTH] if index in below else None,
            }
        )
    return described
