"""Moves tensors' memory out of the way, and back into the same tensor objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from lowtide import _core, _displaced, _errors, _tensors, _trees
from lowtide._ema import EMA
from lowtide._errors import UsageError
from lowtide._spill import Spill, disk_folder
from lowtide._stateful import layers_of
from lowtide._undoing import uninterrupted


def tensors_to_park(items: list[Any], validated: list[nn.Module]) -> list[Tensor]:
    """All that the items hold, but for what a module that is being validated uses too."""
    parked_modules = {
        id(layer) for item in items if isinstance(item, nn.Module) for layer in layers_of(item)
    }
    if any(id(module) in parked_modules for module in validated):
        raise UsageError("a module cannot be validated and parked at once")
    needed: set[int] = set()
    pending = list(validated)
    while pending:
        module = pending.pop()
        needed.update(map(id, own_tensors(module)))
        pending += [child for child in module.children() if id(child) not in parked_modules]
    found = {id(t): t for item in items for t in _held_by(item, validated) if t is not None}
    return [tensor for key, tensor in found.items() if key not in needed]


def own_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> Iterator[Tensor]:
    """Its state, and the gradients that it would step with."""
    for group in optimizer.param_groups:
        yield from (weight.grad for weight in group["params"] if weight.grad is not None)
    state = list(optimizer.state.values())
    yield from (leaf for _, leaf in _trees.leaves(state, "") if isinstance(leaf, Tensor))


def _held_by(item: Any, validated: list[nn.Module]) -> Iterable[Tensor | None]:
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


class _Lot:
    """The tensors that share one storage."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.device = tensors[0].device
        self.size = tensors[0].untyped_storage().nbytes()
        self._is_pinned = tensors[0].is_cpu and tensors[0].is_pinned()
        self._mark = _displaced.why(tensors[0])
        self._versions = [tensor._version for tensor in tensors]
        self._layouts = [(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in tensors]

    def has_other_users(self) -> bool:
        """Then no memory would come free, and they would be left with a stale copy."""
        storage = self.tensors[0].untyped_storage()
        users = torch._C._storage_Use_Count(storage._cdata) - 1  # less that Python object
        # Frozen weights may be a mapped file, and would come back as memory that cannot be dropped.
        is_frozen = any(isinstance(t, nn.Parameter) and not t.requires_grad for t in self.tensors)
        is_borrowed = self.device == _tensors.CPU and (
            storage.is_shared() or (is_frozen and not storage.resizable())
        )
        return users > len(self.tensors) or is_borrowed

    def bytes(self) -> Tensor:
        storage = self.tensors[0].untyped_storage()
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)

    @torch.inference_mode(False)  # or training could not use what comes back
    def new_home(self) -> Tensor:
        return torch.empty(
            self.size, dtype=torch.uint8, device=self.device, pin_memory=self._is_pinned
        )

    @torch.inference_mode(False)
    def move_into(self, home: Tensor) -> None:
        for tensor, (dtype, shape, strides, offset) in zip(
            self.tensors, self._layouts, strict=True
        ):
            view = torch.empty(0, dtype=dtype, device=home.device)
            tensor.data = view.set_(home.untyped_storage(), offset, shape, strides)
            vars(tensor).pop("_lowtide_parked", None)
        _displaced.mark(home, self._mark)

    def has_been_written(self) -> bool:
        return self._versions != [tensor._version for tensor in self.tensors]

    def fetch(self, copy: Tensor) -> None:
        self.move_into(self.new_home().copy_(copy))

    @torch.inference_mode(False)
    def empty_out(self) -> None:
        """No elements, rather than a freed storage, which would crash whatever touched it."""
        for tensor in self.tensors:
            tensor.data = torch.empty(0, dtype=tensor.dtype, device=self.device)
            _displaced.mark(tensor, _displaced.PARKED)
            vars(tensor)["_lowtide_parked"] = _Unsaveable()


class _Unsaveable:
    """As a tensor's attribute, it stops `torch.save` from writing the empty stand-in."""

    def __reduce__(self) -> NoReturn:
        raise UsageError(f"cannot save or copy a tensor that is {_displaced.PARKED}")


def park(undo: ExitStack, tensors: list[Tensor], folder: Path | None, *, only_to_cpu: bool) -> None:
    lots = _movable_lots([t for t in tensors if not (only_to_cpu and t.is_cpu)])
    undo.callback(_warn_of_lost_writes, lots)
    to_disk = [lot for lot in lots if folder is not None or lot.device == _tensors.CPU]
    if to_disk:
        spill = Spill(_unmarked_bytes(to_disk), disk_folder(folder))
        with uninterrupted():
            undo.callback(_fetch, spill, to_disk)
            for lot in to_disk:
                lot.empty_out()
    for lot in lots:
        if folder is None and lot.device != _tensors.CPU:
            copy = lot.bytes().cpu()
            with uninterrupted():
                undo.callback(lot.fetch, copy)
                lot.empty_out()
    if lots:
        _core.trim_heap()


def _warn_of_lost_writes(lots: list[_Lot]) -> None:
    if any(lot.has_been_written() for lot in lots):
        _errors.warn("a tensor was changed in place while it was parked, which had no effect")


def _movable_lots(tensors: list[Tensor]) -> list[_Lot]:
    by_storage = defaultdict(list)
    for tensor in tensors:
        is_plain = not (_tensors.odd_kind(tensor) or tensor.is_conj() or tensor.is_neg())
        # A scalar, such as a step count, is not worth a trip.
        if is_plain and not (tensor.is_meta or tensor.is_inference()) and tensor.numel() > 1:
            by_storage[tensor.untyped_storage()._cdata].append(tensor)
    lots = [_Lot(sharing) for sharing in by_storage.values()]
    lots = [lot for lot in lots if _displaced.why(lot.tensors[0]) != _displaced.PARKED]
    if stuck := sum(lot.size for lot in lots if lot.has_other_users()):
        _errors.warn(
            f"{_core.format_size(stuck)} cannot be parked, since something else holds the same "
            "memory: a kept state_dict(), a view, an outer validation, a mapped file or a worker"
        )
    return [lot for lot in lots if not lot.has_other_users()]


def _unmarked_bytes(lots: list[_Lot]) -> list[Tensor]:
    """What an EMA has swapped may be parked as well; the mark would have it refused."""
    for lot in lots:
        _displaced.mark(lot.tensors[0], None)
    return [lot.bytes() for lot in lots]


def _fetch(spill: Spill, lots: list[_Lot]) -> None:
    homes = [lot.new_home() for lot in lots]
    spill.read_back(homes)
    for lot, home in zip(lots, homes, strict=True):
        lot.move_into(home)
