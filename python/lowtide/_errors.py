"""lowtide's exceptions and warnings. A failed system call raises OSError, with its errno."""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType


class Error(Exception):
    """The base of lowtide's errors."""


class FormatError(Error):
    """A file is not in the expected format."""


class CorruptError(Error):
    """A file is damaged."""


class MismatchError(Error):
    """Names or shapes differ between the saved state and the objects to load it into."""


class UnsupportedError(Error):
    """A value cannot be saved, or cannot be loaded."""


class UsageError(Error, ValueError):
    """An argument is invalid, or a call is not allowed at this point."""


def join_truncated(items: Sequence[str], separator: str = ", ", limit: int = 20) -> str:
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


def warn(message: str) -> None:
    """Warns at the line of the user's code that called lowtide."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("lowtide.", "torch.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
