"""A tensor's kind and memory layout, and how to describe both to the C++ kernels."""

import functools
from collections.abc import Hashable, Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from lowtide import _core
from lowtide._state import dtensors, storage_marks

PLAIN_CLASSES = Tensor, torch.nn.Parameter

_FLOAT_TYPES = {
    torch.float32: _core.FloatType.f32,
    torch.float16: _core.FloatType.f16,
    torch.bfloat16: _core.FloatType.bf16,
}


@functools.cache
def element_of(dtype: torch.dtype) -> _core.ElementType:
    return _core.ElementType(dtype.itemsize, _FLOAT_TYPES.get(dtype, _core.FloatType.none))


def kernels_can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    return source == target or (source in _FLOAT_TYPES and target in _FLOAT_TYPES)


def dtype_after_cast(requested: torch.dtype | None, dtype: torch.dtype) -> torch.dtype:
    """Applies a `dtype=` argument, which affects only floating-point tensors."""
    return requested if requested is not None and dtype.is_floating_point else dtype


def is_addressable(tensor: Tensor) -> bool:
    """Whether C++ can read the tensor's values directly at its address."""
    return tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def view_of(tensor: Tensor) -> _core.View:
    """The view holds only an address, so the caller must keep the tensor alive."""
    return _core.View(tensor.data_ptr(), element_of(tensor.dtype), tensor.shape, tensor.stride())


def special_kind(tensor: Tensor) -> str | None:
    """Describes a tensor that is not a plain strided array, for messages. None if it is one."""
    if type(tensor) not in PLAIN_CLASSES:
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
    return isinstance(value, Tensor) and not special_kind(value)


def has_opaque_storage(tensor: Tensor) -> bool:
    """An out-of-tree backend may keep values outside the storage, and use a tensor subclass."""
    return not tensor.is_cpu and tensor.device.type == torch._C._get_privateuse1_backend_name()


def why_no_data(tensor: Tensor) -> str | None:
    if tensor.is_meta:
        return "on the meta device, which holds no data"
    if reason := storage_marks.mark_of(tensor):
        return reason
    if has_opaque_storage(tensor) or tensor.untyped_storage().nbytes() >= byte_range(tensor).stop:
        return None
    needs_none = tensor.numel() == 0 or tensor._is_zerotensor()
    return None if needs_none else "a tensor whose storage has been freed"


def why_unusable_shard(dtensor: Tensor) -> str | None:
    """Why this rank's shard cannot be saved or loaded into. None if it can."""
    local = dtensors.local_shard(dtensor)
    if kind := special_kind(local):
        return f"a DTensor whose shard is {kind}"
    return why_no_data(local) or dtensors.why_not_a_box(dtensor)


def identity_of(tensor: Tensor) -> Hashable:
    """A key that is equal for identical views of one storage. Valid while the tensors live."""
    tensor = dtensors.local_shard(tensor)
    if has_opaque_storage(tensor) and tensor.untyped_storage().nbytes() == 0:
        return id(tensor)
    # One flat tuple saves memory: a large model has ten thousand of these keys.
    origin = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.dtype
    return *origin, tensor.is_conj(), tensor.is_neg(), *tensor.shape, *tensor.stride()


def span_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from the first to the last, gaps included."""
    if 0 in shape:
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def byte_range(tensor: Tensor) -> range:
    """The bytes of its storage that the tensor spans."""
    span = tensor.numel() if tensor.is_contiguous() else span_of(tensor.shape, tensor.stride())
    offset, unit = int(tensor.storage_offset()), tensor.itemsize
    return range(offset * unit, (offset + span) * unit)


def storage_bytes(storage: torch.UntypedStorage) -> Tensor:
    """A uint8 view of the whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@functools.lru_cache(1024)  # a model has few shapes, so its tensors can share the result
def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes, from the largest stride to the smallest."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def compact_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides without gaps or overlap that keep the axes' order in memory."""
    order = memory_order(strides)
    by_axis = dict(zip(order, dense_strides(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(by_axis[axis] for axis in range(len(order)))


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements are contiguous in some order of the axes."""
    axes = zip(shape, strides, compact_strides(shape, strides), strict=True)
    return all(length == 1 or stride == compact for length, stride, compact in axes)


def expanded_axes(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [axis for axis, stride in enumerate(strides) if stride == 0 and shape[axis] > 1]


def empty_like(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A dense tensor with the same axis order in memory, or a DTensor with the same sharding."""
    if dtensors.is_dtensor(tensor):
        return torch.empty_like(tensor, dtype=dtype, device=device)
    strides = compact_strides(tensor.shape, tensor.stride())
    return torch.empty_strided(tensor.shape, strides, dtype=dtype, device=device)


def without_repeats(tensor: Tensor) -> Tensor:
    """A view in which each expanded axis has a length of 1."""
    for axis in expanded_axes(tensor.shape, tensor.stride()):
        tensor = tensor.narrow(axis, 0, 1)
    return tensor
