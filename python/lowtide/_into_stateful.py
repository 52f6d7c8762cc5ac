"""Plans how saved state goes into an object of which only `load_state_dict` is known.

That method decides what fits, since the state may grow. Large tensors that the object has already
are filled beforehand and handed back to it, which spares a copy.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lowtide import _dtensors, _loaders, _tensors, _trees
from lowtide._filling import Filling, is_dense, why_not_into
from lowtide._ranks.pieces import Pieces
from lowtide._stored import Stored
from lowtide._trees import child_key

_LEAST_REUSED_BYTES = 2**14


def into_stateful(filling: Filling, key: str, owner: Any, saved: Any) -> None:
    if isinstance(owner, torch.utils.data.DataLoader):
        state = filling.new(saved)
        filling.then(lambda: _loaders.load_state(owner, state))
        return
    has_large = any(_is_worth_reusing(leaf) for _, leaf in _trees.leaves(saved, key))
    reused: list[Tensor] = []
    live = owner.state_dict() if has_large else None
    state = _reusing(filling, key, live, saved, reused)

    def sums() -> list[Any]:
        return [_dtensors.local_of(tensor).detach().sum().item() for tensor in reused]

    def load() -> None:
        before = sums()
        owner.load_state_dict(state)
        if before != sums():  # it resets itself before it copies
            owner.load_state_dict(filling.read_now(lambda again: _copies(again, state, saved)))

    filling.then(load)


def _is_worth_reusing(saved: Any) -> bool:
    if isinstance(saved, Pieces):
        return True
    if not isinstance(saved, Stored) or not saved.dtype.is_floating_point:
        return False
    return saved.dtype.itemsize > 1 and saved.count * saved.dtype.itemsize >= _LEAST_REUSED_BYTES


def _copies(filling: Filling, state: Any, saved: Any) -> Any:
    """New tensors for all of `saved`, sharded where those of `state` are."""
    sharded = {key: leaf for key, leaf in _trees.leaves(state, "") if _dtensors.is_dtensor(leaf)}
    alike = {
        id(leaf): filling.new_like(leaf, sharded[key])
        for key, leaf in _trees.leaves(saved, "")
        if key in sharded and isinstance(leaf, Stored | Pieces)
    }
    return filling.new(_trees.mapped(saved, lambda leaf: alike.get(id(leaf), leaf)))


def _reusing(filling: Filling, key: str, live: Any, saved: Any, reused: list[Tensor]) -> Any:
    if _dtensors.is_dtensor(live) and is_dense(saved):
        filling.into_tensor(key, live, saved)
        reused.append(live)
        return live
    if isinstance(live, Tensor) and is_dense(live) and not live.is_meta:
        fits = _is_worth_reusing(saved) and live.dtype == saved.dtype
        identity = _tensors.identity_of(live)
        if not fits or why_not_into(live, saved) or filling.rival_for(identity, saved):
            return filling.new(saved, live.device)
        filling.into_tensor(key, live, saved)
        reused.append(live)
        return live
    if isinstance(live, Mapping) and type(saved) in _trees.DICTS:
        state = copy.copy(saved)
        for name, value in saved.items():
            state[name] = _reusing(filling, child_key(key, name), live.get(name), value, reused)
        return state
    if isinstance(live, list | tuple) and type(saved) in (list, tuple) and len(live) == len(saved):
        pairs = enumerate(zip(live, saved, strict=True))
        return type(saved)(_reusing(filling, child_key(key, n), *pair, reused) for n, pair in pairs)
    filling.note_homeless_shards(key, saved)
    return filling.new(saved)
