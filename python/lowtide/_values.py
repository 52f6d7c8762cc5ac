"""What a save can write: tensors, and values that never exist whole."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from lowtide import _core, _dtensors, _tensors
from lowtide._errors import MismatchError, UnsupportedError, UsageError

_WORTH_TRIMMING = 2**20

ONLY_A_SHARD = (
    "a DTensor, of which this process has only a shard; save it with lowtide.Checkpoints on every "
    "rank, or save its full_tensor()"
)


@dataclass(frozen=True, eq=False)
class Deferred:
    compute: Callable[[], "Value"]
    shape: torch.Size
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Concat:
    parts: tuple["Value", ...]
    dim: int
    shape: torch.Size
    dtype: torch.dtype


Value = Tensor | Deferred | Concat


def deferred(compute: Callable[[], Value], shape: Sequence[int], dtype: torch.dtype) -> Deferred:
    """A value for `save` and `sha256` that is computed when its turn comes, and then dropped."""
    if not callable(compute):
        raise TypeError(f"compute must be a function, not {type(compute).__name__}")
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    size = torch.Size(shape)
    if any(length < 0 for length in size):
        raise UsageError(f"the shape {list(size)} has a negative length")
    return Deferred(compute, size, dtype)


def concat(tensors: Iterable[Value], dim: int = 0) -> Concat:
    """A value for `save` and `sha256` that equals `torch.cat(tensors, dim)`, without the copy."""
    parts = tuple(tensors)
    if not parts:
        raise UsageError("concat needs at least one tensor")
    for part in parts:
        if not isinstance(part, Value):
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


def size_of(value: Value, dtype: torch.dtype) -> int:
    return math.prod(value.shape) * dtype.itemsize


def check_streamable(key: str, value: Value) -> None:
    if isinstance(value, Concat):
        for part in value.parts:
            check_streamable(key, part)
    elif isinstance(value, Tensor):
        if _dtensors.is_dtensor(value):
            raise UnsupportedError(f"{key} is {ONLY_A_SHARD}")
        if kind := _tensors.odd_kind(value):
            raise UnsupportedError(f"{key} is {kind}, which only a torch file (.pt) can hold")
        if reason := _tensors.why_no_data(value):
            raise UnsupportedError(f"{key} is {reason}")


class Pourer:
    """Hands a value's elements to C++ in row order, as CPU tensors that the kernels can cast."""

    def __init__(self, take: Callable[[Tensor, torch.dtype], None]) -> None:
        self._take = take
        self._staging = _tensors.Staging()
        self._cast_staging = _tensors.Staging()

    def pour(self, key: str, value: Value, dtype: torch.dtype) -> None:
        if isinstance(value, Deferred):
            self.pour(key, _computed(key, value), dtype)
        elif isinstance(value, Concat) and _parts_follow_each_other(value):
            for part in value.parts:
                self.pour(key, part, dtype)
        elif (
            isinstance(value, Tensor)
            and _tensors.is_addressable(value)
            and _tensors.kernels_can_cast(value.dtype, dtype)
        ):
            check_streamable(key, value)  # again: a deferred value may have freed it since
            self._take(value, dtype)
        elif 0 not in value.shape:
            self._pour_slices(_all_computed(key, value), dtype)

    def _pour_slices(self, value: Tensor | Concat, dtype: torch.dtype) -> None:
        most = _tensors.SLICE_BYTES // max(value.dtype.itemsize, dtype.itemsize)
        for box in _tensors.boxes(value.shape, most):
            piece = self._staging.tensor([length for _, length in box], value.dtype)
            _copy_box(value, box, piece)
            if not _tensors.kernels_can_cast(value.dtype, dtype):
                piece = self._cast_staging.tensor(piece.shape, dtype).copy_(piece)
            self._take(piece, dtype)


def _parts_follow_each_other(value: Concat) -> bool:
    is_outermost = math.prod(value.shape[: value.dim]) == 1
    return is_outermost and all(part.dtype == value.dtype for part in value.parts)


def _computed(key: str, value: Deferred) -> Value:
    if size_of(value, value.dtype) >= _WORTH_TRIMMING:
        _core.trim_heap()  # or malloc keeps several earlier results, in holes that it cannot reuse
    result = value.compute()
    if not isinstance(result, Value):
        raise TypeError(f"{key} was computed as a {type(result).__name__}, not a tensor")
    check_streamable(key, result)
    if result.shape != value.shape or result.dtype != value.dtype:
        raise MismatchError(
            f"{key} was declared as {list(value.shape)} of {value.dtype}, "
            f"but computed as {list(result.shape)} of {result.dtype}"
        )
    return result


def _all_computed(key: str, value: Value) -> Tensor | Concat:
    if isinstance(value, Deferred):
        return _all_computed(key, _computed(key, value))
    if isinstance(value, Concat):
        return replace(value, parts=tuple(_all_computed(key, part) for part in value.parts))
    return value


def _copy_box(value: Value, box: _tensors.Box, out: Tensor) -> None:
    if isinstance(value, Tensor):
        out.copy_(_tensors.cut(value, box))
        return
    assert isinstance(value, Concat)
    if out.dtype != value.dtype:  # an inner concat rounds to its own dtype first
        inner = torch.empty(out.shape, dtype=value.dtype, device=_tensors.CPU)
        _copy_box(value, box, inner)
        out.copy_(inner)
        return
    dim = value.dim
    start, length = box[dim]
    for part in value.parts:
        first, end = max(start, 0), min(start + length, part.shape[dim])
        if first < end:
            share = (*box[:dim], (first, end - first), *box[dim + 1 :])
            _copy_box(part, share, out.narrow(dim, first - start, end - first))
        start -= part.shape[dim]
