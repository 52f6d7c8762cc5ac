"""Parking: moves tensors' data to the CPU or to disk, and later back into the same tensors."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lowtide import _core
from lowtide._errors import UsageError, warn
from lowtide._io import transfers
from lowtide._io.loading.spill_file import SpillFile, disk_folder
from lowtide._signals import defer_signals
from lowtide._state import CPU, dtensors, storage_marks, tensor_info, trees
from lowtide._state.stateful import optimizer_weights, wrapper_chain
from lowtide._validation import holders, parked_tensors, recovery, writers
from lowtide._validation.ema import EMA


def tensors_to_park(items: list[Any], validated: list[nn.Module]) -> list[Tensor]:
    """The items' tensors, except for those that a validated module also uses."""
    parked_modules = {
        id(layer) for item in items if isinstance(item, nn.Module) for layer in wrapper_chain(item)
    }
    if any(id(module) in parked_modules for module in validated):
        raise UsageError("a module cannot be validated and parked at once")
    found = {id(t): t for item in items for t in _tensors_of(item, validated) if t is not None}
    needed: set[int] = set()
    pending = list(validated)
    while pending:
        module = pending.pop()
        needed.update(map(id, holders.direct_tensors(module)))
        pending += [child for child in module.children() if id(child) not in parked_modules]
        if gathered := found.keys() & map(id, holders.gathered_for_others(module)):
            kind = type(module).__name__
            warn(f"weights that FSDP2 gathers with {kind} cannot be parked")
            needed |= gathered
    return [tensor for key, tensor in found.items() if key not in needed]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> Iterator[Tensor]:
    """The optimizer's state, and the gradients that it would step with."""
    yield from (weight.grad for weight in optimizer_weights(optimizer) if weight.grad is not None)
    state = list(optimizer.state.values())
    yield from (leaf for _, leaf in trees.leaves(state, "") if isinstance(leaf, Tensor))


def _tensors_of(item: Any, validated: list[nn.Module]) -> Iterable[Tensor | None]:
    if isinstance(item, Tensor):
        return [item]
    if isinstance(item, torch.optim.Optimizer):
        if not holders.is_state_dict_kept(item):
            return optimizer_tensors(item)
        warn("the optimizer's state cannot be parked, since a kept state_dict() holds it")
        return [weight.grad for weight in optimizer_weights(item)]
    if isinstance(item, nn.Module):
        dtensors.reshard(item)
        return [*item.parameters(), *item.buffers(), *(p.grad for p in item.parameters())]
    if isinstance(item, EMA):
        return [shadow for shadow, _ in item._pairs()]
    if item == "gradients":
        for module in validated:
            dtensors.reshard(module)
        return [weight.grad for module in validated for weight in module.parameters()]
    if item is None:  # such as the gradient of a frozen weight
        return []
    raise TypeError(f"park takes optimizers, modules, tensors, an EMA or 'gradients', not {item!r}")


class _StorageGroup:
    """The tensors that share one storage, and the DTensors whose shards are among them."""

    def __init__(self, tensors: list[Tensor], sharded: list[Tensor]) -> None:
        self.tensors, self.sharded = tensors, sharded
        self.is_weight = isinstance((sharded or tensors)[0], nn.Parameter)
        self.device = tensors[0].device
        self.size = tensors[0].untyped_storage().nbytes()
        self.host_copy: Tensor | None = None
        self._is_pinned = tensors[0].is_cpu and tensors[0].is_pinned()
        self._mark = storage_marks.mark_of(tensors[0])
        self._layouts = [(t, t.dtype, t.shape, t.stride(), t.storage_offset()) for t in tensors]

    def has_other_users(self) -> bool:
        """If so, parking would free no memory, and leave the other users with a stale copy."""
        first = self.tensors[0]
        # Frozen weights may be a mapped file. They would return as memory the kernel cannot drop.
        is_frozen = any(isinstance(t, nn.Parameter) and not t.requires_grad for t in self.tensors)
        is_mapped = first.is_cpu and is_frozen and not first.untyped_storage().resizable()
        return is_mapped or holders.has_other_holders(first, len(self.tensors))

    def bytes(self) -> Tensor:
        """Unmarked: what an EMA has swapped may be parked too, but the writer would refuse it."""
        storage = self.tensors[0].untyped_storage()
        return tensor_info.storage_bytes(storage_marks.unmarked_alias(storage))

    def allocate(self, device: torch.device) -> Tensor:
        return torch.empty(self.size, dtype=torch.uint8, device=device, pin_memory=self._is_pinned)

    def release(self) -> None:
        for tensor in self.tensors:
            parked_tensors.empty(tensor)
        for tensor in self.sharded:
            storage_marks.set_mark(tensor, storage_marks.PARKED)
            parked_tensors.refuse_use(tensor)

    def move_into(self, memory: Tensor) -> None:
        for tensor, dtype, shape, strides, offset in self._layouts:
            if parked_tensors.is_parked(tensor) or self._is_on_host_copy(tensor):
                view = torch.empty(0, dtype=dtype, device=memory.device)
                view.set_(memory.untyped_storage(), offset, shape, strides)
                parked_tensors.refill(tensor, view)
        storage_marks.set_mark(memory, self._mark)
        for tensor in self.sharded:
            storage_marks.set_mark(tensor, None)
            parked_tensors.allow_use(tensor)

    def wait_on_host(self) -> None:
        """Gives the tensors their values on the CPU, so that the job can read and save them."""
        must_stay = self.sharded or any(map(is_tied_to_its_device, self.tensors))
        if self.host_copy is not None and not must_stay:
            self.move_into(self.host_copy)

    def _is_on_host_copy(self, tensor: Tensor) -> bool:
        """False for a tensor that the job has moved by itself in the meantime."""
        copy = self.host_copy
        return copy is not None and holders.storage_key(copy) == holders.storage_key(tensor)


def is_tied_to_its_device(tensor: Tensor) -> bool:
    """A change of device gives a weight a new gradient accumulator, without the hook by which DDP
    averages its gradients."""
    distributed = torch.distributed
    return tensor.requires_grad and distributed.is_available() and distributed.is_initialized()


class Parking:
    """Each tensor's values are whole in at least one place at every moment."""

    def __init__(self) -> None:
        self._away: dict[_StorageGroup, None] = {}
        self._on_disk: dict[_StorageGroup, int] = {}  # with its number in the file
        self._spill: SpillFile | None = None

    def away(self) -> Iterable[Tensor]:
        return [tensor for group in self._away for tensor in (*group.tensors, *group.sharded)]

    @torch.inference_mode(False)  # training cannot use inference tensors
    def park(self, tensors: list[Tensor], folder: Path | None) -> None:
        groups = _movable_groups(tensors)
        if to_disk := [group for group in groups if folder is not None or group.device == CPU]:
            self._spill = SpillFile([group.bytes() for group in to_disk], disk_folder(folder))
            self._spill.verify()
            writers.wait_for_other_threads()
            with defer_signals():
                self._on_disk = {group: number for number, group in enumerate(to_disk)}
                self._away = dict.fromkeys(to_disk)
                for group in to_disk:
                    group.release()
        if to_host := [group for group in groups if group not in self._on_disk]:
            copies = transfers.host_copies([group.bytes() for group in to_host])
            with defer_signals():
                for group, copy in zip(to_host, copies, strict=True):
                    group.host_copy, self._away[group] = copy, None
                    group.release()
        if groups:
            _core.trim_heap()

    @torch.inference_mode(False)
    def put_back(self) -> None:
        # If room is short it goes to the weights, which are needed first.
        groups = sorted(self._away, key=lambda g: not g.is_weight)
        try:
            try:
                self._read([group for group in groups if group in self._on_disk])
            finally:
                self._upload([group for group in groups if group in self._away])
        finally:
            for group in self._away:
                group.wait_on_host()

    def _upload(self, groups: list[_StorageGroup]) -> None:
        """If a device runs out of room, the groups before that point still return."""
        arriving: dict[_StorageGroup, tuple[Tensor, Tensor]] = {}
        try:
            for group in groups:
                if group.host_copy is not None:
                    arriving[group] = group.allocate(group.device), group.host_copy
        finally:
            try:
                transfers.copy(arriving.values())
                for group, (memory, _) in arriving.items():
                    self._arrive(group, memory)
            finally:
                arriving.clear()  # a traceback would keep them

    def _read(self, groups: list[_StorageGroup]) -> None:
        if self._spill is None:
            return
        try:
            self._read_together(self._spill, groups)
        except Exception:
            for group in groups:  # one bad block should not keep the others on the disk
                with suppress(Exception):
                    self._read_together(self._spill, [group])
            if self._on_disk:
                raise
        self._spill.close()
        self._spill = None

    def _read_together(self, spill: SpillFile, groups: list[_StorageGroup]) -> None:
        """Reads to each group's device until one has no room, and from then on to the CPU."""
        buffers: dict[_StorageGroup, Tensor] = {}
        with suppress(torch.OutOfMemoryError):
            for group in groups:
                buffers[group] = group.allocate(group.device)
        buffers |= {group: group.allocate(CPU) for group in groups if group not in buffers}
        try:
            spill.read({self._on_disk[group]: memory for group, memory in buffers.items()})
            for group, memory in buffers.items():
                if memory.device == group.device:
                    self._arrive(group, memory)
                else:
                    group.host_copy = memory
                del self._on_disk[group]
        finally:
            buffers.clear()  # a traceback would keep them

    def _arrive(self, group: _StorageGroup, memory: Tensor) -> None:
        group.move_into(memory)
        group.host_copy = None
        self._away.pop(group, None)


def _movable_groups(tensors: list[Tensor]) -> list[_StorageGroup]:
    waiting = recovery.waiting_ids()
    tensors = [t for t in tensors if not parked_tensors.is_parked(t) and id(t) not in waiting]
    ids = set(map(id, tensors))
    for group in holders.fsdp2_groups():
        if all(
            id(p.sharded_param) in ids and not p.sharded_param.is_meta for p in group.fsdp_params
        ):
            group.lazy_init()  # the first forward pass of the root would do it, and read the shards
    sharded = defaultdict(list)
    for tensor in filter(dtensors.is_dtensor, tensors):
        if _is_movable(shard := dtensors.local_shard(tensor)):
            sharded[holders.storage_key(shard)].append(tensor)
    by_storage: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for tensor in filter(_is_movable, [*tensors, *_behind_dtensors(sharded)]):
        by_storage[holders.storage_key(tensor)][id(tensor)] = tensor
    groups = [
        _StorageGroup(list(sharing.values()), sharded.get(key, []))
        for key, sharing in by_storage.items()
        # A scalar, such as a step count, is not worth moving.
        if any(tensor.numel() > 1 for tensor in sharing.values())
    ]
    has_graphs = any(group.device.type == "cuda" for group in groups) and holders.has_cuda_graphs()
    stuck = {g for g in groups if g.has_other_users() or (has_graphs and g.device.type == "cuda")}
    if stuck:
        warn(
            f"{_core.format_size(sum(group.size for group in stuck))} cannot be parked, since "
            "something else may use the same memory: a kept state_dict(), a view, an outer "
            "validation, a mapped file, a worker, a CUDA graph, or FSDP2 for its other weights"
        )
    return [group for group in groups if group not in stuck]


def _is_movable(tensor: Tensor) -> bool:
    is_plain = not (tensor_info.special_kind(tensor) or tensor.is_conj() or tensor.is_neg())
    return is_plain and not (tensor.is_meta or tensor.is_inference())


def _behind_dtensors(by_storage: dict[int, list[Tensor]]) -> list[Tensor]:
    """The shards, FSDP2's views of them, and the padded or flat buffers that both are views of."""
    found = [dtensors.local_shard(tensor) for sharing in by_storage.values() for tensor in sharing]
    for group in map(holders.flat_shards, holders.fsdp2_groups()):
        # Weights that are gathered at once can only leave together.
        if all(_is_movable(flat) and holders.storage_key(flat) in by_storage for flat in group):
            found += group
    return found + [tensor._base for tensor in found if tensor._base is not None]
