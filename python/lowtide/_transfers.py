"""Collects what is to be read into which tensor, and then reads it all in one pass."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lowtide import _core, _tensors
from lowtide._errors import CorruptError, some_of
from lowtide._stored import Entry, File, Stored

_MOST_REQUESTS = 1024  # at a time, since each takes memory


class Transfers:
    def __init__(self, ticker: _core.Ticker) -> None:
        self._ticker = ticker
        self._staging = _tensors.Staging()
        self._by_target: dict[Hashable, tuple[Stored | Tensor, Tensor]] = {}
        self._entries: dict[Entry, None] = {}
        self._loaded: dict[Hashable, Tensor] = {}

    def add(self, source: Stored | Tensor, target: Tensor, identity: Hashable = None) -> None:
        """Of several sources for one tied target the last counts, as in `load_state_dict`."""
        if target.numel() == 0 or target.is_meta:
            return
        self._by_target[identity or _tensors.identity_of(target)] = source, target
        if isinstance(source, Stored):
            self._entries[source.entry] = None

    def new_tensor(self, stored: Stored, device: torch.device, dtype: torch.dtype) -> Tensor:
        """A tensor that `run` fills. Those that share an entry share memory, as in `torch.load`."""
        if stored.is_enveloped:
            own = torch.empty(stored.shape, dtype=dtype, device=device)
            self.add(stored, own)
            return own
        base = self._loaded.get(place := (stored.entry, stored.dtype, device, dtype))
        is_whole = stored.count * stored.dtype.itemsize == stored.entry.size
        if base is None and is_whole and stored.dense_order() is not None:
            raw = torch.empty_strided(stored.shape, stored.strides, dtype=dtype, device=device)
            self.add(stored if stored.is_verbatim else replace(stored, template=None), raw)
            self._loaded[place] = raw
        else:
            if base is None:
                base = self.new_tensor(Stored.whole(stored.entry, stored.dtype), device, dtype)
            raw = base.as_strided(stored.shape, stored.strides, stored.offset)
        return _dressed(stored, stored.with_flags(raw))

    def verify(self) -> list[Entry]:
        """Reads without changing anything. Returns the entries that are damaged."""
        self._ticker.expect(sum(entry.size for entry in self._entries))
        return _damaged(self._entries)

    def run(self) -> list[Entry]:
        """Returns the entries that turned out to be damaged."""
        if not self._by_target:
            return []
        self._ticker.expect(sum(entry.size for entry in self._entries))
        _core.trim_heap()  # what unpickling has freed makes room for the buffers
        direct: dict[File, list[Any]] = defaultdict(list)
        with torch.inference_mode():  # which may write to tensors made in it or out of it
            for source, target in sorted(self._by_target.values(), key=_place_in_file):
                torch.autograd.graph.increment_version(target)
                for axis in _tensors.expanded_axes(target.shape, target.stride()):
                    source, target = source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)
                if isinstance(source, Tensor):
                    for part, values in _tensors.slices(target, source):
                        part.copy_(values)
                elif (request := _direct_request(source, target)) is not None:
                    batch = direct[file := source.entry.file]
                    batch.append(request)
                    if len(batch) == _MOST_REQUESTS:
                        file.files.read(file.number, direct.pop(file))
                else:
                    self._copy_slices(source, target)
        for file, requests in direct.items():
            file.files.read(file.number, requests)
        return _damaged(self._entries)

    def _copy_slices(self, source: Stored, target: Tensor) -> None:
        """The way to other devices, and for what else the kernels leave to torch."""
        most = _tensors.SLICE_BYTES // max(source.dtype.itemsize, target.itemsize)
        if max(source.span, source.count) <= most:
            flat = self._staging.tensor([source.span], source.dtype)
            file = source.entry.file
            file.files.read(file.number, [_request(source, _tensors.view_of(flat))])
            target.copy_(source.with_flags(flat.as_strided(source.shape, source.strides)))
            return
        axis = next(a for a in _tensors.memory_order(source.strides) if source.shape[a] > 1)
        length, stride = source.shape[axis], source.strides[axis]
        step = most // (source.count // length)
        if stride > 0:
            step = min(step, 1 + (most - source.narrow(axis, 0, 1).span) // stride)
        for start in range(0, length, step := max(step, 1)):
            part = axis, start, min(step, length - start)
            self._copy_slices(source.narrow(*part), target.narrow(*part))


def damage_error(entries: list[Entry], keys: dict[Entry, str], outcome: str = "") -> CorruptError:
    names = some_of([keys.get(entry, repr(entry.name)) for entry in entries])
    paths = some_of(list({str(entry.file.path): None for entry in entries}))
    return CorruptError(f"{paths} is damaged: the checksum fails for {names}{outcome}")


def _place_in_file(transfer: tuple[Stored | Tensor, Tensor]) -> tuple[int, ...]:
    source = transfer[0]
    if isinstance(source, Tensor):
        return ()
    return source.entry.file.number, source.entry.number, source.offset


def _request(source: Stored, view: _core.View) -> tuple[int, int, _core.Element, _core.View]:
    start = source.offset * source.dtype.itemsize
    return source.entry.number, start, _tensors.element_of(source.dtype), view


def _direct_request(
    source: Stored, target: Tensor
) -> tuple[int, int, _core.Element, _core.View] | None:
    order = source.dense_order()
    if order is None or not source.is_verbatim or not _tensors.is_addressable(target):
        return None
    if not _tensors.kernels_can_cast(source.dtype, target.dtype):
        return None
    is_in_order = order == sorted(order)
    return _request(source, _tensors.view_of(target if is_in_order else target.permute(order)))


def _damaged(entries: Iterable[Entry]) -> list[Entry]:
    by_file: dict[File, dict[int, Entry]] = defaultdict(dict)
    for entry in entries:
        by_file[entry.file][entry.number] = entry
    return [
        numbered[number]
        for file, numbered in by_file.items()
        for number in file.files.damaged(file.number, list(numbered))
    ]


def _dressed(stored: Stored, tensor: Tensor) -> Tensor:
    template = stored.template
    if isinstance(template, torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, template.requires_grad)
        vars(tensor).update(vars(template))
        return tensor
    if template is not None and template.requires_grad:
        return tensor.detach().requires_grad_()
    return tensor if tensor._base is None else tensor.detach()
