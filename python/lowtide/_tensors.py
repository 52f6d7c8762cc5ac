"""What the pipeline needs to know about a tensor, and how it is cut into slices."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from lowtide import _core, _displaced, _dtensors

CPU = torch.device("cpu")

# The most that passes through torch's `copy_` at once. It also bounds a device's scratch space.
SLICE_BYTES = 2 * 2**20

_REALS = {
    torch.float32: _core.Real.f32,
    torch.float16: _core.Real.f16,
    torch.bfloat16: _core.Real.bf16,
}

# The start and length along each axis.
Box = tuple[tuple[int, int], ...]


@functools.cache
def element_of(dtype: torch.dtype) -> _core.Element:
    return _core.Element(dtype.itemsize, _REALS.get(dtype, _core.Real.none))


def kernels_can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    return source == target or (source in _REALS and target in _REALS)


def cast_to(wanted: torch.dtype | None, own: torch.dtype) -> torch.dtype:
    """What a `dtype=` argument makes of a tensor's own: it only touches floating ones."""
    return wanted if wanted is not None and own.is_floating_point else own


def is_addressable(tensor: Tensor) -> bool:
    """Whether its values are simply what C++ finds at its address."""
    return tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def view_of(tensor: Tensor) -> _core.View:
    """The caller keeps the tensor alive."""
    return _core.View(tensor.data_ptr(), element_of(tensor.dtype), tensor.shape, tensor.stride())


def odd_kind(tensor: Tensor) -> str | None:
    """What a tensor is, if it is not just a strided array of its values."""
    if torch.nn.parameter.is_lazy(tensor):
        return "a lazy module's tensor that has no shape yet"
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"a {type(tensor).__name__}"
    if tensor.is_nested:
        return "a nested tensor"
    if tensor.layout is not torch.strided:
        return f"a {str(tensor.layout).removeprefix('torch.')} tensor"
    return "a quantised tensor" if tensor.is_quantized else None


def is_strided(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and not odd_kind(value)


def has_opaque_storage(tensor: Tensor) -> bool:
    """A backend from outside torch may keep its values anywhere, and have its own tensor class."""
    return not tensor.is_cpu and tensor.device.type == torch._C._get_privateuse1_backend_name()


def why_no_data(tensor: Tensor) -> str | None:
    if tensor.is_meta:
        return "on the meta device, which holds no data"
    if reason := _displaced.why(tensor):
        return reason
    if tensor.numel() == 0 or has_opaque_storage(tensor) or tensor._is_zerotensor():
        return None
    if tensor.untyped_storage().nbytes() < bytes_reached(tensor).stop:
        return "a tensor whose storage has been freed"
    return None


def why_no_shard(dtensor: Tensor) -> str | None:
    """Why this rank's part of it cannot be saved or filled."""
    local = _dtensors.local_of(dtensor)
    if kind := odd_kind(local):
        return f"a DTensor whose shard is {kind}"
    return why_no_data(local) or _dtensors.why_no_box(dtensor)


def identity_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same view of the same memory, while they live."""
    tensor = _dtensors.local_of(tensor)
    if has_opaque_storage(tensor) and tensor.untyped_storage().nbytes() == 0:
        return id(tensor)
    # Flat and small, since a large model's state has ten thousand of these.
    place = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.dtype
    return *place, tensor.is_conj(), tensor.is_neg(), *tensor.shape, *tensor.stride()


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def bytes_reached(tensor: Tensor) -> range:
    """The part of its storage that it lies in."""
    span = tensor.numel() if tensor.is_contiguous() else span_of(tensor.shape, tensor.stride())
    offset, unit = int(tensor.storage_offset()), tensor.itemsize
    return range(offset * unit, (offset + span) * unit)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def compact_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides without gaps or overlap, for axes in the same order in memory."""
    order = memory_order(strides)
    by_axis = dict(zip(order, dense_strides([shape[axis] for axis in order]), strict=True))
    return tuple(by_axis[axis] for axis in range(len(order)))


def expanded_axes(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [axis for axis, stride in enumerate(strides) if stride == 0 and shape[axis] > 1]


def boxes(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Cuts a shape into boxes of at most `most` elements that follow each other in row order."""
    if math.prod(shape) <= most:
        yield tuple((0, length) for length in shape)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    inner = tuple((0, length) for length in shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            cut_axis = start, min(step, shape[axis] - start)
            yield (*((index, 1) for index in outer), cut_axis, *inner)


def slices(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """The same parts of tensors of one shape, none of them larger than `SLICE_BYTES`."""
    most = SLICE_BYTES // max(tensor.itemsize for tensor in tensors)
    for box in boxes(tensors[0].shape, most):
        yield [cut(tensor, box) for tensor in tensors]


def empty_like(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Without gaps, but with its axes in the same order in memory. A DTensor's is sharded alike."""
    if _dtensors.is_dtensor(tensor):
        return torch.empty_like(tensor, dtype=dtype, device=device)
    strides = compact_strides(tensor.shape, tensor.stride())
    return torch.empty_strided(tensor.shape, strides, dtype=dtype, device=device)


def cut(tensor: Tensor, box: Box) -> Tensor:
    for axis, (start, length) in enumerate(box):
        if length != tensor.shape[axis]:
            tensor = tensor.narrow(axis, start, length)
    return tensor


class Staging:
    """A reused buffer in which slices stop on their way to or from torch."""

    def __init__(self, device: torch.device = CPU) -> None:
        self._device = device

    @functools.cached_property
    def _bytes(self) -> Tensor:
        with torch.inference_mode(False):  # it may be used outside that mode later
            return torch.empty(SLICE_BYTES, dtype=torch.uint8, device=self._device)

    def tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self._bytes.view(dtype)[: math.prod(shape)].view(tuple(shape))
