"""Walks the live and the saved state together, and plans how each live object is loaded."""

import copy
import sys
from collections import deque
from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._io.loading.into_buffers import plan_buffers
from lowtide._io.loading.into_module import plan_module
from lowtide._io.loading.into_optimizer import is_optimizer_state, plan_optimizer
from lowtide._io.loading.load_plan import LoadPlan, is_fillable, is_plain_tensor, why_not_fillable
from lowtide._io.loading.pretrained.api import plan_model
from lowtide._io.loading.state_dicts import refuse_state_dicts
from lowtide._io.loading.stored import StoredShards, StoredTensor
from lowtide._io.parts_format import INFO_KEY
from lowtide._state import composites, dtensors, stateful, tensor_info, trees, unsaved_buffers
from lowtide._state.from_plain import KEEP_CURRENT, SavedArray, from_plain
from lowtide._state.loaders.api import LoaderState
from lowtide._state.stateful import WeightAverage, as_stateful
from lowtide._state.trees import child_key

_MIN_REUSED_BYTES = 2**14


def plan_load(plan: LoadPlan, into: Any, saved: Any, types: Any = None) -> None:
    """A checkpoint has its table of `types`, and its unsaved buffers, under `INFO_KEY`."""
    refuse_state_dicts(into)
    if isinstance(saved, dict) and INFO_KEY in saved:
        info = (saved := copy.copy(saved)).pop(INFO_KEY)
        types, plan.buffers = info.get("types"), info.get("buffers", {})
    saved = from_plain(saved, types, into)
    if isinstance(into, nn.Module) and isinstance(saved, Mapping):
        plan_model(plan, into, saved)
    elif isinstance(into, MutableMapping) and into and as_stateful(into) is None:
        _plan_mapping(plan, "state", into, saved)
    elif _holds_live_objects(into) or (isinstance(into, dict) and isinstance(saved, dict)):
        if _plan_value(plan, "state", into, saved) is not into:
            plan.add_mismatch("state", "cannot be filled in place; put it in a dict")
    else:
        kind = type(into).__name__
        raise TypeError(f"cannot load into a {kind}; give a module, an optimizer or a dict")


def _holds_live_objects(value: Any) -> bool:
    """Whether the value holds objects that others refer to, so it must be filled in place."""
    counts_tensors = not isinstance(value, deque)  # a deque's tensors are replaced
    return any(
        (counts_tensors and isinstance(part, Tensor)) or as_stateful(part) is not None
        for _, part in composites.walk(dict(value) if isinstance(value, Mapping) else value, "")
    )


def _plan_value(plan: LoadPlan, key: str, live: Any, saved: Any) -> Any:
    """Plans one value. Returns `live` if it is filled in place, or else its replacement."""
    if saved is KEEP_CURRENT:
        return live
    if type(live) in tensor_info.PLAIN_CLASSES and tensor_info.is_strided(live):  # the usual case
        plan.fill_tensor(key, live, saved)
        return live
    if isinstance(saved, nn.Module) and as_stateful(live) is not None:
        saved = stateful.state_of(saved)
    if isinstance(live, nn.Module):
        plan_module(plan, key, live, saved)
    elif isinstance(live, torch.optim.Optimizer) and is_optimizer_state(live, saved):
        plan_optimizer(plan, key, live, saved)
    elif isinstance(live, WeightAverage):
        _plan_ema(plan, key, live, saved)
    elif (owner := as_stateful(live)) is not None:
        _plan_stateful(plan, key, live, owner, saved)
    elif isinstance(live, Tensor):
        if not is_fillable(live, saved):
            return plan.new_state(saved, live.device)
        plan.fill_tensor(key, live, saved)
    elif (shared := _array_as_tensor(live, saved)) is not None:
        plan.fill_tensor(key, shared, saved.tensor)
    elif composites.is_record(live) and (type(saved) is type(live) or _holds_live_objects(live)):
        return _plan_record(plan, key, live, saved)
    elif not _holds_live_objects(live):
        return _replace_data(plan, key, live, saved, plan.new_state(saved))
    elif isinstance(live, Mapping):
        _plan_mapping(plan, key, live, saved)
    else:
        return _plan_sequence(plan, key, live, saved)
    return live


def _array_as_tensor(live: Any, saved: Any) -> Tensor | None:
    """A tensor with the memory of a live NumPy array, if the saved array can go there."""
    if not isinstance(saved, SavedArray):
        return None
    if type(live) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return None
    is_alike = f"torch.{live.dtype}" == str(saved.tensor.dtype) and live.shape == saved.tensor.shape
    return torch.from_numpy(live) if is_alike and live.flags.carray else None


def _replace_data(plan: LoadPlan, key: str, live: Any, saved: Any, new: Any) -> Any:
    """Updates a list, dict, set or deque of plain data in place, also inside another dict."""
    kinds = list, dict, set, deque
    if not any(isinstance(live, kind) and isinstance(new, kind) for kind in kinds):
        return new
    is_special = composites.base_of(type(new)) is not None
    if is_special and len({(type(v), composites.setting_of(v)) for v in (live, new)}) > 1:
        return new
    plan.claim_container(key, live, saved)
    if isinstance(live, dict):
        for name in [name for name in live if name in new]:
            parts = live[name], saved[name], new[name]
            new[name] = _replace_data(plan, child_key(key, name), *parts)
    plan.add_step(live.clear, changes=live)
    plan.add_step(lambda: live.update(new) if isinstance(live, dict | set) else live.extend(new))
    return live


def _plan_record(plan: LoadPlan, key: str, live: Any, saved: Any) -> Any:
    """A dataclass or a namespace is filled like a dict of its attributes."""
    here = composites.items_of(live)
    in_file = composites.items_of(saved) if composites.is_record(saved) else saved
    if _holds_live_objects(live):
        items = here | _plan_items(plan, key, here, in_file)
    else:
        items = {n: _plan_value(plan, child_key(key, n), here.get(n), in_file[n]) for n in in_file}
    if items.keys() == here.keys() and all(items[name] is here[name] for name in here):
        return live
    if composites.is_frozen(live):
        return composites.rebuild(live, items)
    plan.claim_container(key, live, in_file)
    plan.add_step(lambda: composites.set_attributes(live, items), changes=live)
    return live


def _plan_mapping(plan: LoadPlan, key: str, live: Any, saved: Any) -> None:
    if changed := _plan_items(plan, key, live, saved):
        old = {name: live[name] for name in changed}

        def assign(items: dict[Any, Any]) -> None:
            for name, item in items.items():
                live[name] = item

        plan.add_step(lambda: assign(changed), undo=lambda: assign(old))


def _plan_items(plan: LoadPlan, key: str, live: Any, saved: Any) -> dict[Any, Any]:
    """Returns the items that are replaced, not filled in place."""
    if not isinstance(saved, Mapping):
        plan.add_mismatch(key, f"is a dict here, but a {_kind_of(saved)} in the file")
        return {}
    common = [name for name in live if name in saved]
    plan.compare_names(key, _missing(live, saved), [name for name in saved if name not in live])
    if not common:
        plan.warn_nothing_loaded(key)
    planned = {n: _plan_value(plan, child_key(key, n), live[n], saved[n]) for n in common}
    return {name: value for name, value in planned.items() if value is not live[name]}


def _missing(live: Mapping[Any, Any], saved: Mapping[Any, Any]) -> list[Any]:
    """The names that the file lacks, except for tensors that are filled under another name."""
    absent = [name for name in live if name not in saved]
    if not absent:
        return []
    identities = {
        n: tensor_info.identity_of(value) for n, value in live.items() if is_plain_tensor(value)
    }
    filled = {identity for name, identity in identities.items() if name in saved}
    return [name for name in absent if identities.get(name) not in filled]


def _plan_sequence(plan: LoadPlan, key: str, live: Any, saved: Any) -> Any:
    is_sequence = isinstance(saved, list | tuple | deque)
    if not is_sequence or len(saved) != len(live):
        found = f"{len(saved)}" if is_sequence else f"a {_kind_of(saved)}"
        plan.add_mismatch(key, f"has {len(live)} items here, but {found} in the file")
        return live
    items = [_plan_value(plan, child_key(key, n), live[n], saved[n]) for n in range(len(live))]
    if all(new is old for new, old in zip(items, live, strict=True)):
        return live
    new = type(live)(items) if type(live) in trees.CONTAINERS else composites.rebuild(live, items)
    return _replace_data(plan, key, live, saved, new)


def _plan_ema(plan: LoadPlan, key: str, ema: WeightAverage, saved: Any) -> None:
    state = ema.state_dict()
    if not isinstance(saved, Mapping) or "shadow" in saved:
        if isinstance(saved, Mapping) and isinstance(saved["shadow"], Mapping):
            state["shadow"] = ema.targets_for(saved["shadow"])
        _plan_mapping(plan, key, state, saved)
        plan.add_step(lambda: ema.adopt(state), changes=ema)
        return
    # The file holds plain weights, and the average restarts from them.
    weights = ema.weights()
    plan.compare_names(key, (), (name for name in saved if name not in weights))
    _plan_mapping(plan, key, state["shadow"], {n: saved[n] for n in state["shadow"] if n in saved})


def _kind_of(saved: Any) -> str:
    return "tensor" if is_plain_tensor(saved) else type(saved).__name__


def _plan_stateful(plan: LoadPlan, key: str, live: Any, owner: Any, saved: Any) -> None:
    """The owner's `load_state_dict` decides what fits, since the state may grow. Large tensors that
    the owner already has are filled in place and then passed to it, which avoids a copy."""
    if isinstance(owner, LoaderState):
        state = plan.new_state(saved)
        plan.add_step(lambda: owner.load_state_dict(state), undo=owner.undoer())
        return
    has_large = any(_is_worth_reusing(leaf) for _, leaf in trees.leaves(saved, key))
    reused: list[Tensor] = []
    state = _plan_reuse(plan, key, owner.state_dict() if has_large else None, saved, reused)
    as_read: list[Any] = []

    def sums() -> list[Any]:
        return [dtensors.local_shard(tensor).detach().sum().item() for tensor in reused]

    def load() -> None:
        owner.load_state_dict(state)
        if as_read and as_read != sums():  # the object reset its tensors before copying from them
            owner.load_state_dict(plan.load_again(lambda fresh: _plan_copies(fresh, state, saved)))

    plan.if_filled_before_steps(lambda: as_read.extend(sums()))
    plan.add_step(load, changes=live)
    for module_key, module in unsaved_buffers.modules_of(key, live).items():
        plan_buffers(plan, module_key, module)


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
    if dtensors.is_dtensor(live) and is_plain_tensor(saved):
        plan.fill_tensor(key, live, saved)
        reused.append(live)
        return live
    if isinstance(live, Tensor) and is_plain_tensor(live) and not live.is_meta:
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
