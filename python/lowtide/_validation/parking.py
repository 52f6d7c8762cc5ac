"""Parking: moves tensors' data to the CPU or to disk, and later back into the same tensors."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from lowtide import _core
from lowtide._errors import UsageError, warn
from lowtide._io.loading.stored import ReadQueue, StoredTensor, crc_error, entries_of
from lowtide._io.progress import Bar, progress_bar
from lowtide._io.saving import plan
from lowtide._io.saving.collect import TensorRecord
from lowtide._io.saving.stream import stream
from lowtide._state import CPU, storage_marks, tensor_info, trees
from lowtide._state.stateful import wrapper_chain
from lowtide._validation.ema import EMA
from lowtide._validation.undo import defer_signals


def tensors_to_park(items: list[Any], validated: list[nn.Module]) -> list[Tensor]:
    """The items' tensors, except for those that a validated module also uses."""
    parked_modules = {
        id(layer) for item in items if isinstance(item, nn.Module) for layer in wrapper_chain(item)
    }
    if any(id(module) in parked_modules for module in validated):
        raise UsageError("a module cannot be validated and parked at once")
    needed: set[int] = set()
    pending = list(validated)
    while pending:
        module = pending.pop()
        needed.update(map(id, direct_tensors(module)))
        pending += [child for child in module.children() if id(child) not in parked_modules]
    found = {id(t): t for item in items for t in _tensors_of(item, validated) if t is not None}
    return [tensor for key, tensor in found.items() if key not in needed]


def direct_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> Iterator[Tensor]:
    """The optimizer's state, and the gradients that it would step with."""
    for group in optimizer.param_groups:
        yield from (weight.grad for weight in group["params"] if weight.grad is not None)
    state = list(optimizer.state.values())
    yield from (leaf for _, leaf in trees.leaves(state, "") if isinstance(leaf, Tensor))


def _tensors_of(item: Any, validated: list[nn.Module]) -> Iterable[Tensor | None]:
    if isinstance(item, Tensor):
        return [item]
    if isinstance(item, torch.optim.Optimizer):
        return optimizer_tensors(item)
    if isinstance(item, nn.Module):
        return [*item.parameters(), *item.buffers(), *(p.grad for p in item.parameters())]
    if isinstance(item, EMA):
        return [shadow for shadow, _ in item._pairs()]
    if item == "gradients":
        return [weight.grad for module in validated for weight in module.parameters()]
    if item is None:  # such as the gradient of a frozen weight
        return []
    raise TypeError(f"park takes optimizers, modules, tensors, an EMA or 'gradients', not {item!r}")


def disk_folder(requested: Path | None) -> Path:
    if requested is not None:
        if _core.is_in_memory(requested):
            raise UsageError(f"{requested} is kept in memory, so parking there would free none")
        return requested
    for folder in map(Path, (tempfile.gettempdir(), "/var/tmp", ".")):
        if os.access(folder, os.W_OK) and not _core.is_in_memory(folder):
            return folder
    raise UsageError("the temporary folders are kept in memory; set park_to to one on a real disk")


class SpillFile:
    """A temporary file of the tensors' values. It keeps no reference to the tensors."""

    def __init__(self, tensors: list[Tensor], folder: Path) -> None:
        records: plan.Records = {}
        self._layouts = []
        for number, tensor in enumerate(tensors):
            in_order = tensor.permute(tensor_info.memory_order(tensor.stride()))
            records[str(number)] = TensorRecord("a tensor to park", in_order, tensor.dtype)
            strides = tensor_info.compact_strides(tensor.shape, tensor.stride())
            self._layouts.append((tensor.dtype, tuple(tensor.shape), strides))
        self._bar = Bar(f"fetching from {folder}")
        self._progress = _core.ProgressMeter(self._bar)
        with (
            progress_bar(f"parking in {folder}") as progress,
            closing(_core.begin_spill(progress, folder, plan.zip_listing(records))) as staged,
        ):
            stream(records, staged)
            staged.commit()
            self._files = _core.open_spill(self._progress, staged)

    def read_back(self, tensors: list[Tensor]) -> None:
        """Call it only once, with tensors of the shapes and dtypes that were written."""
        with closing(self._files) as files, closing(self._bar):
            reads = ReadQueue(self._progress)
            stored = zip(entries_of(files, 0), self._layouts, strict=True)
            for (entry, layout), tensor in zip(stored, tensors, strict=True):
                reads.add(StoredTensor(entry, *layout), tensor)
            if damaged := reads.run():
                raise crc_error(damaged, {}, "; resume from a checkpoint")


class _StorageGroup:
    """The tensors that share one storage."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.device = tensors[0].device
        self.size = tensors[0].untyped_storage().nbytes()
        self._is_pinned = tensors[0].is_cpu and tensors[0].is_pinned()
        self.mark = storage_marks.mark_of(tensors[0])
        self._versions = [tensor._version for tensor in tensors]
        self._layouts = [(t, t.dtype, t.shape, t.stride(), t.storage_offset()) for t in tensors]

    def has_other_users(self) -> bool:
        """If so, parking would free no memory, and leave the other users with a stale copy."""
        storage = self.tensors[0].untyped_storage()
        users = torch._C._storage_Use_Count(storage._cdata) - 1  # minus the `storage` variable
        # Frozen weights may be a mapped file. They would return as memory the kernel cannot drop.
        is_frozen = any(isinstance(t, nn.Parameter) and not t.requires_grad for t in self.tensors)
        is_borrowed = self.device == CPU and (
            storage.is_shared() or (is_frozen and not storage.resizable())
        )
        return users > len(self.tensors) or is_borrowed

    def bytes(self) -> Tensor:
        return tensor_info.storage_bytes(self.tensors[0].untyped_storage())

    @torch.inference_mode(False)  # training cannot use inference tensors
    def allocate(self) -> Tensor:
        return torch.empty(
            self.size, dtype=torch.uint8, device=self.device, pin_memory=self._is_pinned
        )

    @torch.inference_mode(False)
    def move_into(self, memory: Tensor) -> None:
        for tensor, dtype, shape, strides, offset in self._layouts:
            view = torch.empty(0, dtype=dtype, device=memory.device)
            tensor.data = view.set_(memory.untyped_storage(), offset, shape, strides)
            vars(tensor).pop("_lowtide_parked", None)
        storage_marks.set_mark(memory, self.mark)

    def has_been_written(self) -> bool:
        return self._versions != [tensor._version for tensor in self.tensors]

    def fetch(self, copy: Tensor) -> None:
        self.move_into(self.allocate().copy_(copy))

    @torch.inference_mode(False)
    def release(self) -> None:
        """Leaves the tensors with no elements. Freeing the storage would crash any later access."""
        for tensor in self.tensors:
            tensor.data = torch.empty(0, dtype=tensor.dtype, device=self.device)
            storage_marks.set_mark(tensor, storage_marks.PARKED)
            vars(tensor)["_lowtide_parked"] = _Unsaveable()


class _Unsaveable:
    """As a parked tensor's attribute, it stops `torch.save` from writing an empty tensor."""

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"cannot save or copy a tensor that is {storage_marks.PARKED}")


def park(undo: ExitStack, tensors: list[Tensor], folder: Path | None, *, only_to_cpu: bool) -> None:
    groups = _movable_groups([t for t in tensors if not (only_to_cpu and t.is_cpu)])

    @undo.callback
    def warn_of_lost_writes() -> None:
        if any(group.has_been_written() for group in groups):
            warn("a tensor was changed in place while it was parked, which had no effect")

    to_disk = [group for group in groups if folder is not None or group.device == CPU]
    if to_disk:
        spill = SpillFile(_unmarked_bytes(to_disk), disk_folder(folder))
        with defer_signals():
            undo.callback(_fetch, spill, to_disk)
            for group in to_disk:
                group.release()
    for group in groups:
        if folder is None and group.device != CPU:
            copy = group.bytes().cpu()
            with defer_signals():
                undo.callback(group.fetch, copy)
                group.release()
    if groups:
        _core.trim_heap()


def _movable_groups(tensors: list[Tensor]) -> list[_StorageGroup]:
    by_storage = defaultdict(list)
    for tensor in tensors:
        is_plain = not (tensor_info.special_kind(tensor) or tensor.is_conj() or tensor.is_neg())
        # A scalar, such as a step count, is not worth moving.
        if is_plain and not (tensor.is_meta or tensor.is_inference()) and tensor.numel() > 1:
            by_storage[tensor.untyped_storage()._cdata].append(tensor)
    groups = [_StorageGroup(sharing) for sharing in by_storage.values()]
    groups = [group for group in groups if group.mark != storage_marks.PARKED]
    if stuck := sum(group.size for group in groups if group.has_other_users()):
        warn(
            f"{_core.format_size(stuck)} cannot be parked, since something else holds the same "
            "memory: a kept state_dict(), a view, an outer validation, a mapped file or a worker"
        )
    return [group for group in groups if not group.has_other_users()]


def _unmarked_bytes(groups: list[_StorageGroup]) -> list[Tensor]:
    """A tensor that an EMA has swapped may be parked too, but the writer would refuse its mark."""
    for group in groups:
        storage_marks.set_mark(group.tensors[0], None)
    return [group.bytes() for group in groups]


def _fetch(spill: SpillFile, groups: list[_StorageGroup]) -> None:
    buffers = [group.allocate() for group in groups]
    spill.read_back(buffers)
    for group, memory in zip(groups, buffers, strict=True):
        group.move_into(memory)
