"""Queues reads from files into tensors, and then runs them all in file order."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from lowtide import _core
from lowtide._errors import CorruptError, join_truncated
from lowtide._io.loading.stored import FileEntry, StoredFile, StoredTensor
from lowtide._state import slicing, tensor_info

_MAX_BATCH = 1024  # per call into C++, since each request takes memory

# The entry's number, the byte offset in it, the saved element type, and the destination.
_Request = tuple[int, int, _core.ElementType, _core.View]


class ReadQueue:
    def __init__(self, progress: _core.ProgressMeter) -> None:
        self._progress = progress
        self._staging = slicing.Staging()
        self._by_target: dict[Hashable, tuple[StoredTensor | Tensor, Tensor]] = {}
        self._entries: dict[FileEntry, None] = {}
        self._loaded: dict[Hashable, Tensor] = {}

    def add(self, source: StoredTensor | Tensor, target: Tensor, identity: Hashable = None) -> None:
        """If a tied target gets several sources, the last wins, as in `load_state_dict`."""
        if target.numel() == 0 or target.is_meta:
            return
        self._by_target[identity or tensor_info.identity_of(target)] = source, target
        if isinstance(source, StoredTensor):
            self._entries[source.entry] = None

    def new_tensor(self, stored: StoredTensor, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Allocates a tensor for `run` to fill. Views of one entry share memory."""
        if stored.is_embedded:
            tensor = torch.empty(stored.shape, dtype=dtype, device=device)
            self.add(stored, tensor)
            return tensor
        base = self._loaded.get(storage_key := (stored.entry, stored.dtype, device, dtype))
        is_whole = stored.count * stored.dtype.itemsize == stored.entry.size
        if base is None and is_whole and stored.dense_order() is not None:
            raw = torch.empty_strided(stored.shape, stored.strides, dtype=dtype, device=device)
            self.add(stored if stored.is_verbatim else replace(stored, template=None), raw)
            self._loaded[storage_key] = raw
        else:
            if base is None:
                whole = StoredTensor.whole(stored.entry, stored.dtype)
                base = self.new_tensor(whole, device, dtype)
            raw = base.as_strided(stored.shape, stored.strides, stored.offset)
        return _with_saved_attributes(stored, stored.with_flags(raw))

    def verify(self) -> list[FileEntry]:
        """Reads without changing any tensor. Returns the damaged entries."""
        self._progress.add_total(sum(entry.size for entry in self._entries))
        return _damaged(self._entries)

    def run(self) -> list[FileEntry]:
        """Fills the targets. Returns the damaged entries."""
        if not self._by_target:
            return []
        self._progress.add_total(sum(entry.size for entry in self._entries))
        _core.trim_heap()  # the memory that unpickling has freed makes room for buffers
        direct: dict[StoredFile, list[_Request]] = defaultdict(list)
        with torch.inference_mode():  # allows writes to both inference and normal tensors
            for source, target in sorted(self._by_target.values(), key=_position_in_file):
                torch.autograd.graph.increment_version(target)
                for axis in tensor_info.expanded_axes(target.shape, target.stride()):
                    source, target = source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)
                if isinstance(source, Tensor):
                    for part, values in slicing.slices(target, source):
                        part.copy_(values)
                elif (request := _direct_request(source, target)) is not None:
                    batch = direct[file := source.entry.file]
                    batch.append(request)
                    if len(batch) == _MAX_BATCH:
                        file.files.read(file.number, direct.pop(file))
                else:
                    self._copy_slices(source, target)
        for file, requests in direct.items():
            file.files.read(file.number, requests)
        return _damaged(self._entries)

    def _copy_slices(self, source: StoredTensor, target: Tensor) -> None:
        """Reads through a staging buffer, for devices and casts that C++ cannot handle."""
        max_elements = slicing.SLICE_BYTES // max(source.dtype.itemsize, target.itemsize)
        if max(source.span, source.count) <= max_elements:
            flat = self._staging.tensor([source.span], source.dtype)
            file = source.entry.file
            file.files.read(file.number, [_request(source, tensor_info.view_of(flat))])
            target.copy_(source.with_flags(flat.as_strided(source.shape, source.strides)))
            return
        axis = next(a for a in tensor_info.memory_order(source.strides) if source.shape[a] > 1)
        length, stride = source.shape[axis], source.strides[axis]
        step = max_elements // (source.count // length)
        if stride > 0:
            step = min(step, 1 + (max_elements - source.narrow(axis, 0, 1).span) // stride)
        for start in range(0, length, step := max(step, 1)):
            part = axis, start, min(step, length - start)
            self._copy_slices(source.narrow(*part), target.narrow(*part))


def damage_error(
    entries: list[FileEntry], keys: dict[FileEntry, str], outcome: str = ""
) -> CorruptError:
    names = join_truncated([keys.get(entry, repr(entry.name)) for entry in entries])
    paths = join_truncated(list({str(entry.file.path): None for entry in entries}))
    return CorruptError(f"{paths} is damaged: the checksum fails for {names}{outcome}")


def _position_in_file(read: tuple[StoredTensor | Tensor, Tensor]) -> tuple[int, ...]:
    source = read[0]
    if isinstance(source, Tensor):
        return ()
    return source.entry.file.number, source.entry.number, source.offset


def _request(source: StoredTensor, view: _core.View) -> _Request:
    start = source.offset * source.dtype.itemsize
    return source.entry.number, start, tensor_info.element_of(source.dtype), view


def _direct_request(source: StoredTensor, target: Tensor) -> _Request | None:
    """A request for C++ to read straight into the target, if it can."""
    order = source.dense_order()
    if order is None or not source.is_verbatim or not tensor_info.is_addressable(target):
        return None
    if not tensor_info.kernels_can_cast(source.dtype, target.dtype):
        return None
    is_in_order = order == sorted(order)
    return _request(source, tensor_info.view_of(target if is_in_order else target.permute(order)))


def _damaged(entries: Iterable[FileEntry]) -> list[FileEntry]:
    by_file: dict[StoredFile, dict[int, FileEntry]] = defaultdict(dict)
    for entry in entries:
        by_file[entry.file][entry.number] = entry
    return [
        numbered[number]
        for file, numbered in by_file.items()
        for number in file.files.damaged(file.number, list(numbered))
    ]


def _with_saved_attributes(stored: StoredTensor, tensor: Tensor) -> Tensor:
    """Gives a new tensor the class, `requires_grad` and attributes that it was saved with."""
    template = stored.template
    if isinstance(template, torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, template.requires_grad)
        vars(tensor).update(vars(template))
        return tensor
    if template is not None and template.requires_grad:
        return tensor.detach().requires_grad_()
    return tensor if tensor._base is None else tensor.detach()
