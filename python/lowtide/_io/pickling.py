"""Pickles nested state in torch.save's format, without reading or copying any tensor's data."""

import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lowtide._errors import UnsupportedError
from lowtide._state import CPU, dtensors, lazy_values, tensor_info, trees
from lowtide._state.lazy_values import DTENSOR_REASON, Concat, Deferred, TensorLike

# A second pickle of the same state and storages, as plain data and a table of types. With it `load`
# reads paths, dataclasses and the like without running code, while `torch.load` gets the objects.
TWIN_RECORD = "plain.pkl"


@dataclass(eq=False, slots=True)
class _Storage:
    """The contents of one storage in the file."""

    value: TensorLike  # the elements, in row-major order
    dtype: torch.dtype  # differs from value.dtype if the value is a byte view of a storage


@dataclass
class PickledState:
    data: bytes
    # Each storage's value and the dtype to write it as. The pickle refers to them by position.
    storages: list[tuple[TensorLike, torch.dtype]]
    twin: bytes | None = None


def pickle_state(state: Any, dtype: torch.dtype | None = None, twin: Any = None) -> PickledState:
    try:
        pickler = _Pickler({}, dtype)
        result = pickler.run(state, twin)
        # Overlaps are known only after a full pass. They are rare, so just pickle again.
        shared = _share_overlapping(list(pickler.extents.values()))
        return _Pickler(shared, dtype).run(state, twin) if shared else result
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise UnsupportedError(f"{_first_unpicklable(state)} cannot be saved: {error}") from error


def _first_unpicklable(state: Any) -> str:
    try:
        for key, leaf in trees.leaves(state, "state"):
            try:
                _Pickler({}, None).run(leaf)
            except Exception:
                return key
    except RecursionError:
        pass
    return "the state"


@dataclass(slots=True)
class _Extent:
    """The byte range of a storage that one tensor spans."""

    identity: Hashable
    tensor: Tensor
    dtype: torch.dtype
    start: int
    end: int


# For each tensor that overlaps another: their shared storage, and the tensor's offset in it.
_SharedStorages = dict[Hashable, tuple[_Storage, int]]


def _share_overlapping(extents: list[_Extent]) -> _SharedStorages:
    by_storage = defaultdict(list)
    for extent in extents:
        tensor = extent.tensor
        kind = extent.dtype, tensor.is_conj(), tensor.is_neg()
        by_storage[tensor.untyped_storage()._cdata, kind].append(extent)

    shared: _SharedStorages = {}
    for neighbours in by_storage.values():
        groups: list[list[_Extent]] = []
        end = 0
        for extent in sorted(neighbours, key=lambda extent: extent.start):
            if not groups or extent.start >= end:
                groups.append([])
            groups[-1].append(extent)
            end = max(end, extent.end)
        for first, *others in groups:
            if not others:
                continue
            unit = first.tensor.itemsize
            length = (max(extent.end for extent in (first, *others)) - first.start) // unit
            union = first.tensor.as_strided((length,), (1,), first.start // unit)
            storage = _Storage(union, first.dtype)
            for extent in (first, *others):
                offset = (extent.start - first.start) // first.dtype.itemsize
                shared[extent.identity] = storage, offset
    return shared


def _compacted(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor's distinct elements in memory order, and the strides that rebuild it from them."""
    if tensor.is_contiguous():
        return tensor, tensor.stride()
    expanded = tensor_info.expanded_axes(tensor.shape, tensor.stride())
    tensor = tensor_info.without_repeats(tensor)
    strides = tensor_info.compact_strides(tensor.shape, tensor.stride())
    strides = tuple(0 if axis in expanded else stride for axis, stride in enumerate(strides))
    return tensor.permute(tensor_info.memory_order(tensor.stride())), strides


def _storage_class(dtype: torch.dtype) -> Any:
    """Newer dtypes have no typed storage class."""
    name = torch.storage._dtype_to_storage_type_map().get(dtype)
    return getattr(torch, name) if name else torch.UntypedStorage


class _Pickler(pickle.Pickler):
    """Intercepts plain tensors and storages. Sparse and quantised tensors and subclasses first
    reduce themselves to those, as they do for torch.save."""

    def __init__(self, shared: _SharedStorages, dtype: torch.dtype | None) -> None:
        self._output = io.BytesIO()
        super().__init__(self._output, protocol=2)  # the protocol that weights_only reads
        self._shared = shared
        self._dtype = dtype
        self._unshared: dict[Hashable, _Storage] = {}
        self._layouts: dict[Any, Any] = {}  # interned, so that each tuple is pickled once
        self._indexes: dict[_Storage, int] = {}
        self.extents: dict[Hashable, _Extent] = {}

    def run(self, state: Any, twin: Any = None) -> PickledState:
        data = self._pickle(state)
        twin_data = None if twin is None else self._pickle(twin)
        storages = [(each.value, self._written_dtype(each.value.dtype)) for each in self._indexes]
        return PickledState(data, storages, twin_data)

    def _pickle(self, value: Any) -> bytes:
        self.clear_memo()
        self._output.seek(0)
        self.dump(value)
        self._output.truncate()
        return self._output.getvalue()

    def _written_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return tensor_info.dtype_after_cast(self._dtype, dtype)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Concat | Deferred):
            lazy_values.check_streamable("it", value)
            strides = tensor_info.dense_strides(value.shape)
            storage = self._unshared.setdefault(value, _Storage(value, value.dtype))
            return self._rebuild_call(storage, 0, value.shape, strides, False)
        if dtensors.is_dtensor(value):
            raise UnsupportedError(f"it is {DTENSOR_REASON}")
        if not isinstance(value, Tensor) or isinstance(value, torch.nn.Parameter):
            return NotImplemented
        if value.is_meta or tensor_info.special_kind(value):
            return NotImplemented
        if tensor_info.has_opaque_storage(value):
            return self._reduce_tensor(value)
        if type(value) is not Tensor and self._dtype is None:
            return NotImplemented
        function, arguments = self._reduce_tensor(value)
        if type(value) is Tensor and not vars(value):
            return function, arguments
        return torch._tensor._rebuild_from_type_v2, (function, type(value), arguments, vars(value))

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, tuple[Any, ...]]:
        lazy_values.check_streamable("it", tensor)
        identity = tensor_info.identity_of(tensor)
        if identity in self._shared:
            (storage, offset), strides = self._shared[identity], tensor.stride()
        else:
            elements, strides = _compacted(tensor)
            storage, offset = self._register(identity, tensor, _Storage(elements, tensor.dtype)), 0
        return self._rebuild_call(storage, offset, tensor.shape, strides, tensor.requires_grad)

    def _register(self, identity: Hashable, tensor: Tensor, storage: _Storage) -> _Storage:
        if tensor.numel() > 0 and identity not in self.extents:
            span = tensor_info.byte_range(tensor)
            self.extents[identity] = _Extent(identity, tensor, storage.dtype, span.start, span.stop)
        return self._unshared.setdefault(identity, storage)

    def _convert_storage(self, torch_storage: Any) -> _Storage:
        dtype = torch.uint8
        if isinstance(torch_storage, torch.TypedStorage):
            dtype, torch_storage = torch_storage.dtype, torch_storage._untyped_storage
        identity = torch_storage._cdata, dtype
        if identity in self._shared:
            return self._shared[identity][0]
        whole = tensor_info.storage_bytes(torch_storage)
        lazy_values.check_streamable("it", whole)
        return self._register(identity, whole, _Storage(whole, dtype))

    def persistent_id(self, value: Any) -> Any:
        if type(value) in trees.PRIMITIVES:
            return None
        if isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            value = self._convert_storage(value)
        if not isinstance(value, _Storage):
            return None
        index = self._indexes.setdefault(value, len(self._indexes))
        storage_class = _storage_class(self._written_dtype(value.dtype))
        length = lazy_values.size_of(value.value, self._written_dtype(value.value.dtype))
        if storage_class is not torch.UntypedStorage:
            length //= self._written_dtype(value.dtype).itemsize
        device = value.value.device if isinstance(value.value, Tensor) else CPU
        return "storage", storage_class, str(index), sys.intern(str(device)), length

    def _rebuild_call(
        self, data: _Storage, offset: int, shape: torch.Size, strides: tuple[int, ...], grad: bool
    ) -> tuple[Any, tuple[Any, ...]]:
        layout = tuple(shape), strides
        layout = self._layouts.setdefault(layout, layout)
        arguments = data, offset, *layout, grad, None  # None: no backward hooks
        dtype = self._written_dtype(data.dtype)
        if _storage_class(dtype) is torch.UntypedStorage:
            return torch._utils._rebuild_tensor_v3, (*arguments, dtype)
        return torch._utils._rebuild_tensor_v2, arguments
