"""Walks the live and the saved state together, and plans how each live object is loaded."""

import copy
from collections import OrderedDict
from collections.abc import Mapping, MutableMapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._errors import join_truncated, warn
from lowtide._io.loading.into_optimizer import is_optimizer_state, plan_optimizer
from lowtide._io.loading.load_plan import LoadPlan, is_dense, is_fillable, why_not_fillable
from lowtide._io.loading.stored import StoredShards, StoredTensor
from lowtide._state import dtensors, stateful, tensor_info, trees
from lowtide._state.stateful import WeightAverage, as_stateful
from lowtide._state.trees import child_key

# A marker for the saved state: the live value in the same position is left unchanged.
KEEP_CURRENT = object()

# Batch norm's override only supplies a counter that old files lack.
_STANDARD_LOADERS = nn.Module._load_from_state_dict, nn.BatchNorm2d._load_from_state_dict

_MIN_REUSED_BYTES = 2**14


def plan_load(plan: LoadPlan, into: Any, saved: Any) -> None:
    if isinstance(into, MutableMapping) and into and as_stateful(into) is None:
        _plan_mapping(plan, "state", into, saved)
    elif _holds_live_objects(into) or (isinstance(into, dict) and isinstance(saved, dict)):
        if _plan_value(plan, "state", into, saved) is not into:
            plan.add_mismatch("state", "cannot be filled in place; put it in a dict")
    else:
        kind = type(into).__name__
        raise TypeError(f"cannot load into a {kind}; give a module, an optimizer or a dict")


def _holds_live_objects(value: Any) -> bool:
    """Whether the value holds objects that others refer to, so it must be filled in place."""
    return any(
        isinstance(leaf, Tensor) or as_stateful(leaf) is not None
        for _, leaf in trees.leaves(dict(value) if isinstance(value, Mapping) else value, "")
    )


def _plan_value(plan: LoadPlan, key: str, live: Any, saved: Any) -> Any:
    """Plans one value. Returns `live` if it is filled in place, or else its replacement."""
    if saved is KEEP_CURRENT:
        return live
    if isinstance(saved, nn.Module) and as_stateful(live) is not None:
        saved = stateful.state_of(saved)
    if isinstance(live, nn.Module):
        _plan_module(plan, key, live, saved)
    elif isinstance(live, torch.optim.Optimizer) and is_optimizer_state(live, saved):
        plan_optimizer(plan, key, live, saved)
    elif isinstance(live, WeightAverage):
        _plan_ema(plan, key, live, saved)
    elif (owner := as_stateful(live)) is not None:
        _plan_stateful(plan, key, owner, saved)
    elif isinstance(live, Tensor):
        if not is_fillable(live, saved):
            return plan.new_state(saved, live.device)
        plan.fill_tensor(key, live, saved)
    elif not _holds_live_objects(live):
        return _replace_data(plan, key, live, saved, plan.new_state(saved))
    elif isinstance(live, Mapping):
        _plan_mapping(plan, key, live, saved)
    else:
        return _plan_sequence(plan, key, live, saved)
    return live


def _replace_data(plan: LoadPlan, key: str, live: Any, saved: Any, new: Any) -> Any:
    """Updates a list, dict or set of plain data in place, also inside another dict."""
    if not any(isinstance(live, kind) and isinstance(new, kind) for kind in (list, dict, set)):
        return new
    plan.claim_container(key, live, saved)
    if isinstance(live, list):
        plan.after_reading(lambda: live.__setitem__(slice(None), new))
        return live
    if isinstance(live, dict):
        for name in [name for name in live if name in new]:
            parts = live[name], saved[name], new[name]
            new[name] = _replace_data(plan, child_key(key, name), *parts)
    plan.after_reading(live.clear)
    plan.after_reading(lambda: live.update(new))
    return live


def _plan_mapping(plan: LoadPlan, key: str, live: Any, saved: Any) -> None:
    if not isinstance(saved, Mapping):
        plan.add_mismatch(key, f"is a dict here, but a {_kind_of(saved)} in the file")
        return
    common = [name for name in live if name in saved]
    plan.compare_names(key, _missing(live, saved), [name for name in saved if name not in live])
    if not common:
        plan.warn_nothing_loaded(key)
    planned = {n: _plan_value(plan, child_key(key, n), live[n], saved[n]) for n in common}
    if changed := {name: value for name, value in planned.items() if value is not live[name]}:
        plan.after_reading(lambda: [live.__setitem__(*item) for item in changed.items()])


def _missing(live: Mapping[Any, Any], saved: Mapping[Any, Any]) -> list[Any]:
    """The names that the file lacks, except for tensors that are filled under another name."""
    absent = [name for name in live if name not in saved]
    if not absent:
        return []
    identities = {n: tensor_info.identity_of(value) for n, value in live.items() if is_dense(value)}
    filled = {identity for name, identity in identities.items() if name in saved}
    return [name for name in absent if identities.get(name) not in filled]


def _plan_sequence(plan: LoadPlan, key: str, live: Any, saved: Any) -> Any:
    if not isinstance(saved, list | tuple) or len(saved) != len(live):
        found = f"{len(saved)}" if isinstance(saved, list | tuple) else f"a {_kind_of(saved)}"
        plan.add_mismatch(key, f"has {len(live)} items here, but {found} in the file")
        return live
    items = [_plan_value(plan, child_key(key, n), live[n], saved[n]) for n in range(len(live))]
    if all(new is old for new, old in zip(items, live, strict=True)):
        return live
    return _replace_data(plan, key, live, saved, items) if isinstance(live, list) else tuple(items)


def _plan_ema(plan: LoadPlan, key: str, ema: WeightAverage, saved: Any) -> None:
    state = ema.state_dict()
    if not isinstance(saved, Mapping) or "shadow" in saved:
        _plan_mapping(plan, key, state, saved)
        plan.after_reading(lambda: ema.load_state_dict(state))
        return
    # The file holds plain weights, and the average restarts from them.
    weights = ema.weights()
    plan.compare_names(key, (), (name for name in saved if name not in weights))
    _plan_mapping(plan, key, state["shadow"], {n: saved[n] for n in state["shadow"] if n in saved})


def _kind_of(saved: Any) -> str:
    return "tensor" if is_dense(saved) else type(saved).__name__


def _plan_module(plan: LoadPlan, key: str, module: nn.Module, saved: Any) -> None:
    if not isinstance(saved, Mapping):
        plan.add_mismatch(key, "is a module here, but not a state dict in the file")
        return
    # The file may or may not have the prefixes of DDP and torch.compile.
    candidates = [(each, _live_state(each)) for each in reversed(stateful.wrapper_chain(module))]
    module, live = max(candidates, key=lambda candidate: len(candidate[1].keys() & saved.keys()))

    self_loading = tuple(
        f"{name}." if name else ""
        for name, submodule in module.named_modules(remove_duplicate=False)
        if type(submodule).__module__.startswith("torch.ao.")  # observers resize their buffers
    )
    state: Any = OrderedDict()
    filled = set()
    for name, value in live.items():
        if name not in saved:
            continue
        loads_itself = name.endswith("_extra_state") or name.startswith(self_loading)
        if is_fillable(value, saved[name]) and not loads_itself:
            identity = tensor_info.identity_of(value)
            plan.fill_tensor(child_key(key, name), value, saved[name], is_tied=identity in filled)
            filled.add(identity)
            state[name] = value
        else:
            state[name] = plan.new_state(saved[name])

    def is_missing(name: str) -> bool:
        if name in saved or _predates_batch_counter(saved, name):
            return False
        # Hugging Face files leave out all but one name of a tied weight.
        has_identity = is_dense(live[name]) or dtensors.is_dtensor(live[name])
        return not (has_identity and tensor_info.identity_of(live[name]) in filled)

    plan.compare_names(key, filter(is_missing, live), (n for n in saved if n not in live))
    if live and not state:
        plan.warn_nothing_loaded(key)
    state._metadata = getattr(saved, "_metadata", None) or getattr(live, "_metadata", None)
    if not _is_load_state_dict_a_no_op(module, state):
        # Run for the hooks and extra state. It skips copying a tensor onto itself.
        plan.after_reading(lambda: module.load_state_dict(state, strict=False))
    plan.after_reading(lambda: _warn_of_meta(key, module))


def _live_state(module: nn.Module) -> dict[str, Any]:
    try:
        return module.state_dict(keep_vars=True)
    except TypeError:  # an override that takes no arguments
        return module.state_dict()


def _is_load_state_dict_a_no_op(module: nn.Module, state: Mapping[str, Any]) -> bool:
    """Whether `load_state_dict` would do nothing. Calling it to find out takes quadratic time."""
    if getattr(module.load_state_dict, "__func__", None) is not nn.Module.load_state_dict:
        return False
    for submodule in module.modules():
        if (
            getattr(submodule._load_from_state_dict, "__func__", None) not in _STANDARD_LOADERS
            or submodule._load_state_dict_pre_hooks
            or submodule._load_state_dict_post_hooks
        ):
            return False
    tensors = chain(
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    return sum(state.get(name) is tensor for name, tensor in tensors) == len(state)


def _predates_batch_counter(saved: Mapping[str, Any], name: str) -> bool:
    """Like torch, accepts an old file's batch norm without `num_batches_tracked`."""
    owner, _, leaf = name.rpartition(".")
    version = getattr(saved, "_metadata", {}).get(owner, {}).get("version") or 1
    return leaf == "num_batches_tracked" and version < 2


def _warn_of_meta(key: str, module: nn.Module) -> None:
    tensors: list[tuple[str, Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    if left := [name for name, tensor in tensors if tensor.is_meta]:
        names = join_truncated(left)
        warn(f"the file has no values for these of {key}, which stay on meta: {names}")


def _plan_stateful(plan: LoadPlan, key: str, owner: Any, saved: Any) -> None:
    """The owner's `load_state_dict` decides what fits, since the state may grow. Large tensors that
    the owner already has are filled in place and then passed to it, which avoids a copy."""
    if isinstance(owner, torch.utils.data.DataLoader):
        state = plan.new_state(saved)
        plan.after_reading(lambda: stateful.load_loader_state(owner, state))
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
