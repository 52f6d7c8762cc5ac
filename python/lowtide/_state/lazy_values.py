"""`deferred` and `concat`: values that can be saved like tensors without existing in full."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from lowtide._errors import MismatchError, UnsupportedError, UsageError
from lowtide._state import dtensors, tensor_info

DTENSOR_REASON = (
    "a DTensor, of which this process has only a shard; save it with lowtide.Checkpoints on every "
    "rank, or save its full_tensor()"
)


@dataclass(frozen=True, eq=False)
class Deferred:
    compute: Callable[[], "TensorLike"]
    shape: torch.Size
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Concat:
    parts: tuple["TensorLike", ...]
    dim: int
    shape: torch.Size
    dtype: torch.dtype


TensorLike = Tensor | Deferred | Concat


def deferred(
    compute: Callable[[], TensorLike], shape: Sequence[int], dtype: torch.dtype
) -> Deferred:
    """A value for `save` and `sha256` that is computed just before it is written, then freed.

    Args:
        compute: It takes no argument, and returns the tensor.
        shape: That tensor's shape.
        dtype: That tensor's dtype.
    """
    if not callable(compute):
        raise TypeError(f"compute must be a function, not {type(compute).__name__}")
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    size = torch.Size(shape)
    if any(length < 0 for length in size):
        raise UsageError(f"the shape {list(size)} has a negative length")
    return Deferred(compute, size, dtype)


def concat(tensors: Iterable[TensorLike], dim: int = 0) -> Concat:
    """A value for `save` and `sha256` that equals `torch.cat(tensors, dim)`, without the copy."""
    parts = tuple(tensors)
    if not parts:
        raise UsageError("concat needs at least one tensor")
    for part in parts:
        if not isinstance(part, TensorLike):
            raise TypeError(f"concat takes tensors, not {type(part).__name__}")
    shape = list(parts[0].shape)
    if not -len(shape) <= operator.index(dim) < len(shape):
        raise UsageError(f"the shape {shape} has no dim {dim}")
    dim %= len(shape)
    for part in parts:
        other = list(part.shape)
        if len(other) != len(shape) or any(
            other[axis] != shape[axis] for axis in range(len(shape)) if axis != dim
        ):
            raise MismatchError(f"cannot concat the shapes {shape} and {other} along dim {dim}")
    shape[dim] = sum(part.shape[dim] for part in parts)
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    return Concat(parts, dim, torch.Size(shape), dtype)


def size_of(value: TensorLike, dtype: torch.dtype) -> int:
    return math.prod(value.shape) * dtype.itemsize


def check_streamable(key: str, value: TensorLike) -> None:
    """Raises unless the value is a strided array whose elements can be read."""
    if isinstance(value, Concat):
        for part in value.parts:
            check_streamable(key, part)
    elif isinstance(value, Tensor):
        if dtensors.is_dtensor(value):
            raise UnsupportedError(f"{key} is {DTENSOR_REASON}")
        if kind := tensor_info.special_kind(value):
            raise UnsupportedError(f"{key} is {kind}, which only a torch file (.pt) can hold")
        if reason := tensor_info.why_no_data(value):
            raise UnsupportedError(f"{key} is {reason}")
