"""Plans how saved state goes into each kind of live object."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn

from lowtide import _errors, _tensors, _trees
from lowtide._ema import EMA
from lowtide._filling import Filling, is_dense, is_fillable
from lowtide._into_module import into_module
from lowtide._into_optimizer import into_optimizer, is_optimizer_state
from lowtide._into_stateful import into_stateful
from lowtide._stateful import state_of, stateful
from lowtide._trees import child_key

# In saved state, for what is to stay as it is.
LEFT_ALONE = object()


def fill(filling: Filling, into: Any, saved: Any) -> None:
    if isinstance(into, MutableMapping) and into and stateful(into) is None:
        _into_mapping(filling, "state", into, saved)
    elif _is_live(into) or (isinstance(into, dict) and isinstance(saved, dict)):
        if _place(filling, "state", into, saved) is not into:
            filling.differ("state", "cannot be filled in place; put it in a dict")
    else:
        kind = type(into).__name__
        raise TypeError(f"cannot load into a {kind}; give a module, an optimizer or a dict")


def _is_live(value: Any) -> bool:
    """Whether it holds something that others refer to, and that must be filled, not replaced."""
    return any(
        isinstance(leaf, Tensor) or stateful(leaf) is not None
        for _, leaf in _trees.leaves(dict(value) if isinstance(value, Mapping) else value, "")
    )


def _place(filling: Filling, key: str, live: Any, saved: Any) -> Any:
    """Returns what is to stand where `live` stands now."""
    if saved is LEFT_ALONE:
        return live
    if isinstance(saved, nn.Module) and stateful(live) is not None:
        saved = state_of(saved)
    if isinstance(live, nn.Module):
        into_module(filling, key, live, saved)
    elif isinstance(live, torch.optim.Optimizer) and is_optimizer_state(live, saved):
        into_optimizer(filling, key, live, saved)
    elif isinstance(live, EMA):
        _into_ema(filling, key, live, saved)
    elif (owner := stateful(live)) is not None:
        into_stateful(filling, key, owner, saved)
    elif isinstance(live, Tensor):
        if not is_fillable(live, saved):
            return filling.new(saved, live.device)
        filling.into_tensor(key, live, saved)
    elif not _is_live(live):
        return _replace_data(filling, key, live, saved, filling.new(saved))
    elif isinstance(live, Mapping):
        _into_mapping(filling, key, live, saved)
    else:
        return _into_sequence(filling, key, live, saved)
    return live


def _replace_data(filling: Filling, key: str, live: Any, saved: Any, new: Any) -> Any:
    """A list, dict or set of plain data keeps its identity, inside another dict too."""
    if not any(isinstance(live, kind) and isinstance(new, kind) for kind in (list, dict, set)):
        return new
    filling.claim_container(key, live, saved)
    if isinstance(live, list):
        filling.then(lambda: live.__setitem__(slice(None), new))
        return live
    if isinstance(live, dict):
        for name in [name for name in live if name in new]:
            parts = live[name], saved[name], new[name]
            new[name] = _replace_data(filling, child_key(key, name), *parts)
    filling.then(live.clear)
    filling.then(lambda: live.update(new))
    return live


def _into_mapping(filling: Filling, key: str, live: Any, saved: Any) -> None:
    if not isinstance(saved, Mapping):
        filling.differ(key, f"is a dict here, but a {_kind_of(saved)} in the file")
        return
    common = [name for name in live if name in saved]
    filling.compare_names(key, _missing(live, saved), [name for name in saved if name not in live])
    if not common:
        filling.then(lambda: _errors.warn(f"nothing was loaded into {key}: no name matches"))
    placed = {
        name: _place(filling, child_key(key, name), live[name], saved[name]) for name in common
    }
    if changed := {name: value for name, value in placed.items() if value is not live[name]}:
        filling.then(lambda: [live.__setitem__(name, value) for name, value in changed.items()])


def _missing(live: Mapping[Any, Any], saved: Mapping[Any, Any]) -> list[Any]:
    """A tensor is not, if it is filled under another name."""
    absent = [name for name in live if name not in saved]
    if not absent:
        return []
    identities = {n: _tensors.identity_of(value) for n, value in live.items() if is_dense(value)}
    filled = {identity for name, identity in identities.items() if name in saved}
    return [name for name in absent if identities.get(name) not in filled]


def _into_sequence(filling: Filling, key: str, live: Any, saved: Any) -> Any:
    if not isinstance(saved, list | tuple) or len(saved) != len(live):
        found = f"{len(saved)}" if isinstance(saved, list | tuple) else f"a {_kind_of(saved)}"
        filling.differ(key, f"has {len(live)} items here, but {found} in the file")
        return live
    items = [_place(filling, child_key(key, n), live[n], saved[n]) for n in range(len(live))]
    if all(new is old for new, old in zip(items, live, strict=True)):
        return live
    return (
        _replace_data(filling, key, live, saved, items) if isinstance(live, list) else tuple(items)
    )


def _into_ema(filling: Filling, key: str, ema: EMA, saved: Any) -> None:
    state = ema.state_dict()
    if not isinstance(saved, Mapping) or "shadow" in saved:
        _into_mapping(filling, key, state, saved)
        filling.then(lambda: ema.load_state_dict(state))
        return
    # An export, or a model's weights: the average starts from them.
    keyed = ema.weights()
    filling.compare_names(key, (), (name for name in saved if name not in keyed))
    _into_mapping(
        filling, key, state["shadow"], {n: saved[n] for n in state["shadow"] if n in saved}
    )


def _kind_of(saved: Any) -> str:
    return "tensor" if is_dense(saved) else type(saved).__name__
