"""Keeps an EMA's shadows matched to a model whose tensors come, go, move and change shape."""

import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lowtide._errors import MismatchError, UnsupportedError
from lowtide._io import transfers
from lowtide._state import CPU, dtensors, slicing, storage_marks, tensor_info
from lowtide._validation.holders import storage_key

# Unrelated values reach this correlation in under 1 of 500 samples of this size.
_MIN_CORRELATION = 0.5
_MIN_SAMPLE = 32
_TAIL_SAMPLE = 256


@dataclass(eq=False)
class Followed:
    """A tensor of the model that the EMA tracks. The shadow is its average, or its copy."""

    name: str
    shadow: Tensor
    is_averaged: bool
    # A loaded shadow may have a size that the live buffer has yet to get. This is the live size.
    loaded_beside: torch.Size | None = None
    stays: bool = False  # on its device, since the weight's new device had no room for it


class _Slot(NamedTuple):
    """One name of a tensor. A tied tensor has several."""

    name: str
    owner: nn.Module
    attribute: str
    tensor: Tensor
    is_weight: bool


class _Origin(NamedTuple):
    """The slot in which a followed tensor was last seen. It keeps no part of the model alive."""

    owner: weakref.ref[nn.Module]
    attribute: str
    tensor: Hashable
    followed: Followed


class Shadows:
    def __init__(
        self, model: nn.Module, device: torch.device | None, dtype: torch.dtype, buffers: str
    ) -> None:
        self._model = model
        self._device = device
        self._dtype = dtype
        self._buffers = buffers
        self._followed: list[Followed] = []
        self._positions: list[int] = []  # of each followed tensor, among the slots
        self._origins: list[_Origin] = []
        self._outline: list[Hashable] | None = None

    @classmethod
    def from_old_pickle(cls, model: nn.Module, followed: list[Followed]) -> "Shadows":
        """For shadows that were pickled without the arguments that made them."""
        buffers = dict(model.named_buffers())
        kinds = {each.is_averaged for each in followed if each.name in buffers}
        mode = "average" if True in kinds else "live" if buffers and not kinds else "copy"
        shadows = cls(model, followed[0].shadow.device, followed[0].shadow.dtype, mode)
        shadows._followed = followed
        return shadows

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_origins": [], "_outline": None}

    @property
    def is_stale(self) -> bool:
        """Whether the shadows have been loaded, and not compared with the model since."""
        return self._outline is None

    def follow(self) -> list[tuple[Followed, Tensor]]:
        """Brings the shadows in line with the model, and returns each with its live tensor."""
        slots = self._slots()
        outline = [_outline_of(slot) for slot in slots]
        if outline != self._outline:
            self._match(slots)
            self._outline = outline
        return [(f, slots[n].tensor) for f, n in zip(self._followed, self._positions, strict=True)]

    def prepare_update(self, followed: Followed, live: Tensor) -> None:
        """Only an update moves a shadow after its weight, which may just be offloaded for now."""
        if followed.loaded_beside is not None:
            if followed.shadow.shape != live.shape:
                followed.shadow = self._new_shadow(followed.name, live, followed.is_averaged)
            followed.loaded_beside = None
        if self._device is None and followed.shadow.device != live.device and not followed.stays:
            try:
                moved = self._empty_shadow(live, followed.is_averaged)
            except torch.OutOfMemoryError:
                followed.stays = True
            else:
                followed.shadow = copy_values(moved, followed.shadow)

    def targets_for(self, saved: Mapping[str, Any]) -> dict[str, Tensor]:
        """A tensor to load each saved shadow into, unless the model has no place for it."""
        slots = {slot.name: slot for slot in self._slots(all_buffers=True)}
        current = {followed.name: followed.shadow for followed in self._followed}
        targets = {}
        for name, value in saved.items():
            slot = slots.get(name)
            if not hasattr(value, "shape") or (slot is None and not self._may_be_buffer(name)):
                continue
            if slot is not None and _has_saved_shape(slot, value):
                shadow = current.get(name)
                if shadow is None or layout_of(shadow) != layout_of(slot.tensor):
                    shadow = self._empty_shadow(slot.tensor, self._is_averaged(slot))
            else:  # the model's own load is about to give the tensor this shape
                is_averaged = slot is not None and self._is_averaged(slot)
                device = self._device or (CPU if slot is None else slot.tensor.device)
                with torch.inference_mode(False):
                    dtype = self._dtype if is_averaged else value.dtype
                    shadow = torch.empty(value.shape, dtype=dtype, device=device)
            targets[name] = shadow
        return targets

    def adopt(self, targets: Mapping[str, Tensor]) -> None:
        """Replaces the shadows. A weight that gets none was frozen when they were saved, and starts
        from the value that it has at the next `follow`, when the model has been loaded too."""
        slots = {slot.name: slot for slot in self._slots()}
        followed = []
        for name, shadow in targets.items():
            slot = slots.get(name)
            is_averaged = self._buffers == "average" and shadow.is_floating_point()
            followed.append(Followed(name, shadow, is_averaged or bool(slot and slot.is_weight)))
            if slot and not slot.is_weight and not _is_special(slot.tensor):
                followed[-1].loaded_beside = slot.tensor.shape
        self._followed, self._outline = followed, None
        self._origins = [_origin_of(slots[f.name], f) for f in followed if f.name in slots]

    def _slots(self, *, all_buffers: bool = False) -> list[_Slot]:
        """The weights and then the saved buffers, in the order that seeds the rounding."""
        modules = list(self._model.named_modules(remove_duplicate=False))
        if any(hasattr(type(module), "reshard") for _, module in modules):
            dtensors.reshard(self._model)
        weights, buffers = [], []
        for path, module in modules:
            prefix = f"{path}." if path else ""
            for name, weight in module._parameters.items():
                if weight is not None:
                    weights.append(_Slot(prefix + name, module, name, weight, True))
            for name, buffer in module._buffers.items():
                if buffer is not None and name not in module._non_persistent_buffers_set:
                    buffers.append(_Slot(prefix + name, module, name, buffer, False))
        return weights + buffers if all_buffers or self._buffers != "live" else weights

    def _may_be_buffer(self, name: str) -> bool:
        """Whether loading the model could create a buffer of this name."""
        path, _, attribute = name.rpartition(".")
        with suppress(AttributeError):
            return attribute not in self._model.get_submodule(path)._parameters
        return False

    def _is_averaged(self, slot: _Slot) -> bool:
        return slot.is_weight or (self._buffers == "average" and slot.tensor.is_floating_point())

    def _match(self, slots: list[_Slot]) -> None:
        """Gives each live tensor the shadow that was its own, or a new one. A failure changes
        nothing."""
        ties = defaultdict(list)
        for position, slot in enumerate(slots):
            ties[identity_of(slot.tensor)].append(position)
        groups = {tied[0]: [slots[n] for n in tied] for tied in ties.values()}
        traced = self._trace(groups)
        claimed = set(traced.values())
        unclaimed = {each.name: each for each in self._followed if each not in claimed}
        matched: dict[int, Followed] = {}
        taken: set[int] = set()
        for position, tied in groups.items():
            by_name = (unclaimed[slot.name] for slot in tied if slot.name in unclaimed)
            before = traced.get(position) or next(by_name, None)
            if followed := self._carry_over(tied, before, is_traced=position in traced):
                if id(followed.shadow) in taken:  # the weight has been untied
                    followed.shadow = followed.shadow.clone()
                taken.add(id(followed.shadow))
                matched[position] = followed
        self._followed, self._positions = list(matched.values()), list(matched)
        self._origins = [_origin_of(slot, f) for n, f in matched.items() for slot in groups[n]]

    def _trace(self, groups: dict[int, list[_Slot]]) -> dict[int, Followed]:
        """Recognises renamed tensors: by their module, which PEFT and other wrappers move whole, or
        as the same tensor, which pruning and parametrizations put under another attribute."""
        modules = set(self._model.modules())
        origins = [origin for origin in self._origins if origin.owner() in modules]
        by_place = {(origin.owner(), origin.attribute): origin.followed for origin in origins}
        by_tensor = {origin.tensor: origin.followed for origin in origins}
        traced = {}
        for position, tied in groups.items():
            in_place = (by_place.get((slot.owner, slot.attribute)) for slot in tied)
            if found := next(filter(None, in_place), by_tensor.get(_key_of(tied[0].tensor))):
                traced[position] = found
        return traced

    def _carry_over(
        self, tied: list[_Slot], before: Followed | None, *, is_traced: bool
    ) -> Followed | None:
        """The tensor's new entry, given its old one. None for a weight that was always frozen, and
        so equals its average. One that is frozen later keeps its shadow, which still lags."""
        slot = tied[0]
        name, live = slot.name, slot.tensor
        if hasattr(live, "_fsdp_flattened"):  # its forward passes would keep a gathered copy
            raise UnsupportedError("an EMA cannot follow FullyShardedDataParallel; use fully_shard")
        is_trainable = any(each.is_weight and each.tensor.requires_grad for each in tied)
        if nn.parameter.is_lazy(live) or (_is_special(live) and not is_trainable):
            return None
        is_averaged = self._is_averaged(slot)
        if slot.is_weight and not is_trainable and not (before and live.is_floating_point()):
            return None
        if before is not None and before.is_averaged == is_averaged and not _is_special(live):
            fits = layout_of(before.shadow) == layout_of(live) or before.loaded_beside == live.shape
            is_away = any(map(_is_parked, (before.shadow, live)))
            if is_away or (fits and (is_averaged or before.shadow.dtype == live.dtype)):
                return Followed(**{**vars(before), "name": name})
        shadow = self._new_shadow(name, live, is_averaged)
        if before is not None and before.is_averaged and slot.is_weight:
            _keep_history(name, shadow, before.shadow, is_traced=is_traced)
        return Followed(name, shadow, is_averaged)

    def _new_shadow(self, name: str, live: Tensor, is_averaged: bool) -> Tensor:
        local = dtensors.local_shard(live)
        if problem := tensor_info.special_kind(local) or tensor_info.why_no_data(local):
            raise UnsupportedError(f"an EMA cannot follow {name}, which is {problem}")
        if is_averaged and live.is_complex():
            raise UnsupportedError(f"an EMA cannot follow {name}, which is complex")
        return copy_values(self._empty_shadow(live, is_averaged), live)

    @torch.inference_mode(False)  # a later update could not write to an inference tensor
    def _empty_shadow(self, live: Tensor, is_averaged: bool) -> Tensor:
        dtype = self._dtype if is_averaged else live.dtype
        return tensor_info.empty_like(live, dtype, self._device or live.device)


def _keep_history(name: str, shadow: Tensor, old: Tensor, *, is_traced: bool) -> None:
    """`shadow` holds the values of a weight that has been resized or sharded. Copies the old
    averages over the part that the weight has kept."""
    storage_marks.check_unmarked(f"resize the average of {name}", [dtensors.local_shard(old)])
    if dtensors.is_dtensor(shadow) or dtensors.is_dtensor(old):
        sharded: Any = shadow
        if dtensors.is_dtensor(old) or old.shape != shadow.shape or dtensors.why_not_a_box(shadow):
            raise MismatchError(f"{name} is sharded, and its shape or its sharding has changed")
        if dtensors.local_shard(shadow).numel():
            (box,) = sharded.__create_chunk_list__()
            own = tuple(zip(box.offsets, box.sizes, strict=True))
            copy_values(shadow, slicing.select_box(old, own))
    elif old.dim() == shadow.dim():
        common = tuple((0, min(lengths)) for lengths in zip(old.shape, shadow.shape, strict=True))
        kept, averages = slicing.select_box(shadow, common), slicing.select_box(old, common)
        if kept.numel() < _MIN_SAMPLE:
            is_kept = is_traced and averages.shape == old.shape
        else:  # an insertion, a removal or an interpolation anywhere shifts the last values
            samples = next(slicing.slices(kept, averages)), (_tail(kept), _tail(averages))
            is_kept = all(_are_related(*sample) for sample in samples)
        if is_kept:
            copy_values(kept, averages)


def _tail(tensor: Tensor) -> Tensor:
    wanted = _TAIL_SAMPLE
    for axis in reversed(range(tensor.dim())):
        length = min(tensor.shape[axis], wanted)
        tensor, wanted = tensor.narrow(axis, -length, length), -(-wanted // length)
    return tensor


def _are_related(values: Tensor, averages: Tensor) -> bool:
    """Tells values that were copied, as for a new vocabulary, from a new head or shifted rows. The
    old weight is gone by now, so there is only its average to compare them with."""
    sample = torch.stack([part.to(CPU, torch.float32).flatten() for part in (values, averages)])
    return torch.equal(*sample) or bool(torch.corrcoef(sample)[0, 1] > _MIN_CORRELATION)


def _has_saved_shape(slot: _Slot, saved: Any) -> bool:
    """A weight must have the saved shape already. A buffer or a lazy weight may be given it."""
    if nn.parameter.is_lazy(slot.tensor):
        return False
    return slot.is_weight or tuple(slot.tensor.shape) == tuple(saved.shape)


def _outline_of(slot: _Slot) -> Hashable:
    """Changes whenever the shadows may have to. Every update computes it, so it is cheap."""
    tensor = slot.tensor
    if nn.parameter.is_lazy(tensor) or tensor.is_nested:
        return slot.name
    memory = (
        tensor.untyped_storage()._cdata
        if type(tensor) is nn.Parameter and tensor.layout is torch.strided
        else None
    )
    return (
        slot.name,
        id(slot.owner),
        id(tensor),
        memory,
        tensor.shape,
        tensor.dtype,
        tensor.requires_grad,
    )


def _origin_of(slot: _Slot, followed: Followed) -> _Origin:
    return _Origin(weakref.ref(slot.owner), slot.attribute, _key_of(slot.tensor), followed)


def _key_of(tensor: Tensor) -> Hashable:
    """Stands in for a weak reference, which `torch.utils.swap_tensors` would refuse."""
    return id(tensor), None if _is_special(tensor) else storage_key(dtensors.local_shard(tensor))


def _is_special(tensor: Tensor) -> bool:
    return tensor_info.special_kind(dtensors.local_shard(tensor)) is not None


def _is_parked(tensor: Tensor) -> bool:
    return storage_marks.mark_of(dtensors.local_shard(tensor)) == storage_marks.PARKED


def identity_of(tensor: Tensor) -> Hashable:
    """Equal for tied tensors, of any kind."""
    return id(tensor) if _is_special(tensor) else tensor_info.identity_of(tensor)


def layout_of(tensor: Tensor) -> Hashable:
    """The shape and the sharding."""
    return tensor.shape, getattr(tensor, "placements", None)


def copy_values(target: Tensor, source: Tensor) -> Tensor:
    transfers.copy([(dtensors.local_shard(target), dtensors.local_shard(source))])
    return target
