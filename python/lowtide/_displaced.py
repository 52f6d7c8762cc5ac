"""Marks memory that does not hold its own values while a validation lasts.

The mark is on the storage, so it shows through every view and goes when the memory does.
"""

from collections.abc import Iterable

from torch import Tensor, strided

from lowtide._errors import UsageError

SWAPPED = "swapped for its average until the lowtide.validation block ends"
PARKED = "parked until the lowtide.validation block ends"
_MARK = "_lowtide_displaced"


def mark(tensor: Tensor, reason: str | None) -> None:
    setattr(tensor.untyped_storage(), _MARK, reason)


def why(tensor: Tensor) -> str | None:
    if tensor.layout is not strided:
        return None
    try:
        return getattr(tensor.untyped_storage(), _MARK, None)
    except (RuntimeError, ValueError):  # a lazy or wrapper tensor has no storage, so no mark
        return None


def refuse(action: str, tensors: Iterable[Tensor]) -> None:
    if reason := next(filter(None, map(why, tensors)), None):
        raise UsageError(f"cannot {action}: a tensor that it needs is {reason}")
