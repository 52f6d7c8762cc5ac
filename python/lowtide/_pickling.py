"""Turns nested state into the records of a torch.save file, without touching the tensors' data."""

import io
import pickle
import sys
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lowtide import _dtensors, _tensors, _trees, _values
from lowtide._errors import UnsupportedError
from lowtide._values import Concat, Deferred, Value


@dataclass(eq=False, slots=True)
class Blob:
    """What becomes one storage of the file."""

    value: Value  # its elements, in row order
    dtype: torch.dtype  # the value's, unless that holds a whole storage as bytes


@dataclass
class Pickled:
    data: bytes
    # Each storage's value and the dtype to write it as. The pickle refers to them by position.
    storages: list[tuple[Value, torch.dtype]]


def pickled(state: Any, dtype: torch.dtype | None = None) -> Pickled:
    try:
        pickler = _Pickler({}, dtype)
        result = pickler.run(state)
        # Only now is it known which tensors overlap, which is rare enough to start again for.
        shared = _share_overlapping(list(pickler.windows.values()))
        return _Pickler(shared, dtype).run(state) if shared else result
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise UnsupportedError(f"{_first_unpicklable(state)} cannot be saved: {error}") from error


def _first_unpicklable(state: Any) -> str:
    try:
        for key, leaf in _trees.leaves(state, "state"):
            try:
                _Pickler({}, None).run(leaf)
            except Exception:
                return key
    except RecursionError:
        pass
    return "the state"


@dataclass(slots=True)
class _Window:
    """The part of a storage that one tensor reaches, in bytes."""

    identity: Hashable
    tensor: Tensor
    dtype: torch.dtype
    start: int
    end: int

    @classmethod
    def of(cls, identity: Hashable, tensor: Tensor, dtype: torch.dtype) -> "_Window":
        reached = _tensors.bytes_reached(tensor)
        return cls(identity, tensor, dtype, reached.start, reached.stop)


# For each tensor that overlaps another: their common blob, and where in it the tensor starts.
_Shared = dict[Hashable, tuple[Blob, int]]


def _share_overlapping(windows: list[_Window]) -> _Shared:
    by_storage = defaultdict(list)
    for window in windows:
        tensor = window.tensor
        kind = window.dtype, tensor.is_conj(), tensor.is_neg()
        by_storage[tensor.untyped_storage()._cdata, kind].append(window)

    shared: _Shared = {}
    for neighbours in by_storage.values():
        groups: list[list[_Window]] = []
        end = 0
        for window in sorted(neighbours, key=lambda window: window.start):
            if not groups or window.start >= end:
                groups.append([])
            groups[-1].append(window)
            end = max(end, window.end)
        for first, *others in groups:
            if not others:
                continue
            unit = first.tensor.itemsize
            length = (max(window.end for window in (first, *others)) - first.start) // unit
            blob = Blob(first.tensor.as_strided((length,), (1,), first.start // unit), first.dtype)
            for window in (first, *others):
                shared[window.identity] = blob, (window.start - first.start) // first.dtype.itemsize
    return shared


def _compacted(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """A tensor's own elements in the order of its memory, and the strides that undo that."""
    if tensor.is_contiguous():
        return tensor, tensor.stride()
    expanded = _tensors.expanded_axes(tensor.shape, tensor.stride())
    for axis in expanded:
        tensor = tensor.narrow(axis, 0, 1)
    strides = _tensors.compact_strides(tensor.shape, tensor.stride())
    strides = tuple(0 if axis in expanded else stride for axis, stride in enumerate(strides))
    return tensor.permute(_tensors.memory_order(tensor.stride())), strides


def _storage_class(dtype: torch.dtype) -> Any:
    """Newer dtypes have none of their own."""
    name = torch.storage._dtype_to_storage_type_map().get(dtype)
    return getattr(torch, name) if name else torch.UntypedStorage


class _Pickler(pickle.Pickler):
    """Sparse and quantised tensors and subclasses reduce themselves, as for torch.save, to plain
    tensors and storages. Those are taken here."""

    def __init__(self, shared: _Shared, dtype: torch.dtype | None) -> None:
        self._output = io.BytesIO()
        super().__init__(self._output, protocol=2)  # what weights_only reads
        self._shared = shared
        self._dtype = dtype
        self._own: dict[Hashable, Blob] = {}
        self._layouts: dict[Any, Any] = {}  # the pickle writes and remembers each tuple once
        self._numbers: dict[Blob, int] = {}
        self.windows: dict[Hashable, _Window] = {}

    def run(self, state: Any) -> Pickled:
        self.dump(state)
        storages = [(blob.value, self._written(blob.value.dtype)) for blob in self._numbers]
        return Pickled(self._output.getvalue(), storages)

    def _written(self, dtype: torch.dtype) -> torch.dtype:
        return _tensors.cast_to(self._dtype, dtype)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Concat | Deferred):
            _values.check_streamable("it", value)
            strides = _tensors.dense_strides(value.shape)
            return self._rebuilding(Blob(value, value.dtype), 0, value.shape, strides, False)
        if _dtensors.is_dtensor(value):
            raise UnsupportedError(f"it is {_values.ONLY_A_SHARD}")
        if not isinstance(value, Tensor) or isinstance(value, torch.nn.Parameter):
            return NotImplemented
        if value.is_meta or _tensors.odd_kind(value):
            return NotImplemented
        if _tensors.has_opaque_storage(value):
            return self._reduce_tensor(value)
        if type(value) is not Tensor and self._dtype is None:
            return NotImplemented
        function, arguments = self._reduce_tensor(value)
        if type(value) is Tensor and not vars(value):
            return function, arguments
        return torch._tensor._rebuild_from_type_v2, (function, type(value), arguments, vars(value))

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, tuple[Any, ...]]:
        _values.check_streamable("it", tensor)
        identity = _tensors.identity_of(tensor)
        if identity in self._shared:
            (blob, offset), strides = self._shared[identity], tensor.stride()
        else:
            elements, strides = _compacted(tensor)
            blob, offset = self._own_blob(identity, tensor, Blob(elements, tensor.dtype)), 0
        return self._rebuilding(blob, offset, tensor.shape, strides, tensor.requires_grad)

    def _own_blob(self, identity: Hashable, tensor: Tensor, blob: Blob) -> Blob:
        if tensor.numel() > 0 and identity not in self.windows:
            self.windows[identity] = _Window.of(identity, tensor, blob.dtype)
        return self._own.setdefault(identity, blob)

    def _blob_of_storage(self, storage: Any) -> Blob:
        dtype = torch.uint8
        if isinstance(storage, torch.TypedStorage):
            dtype, storage = storage.dtype, storage._untyped_storage
        identity = storage._cdata, dtype
        if identity in self._shared:
            return self._shared[identity][0]
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        _values.check_streamable("it", whole)
        return self._own_blob(identity, whole, Blob(whole, dtype))

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _trees.PRIMITIVES:
            return None
        if isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            value = self._blob_of_storage(value)
        if not isinstance(value, Blob):
            return None
        number = self._numbers.setdefault(value, len(self._numbers))
        storage_class = _storage_class(self._written(value.dtype))
        length = _values.size_of(value.value, self._written(value.value.dtype))
        if storage_class is not torch.UntypedStorage:
            length //= self._written(value.dtype).itemsize
        device = value.value.device if isinstance(value.value, Tensor) else _tensors.CPU
        return "storage", storage_class, str(number), sys.intern(str(device)), length

    def _rebuilding(
        self, blob: Blob, offset: int, shape: torch.Size, strides: tuple[int, ...], grad: bool
    ) -> tuple[Any, tuple[Any, ...]]:
        layout = tuple(shape), strides
        arguments = blob, offset, *self._layouts.setdefault(layout, layout), grad, None  # no hooks
        dtype = self._written(blob.dtype)
        if _storage_class(dtype) is torch.UntypedStorage:
            return torch._utils._rebuild_tensor_v3, (*arguments, dtype)
        return torch._utils._rebuild_tensor_v2, arguments
