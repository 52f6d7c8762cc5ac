"""Checks, before a checkpoint is saved, that `weights_only` will be able to load it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lowtide._errors import UnsupportedError
from lowtide._io.loading.unpickling import unpickle
from lowtide._io.pickling import pickle_state
from lowtide._state import dtensors, tensor_info, trees
from lowtide._state.lazy_values import DTENSOR_REASON, Concat, Deferred
from lowtide._state.tensor_info import CPU

_MAX_INT_BITS = 255 * 8 - 1  # weights_only cannot read a larger int


def check_resumable(state: dict[str, Any]) -> None:
    for key, value in _unusual_values(state, "state", 0, set()):
        if isinstance(value, Tensor) and value.is_meta:
            raise UnsupportedError(f"{key} is on the meta device, which holds no data")
        if dtensors.is_dtensor(value):
            raise UnsupportedError(f"{key} is {DTENSOR_REASON}")
        try:
            _round_trip(value)
        except Exception as error:
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            raise UnsupportedError(
                f"{key} is a {kind}, which resume could not read back. Save tensors and plain "
                "data, or an object with state_dict() and load_state_dict()"
            ) from error


def _unusual_values(value: Any, key: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yields the keys and values that need a trial round trip."""
    if type(value) not in trees.CONTAINERS:
        yield key, value
        return
    if depth > trees.MAX_DEPTH:
        raise trees.too_deep_error(key)
    if id(value) in seen:
        return
    seen.add(id(value))
    for name, child in trees.children(value):
        if not _is_surely_readable(name):
            yield f"a key of {key}", name
        if not _is_surely_readable(child):
            yield from _unusual_values(child, trees.child_key(key, name), depth + 1, seen)
    if attributes := getattr(value, "__dict__", None):
        yield from _unusual_values(attributes, f"vars({key})", depth + 1, seen)


def _is_surely_readable(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() <= _MAX_INT_BITS
    if tensor_info.is_strided(value) and not value.is_meta:
        is_bare = type(value) in (Tensor, torch.nn.Parameter) and not vars(value)
        return is_bare or tensor_info.has_opaque_storage(value)
    return type(value) in trees.PRIMITIVES or isinstance(value, Concat | Deferred)


def _round_trip(value: Any) -> None:
    pickled = pickle_state(value)

    def storage_for(key: str, size: int, location: str) -> torch.UntypedStorage:
        source, dtype = pickled.storages[int(key)]
        if not isinstance(source, Tensor):
            return torch.empty(size, dtype=torch.uint8, device=CPU).untyped_storage()
        data = source.detach().resolve_conj().resolve_neg().contiguous()
        start = int(data.storage_offset()) * dtype.itemsize
        storage: torch.UntypedStorage = data.untyped_storage()[start : start + size]
        return storage

    unpickle(pickled.data, storage_for, weights_only=True)
