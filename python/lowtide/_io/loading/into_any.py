"""Walks the live and the saved state together, and picks how each live object is loaded."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._io.loading.into_module import plan_module
from lowtide._io.loading.into_optimizer import is_optimizer_state, plan_optimizer
from lowtide._io.loading.into_stateful import plan_stateful
from lowtide._io.loading.load_plan import LoadPlan, is_dense, is_fillable
from lowtide._state import tensor_info, trees
from lowtide._state.stateful import WeightAverage, as_stateful, state_of
from lowtide._state.trees import child_key

# A marker for the saved state: the live value in the same position is left unchanged.
KEEP_CURRENT = object()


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
        saved = state_of(saved)
    if isinstance(live, nn.Module):
        plan_module(plan, key, live, saved)
    elif isinstance(live, torch.optim.Optimizer) and is_optimizer_state(live, saved):
        plan_optimizer(plan, key, live, saved)
    elif isinstance(live, WeightAverage):
        _plan_ema(plan, key, live, saved)
    elif (owner := as_stateful(live)) is not None:
        plan_stateful(plan, key, owner, saved)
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
