"""Finds, at the time of saving, what a resume could not read back."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lowtide import _dtensors, _pickling, _tensors, _trees, _unpickling, _values
from lowtide._errors import UnsupportedError

_LONGEST_INT_BITS = 255 * 8 - 1  # weights_only reads no longer ones
_DEEPEST = 100


def check_resumable(state: dict[str, Any]) -> None:
    for key, value in _suspects(state, "state", 0, set()):
        if isinstance(value, Tensor) and value.is_meta:
            raise UnsupportedError(f"{key} is on the meta device, which holds no data")
        if _dtensors.is_dtensor(value):
            raise UnsupportedError(f"{key} is {_values.ONLY_A_SHARD}")
        try:
            _round_trip(value)
        except Exception as error:
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            raise UnsupportedError(
                f"{key} is a {kind}, which resume could not read back. Save tensors and plain "
                "data, or an object with state_dict() and load_state_dict()"
            ) from error


def _suspects(value: Any, key: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if type(value) not in _trees.CONTAINERS:
        yield key, value
        return
    if depth > _DEEPEST:
        raise UnsupportedError(f"{key[:80]}... is nested more than {_DEEPEST} deep")
    if id(value) in seen:
        return
    seen.add(id(value))
    for name, child in _trees.children(value):
        if not _is_surely_readable(name):
            yield f"a key of {key}", name
        if not _is_surely_readable(child):
            yield from _suspects(child, _trees.child_key(key, name), depth + 1, seen)
    if attributes := getattr(value, "__dict__", None):
        yield from _suspects(attributes, f"vars({key})", depth + 1, seen)


def _is_surely_readable(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() <= _LONGEST_INT_BITS
    if _tensors.is_strided(value) and not value.is_meta:
        is_bare = type(value) in (Tensor, torch.nn.Parameter) and not vars(value)
        return is_bare or _tensors.has_opaque_storage(value)
    return type(value) in _trees.PRIMITIVES or isinstance(value, _values.Concat | _values.Deferred)


def _round_trip(value: Any) -> None:
    pickled = _pickling.pickled(value)

    def storage_for(key: str, size: int, location: str) -> torch.UntypedStorage:
        source, dtype = pickled.storages[int(key)]
        if not isinstance(source, Tensor):
            return torch.empty(size, dtype=torch.uint8, device=_tensors.CPU).untyped_storage()
        data = source.detach().resolve_conj().resolve_neg().contiguous()
        start = int(data.storage_offset()) * dtype.itemsize
        storage: torch.UntypedStorage = data.untyped_storage()[start : start + size]
        return storage

    _unpickling.unpickled(pickled.data, storage_for, weights_only=True)
