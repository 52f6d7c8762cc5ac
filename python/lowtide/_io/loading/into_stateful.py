"""Plans the load of saved state into any other object with a `load_state_dict`.

That method decides what fits, since the state may grow. Large tensors that the object already has
are filled in place and then passed to the method, which avoids a copy.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lowtide._io.loading.load_plan import LoadPlan, is_dense, why_not_fillable
from lowtide._io.loading.stored import StoredShards, StoredTensor
from lowtide._state import dtensors, tensor_info, trees
from lowtide._state.stateful import load_loader_state
from lowtide._state.trees import child_key

_MIN_REUSED_BYTES = 2**14


def plan_stateful(plan: LoadPlan, key: str, owner: Any, saved: Any) -> None:
    if isinstance(owner, torch.utils.data.DataLoader):
        state = plan.new_state(saved)
        plan.after_reading(lambda: load_loader_state(owner, state))
        return
    has_large = any(_is_worth_reusing(leaf) for _, leaf in trees.leaves(saved, key))
    reused: list[Tensor] = []
    live = owner.state_dict() if has_large else None
    state = _plan_reuse(plan, key, live, saved, reused)

    def sums() -> list[Any]:
        return [dtensors.local_shard(tensor).detach().sum().item() for tensor in reused]

    def load() -> None:
        before = sums()
        owner.load_state_dict(state)
        if before != sums():  # the object reset its tensors before copying from them
            owner.load_state_dict(plan.load_again(lambda fresh: _plan_copies(fresh, state, saved)))

    plan.after_reading(load)


def _is_worth_reusing(saved: Any) -> bool:
    if isinstance(saved, StoredShards):
        return True
    if not isinstance(saved, StoredTensor) or not saved.dtype.is_floating_point:
        return False
    return saved.dtype.itemsize > 1 and saved.count * saved.dtype.itemsize >= _MIN_REUSED_BYTES


def _plan_copies(plan: LoadPlan, state: Any, saved: Any) -> Any:
    """Plans new tensors for all of `saved`, sharded like those of `state`."""
    sharded = {key: leaf for key, leaf in trees.leaves(state, "") if dtensors.is_dtensor(leaf)}
    alike = {
        id(leaf): plan.new_like(leaf, sharded[key])
        for key, leaf in trees.leaves(saved, "")
        if key in sharded and isinstance(leaf, StoredTensor | StoredShards)
    }
    return plan.new_state(trees.map_leaves(saved, lambda leaf: alike.get(id(leaf), leaf)))


def _plan_reuse(plan: LoadPlan, key: str, live: Any, saved: Any, reused: list[Tensor]) -> Any:
    """Plans the state to pass, with live tensors where they fit. Appends those to `reused`."""
    if dtensors.is_dtensor(live) and is_dense(saved):
        plan.fill_tensor(key, live, saved)
        reused.append(live)
        return live
    if isinstance(live, Tensor) and is_dense(live) and not live.is_meta:
        fits = _is_worth_reusing(saved) and live.dtype == saved.dtype
        identity = tensor_info.identity_of(live)
        if not fits or why_not_fillable(live, saved) or plan.conflicting_key(identity, saved):
            return plan.new_state(saved, live.device)
        plan.fill_tensor(key, live, saved)
        reused.append(live)
        return live
    if isinstance(live, Mapping) and type(saved) in trees.DICTS:
        state = copy.copy(saved)
        for name, value in saved.items():
            state[name] = _plan_reuse(plan, child_key(key, name), live.get(name), value, reused)
        return state
    if isinstance(live, list | tuple) and type(saved) in (list, tuple) and len(live) == len(saved):
        pairs = enumerate(zip(live, saved, strict=True))
        return type(saved)(_plan_reuse(plan, child_key(key, n), *pair, reused) for n, pair in pairs)
    plan.note_unplaced_shards(key, saved)
    return plan.new_state(saved)
