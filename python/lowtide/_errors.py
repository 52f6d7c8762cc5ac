"""What lowtide raises. What the system refuses is an OSError with its errno."""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType


class Error(Exception):
    """The base of lowtide's errors."""


class FormatError(Error):
    """A file is not of the kind that was asked for."""


class CorruptError(Error):
    """A file is damaged."""


class MismatchError(Error):
    """Names or shapes differ between what was saved and what it should fill."""


class UnsupportedError(Error):
    """Something cannot be stored, or read back."""


class UsageError(Error, ValueError):
    """An argument makes no sense."""


def some_of(items: Sequence[str], separator: str = ", ", most: int = 20) -> str:
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


def warn(message: str) -> None:
    """Warns at the line of the user's code that called lowtide."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("lowtide.", "torch.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
