"""Finds the job's copies of its weights: an EMA, or the trained weights while that is swapped in.

A copy is known by its shapes, whatever holds it: a module, a library's object, a list or a dict.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..attributes import attributes_of
from .samples import is_plain_tensor, local_part, values_of

AVERAGE_NAME = re.compile(r"(?i)(?<![a-z])(ema|swa|avg|averaged?|shadow|target|momentum)(?![a-z])")
_MAX_EXTRA_TENSORS = 4  # such as a count of updates


class Copy:
    def __init__(self, variable: str, holder: Any, pairs: list[tuple[Any, Any]]) -> None:
        self.variable = variable
        self.holder = holder
        self.pairs = pairs  # each live tensor, with its copy

    def has_values(self, wanted: list[tuple[Any, str]]) -> bool:
        """Whether it has a copy of some of these weights, and each copy has the given values."""
        copies = {id(live): copy for live, copy in self.pairs}
        known = [(copies[id(w)], w, values) for w, values in wanted if id(w) in copies]
        return bool(known) and all(values_of(copy, w) == values for copy, w, values in known)

    def exchange(self) -> None:
        """Swaps the tensors' memory with the live ones', which copies nothing."""
        for live, copy in self.pairs:
            live, copy = local_part(live), local_part(copy)
            live.data, copy.data = copy.data, live.data


def find_copies(
    variables: list[tuple[str, Any]], models: list[Any], weight_lists: list[list[Any]]
) -> list[Copy]:
    """The result includes those that share the weights' memory; see `is_alias`."""
    whole = [*weight_lists, *(listing for model in models for listing in _listings_of(model))]
    parts = [
        listing
        for model in models
        for part in (
            *model.children(),
            *(p for child in model.children() for p in child.children()),
        )
        for listing in _listings_of(part)
    ]
    by_name = [model.state_dict(keep_vars=True) for model in models]
    trained = {id(weight) for weights in weight_lists for weight in weights}
    copies = []
    for name, value in variables:
        listings = [*whole, *parts] if AVERAGE_NAME.search(name) else whole
        for tensors in _tensors_in(value):
            if not trained.isdisjoint(map(id, tensors)):
                break
            pairs = _pair_by_name(value, by_name) or _pair_by_order(tensors, listings)
            if pairs and any(id(live) in trained for live, _ in pairs):
                copies.append(Copy(name, value, pairs))
                break
    return copies


def is_alias(copy: Copy) -> bool:
    """Whether it shares the memory of the weights or their gradients, as a `state_dict()` does."""

    def address(tensor: Any) -> int:
        """Not `data_ptr`, which would copy a tensor that --fix shares."""
        return (
            0 if tensor is None else int(sys.modules["torch._C"]._data_address(local_part(tensor)))
        )

    pairs = [
        (live, copied) for live, copied in copy.pairs if live.requires_grad and address(copied)
    ]
    return all(address(copied) in (address(live), address(live.grad)) for live, copied in pairs)


def find_backups(changed: list[tuple[Any, str]], copies: list[Copy]) -> list[Copy] | None:
    """The copies that hold what the optimizers last left in the `changed` weights."""
    backups = []
    while changed:
        backup = next((copy for copy in copies if copy.has_values(changed)), None)
        if backup is None:
            return None
        backups.append(backup)
        restored = {id(live) for live, _ in backup.pairs}
        changed = [change for change in changed if id(change[0]) not in restored]
    return backups


def is_swapped_in(copy: Copy, changed: list[tuple[Any, str]]) -> bool:
    return copy.has_values([(weight, values_of(weight, weight)) for weight, _ in changed])


def has_state_dict(value: Any) -> bool:
    names = ("state_dict", "load_state_dict")
    return all(any(name in vars(base) for base in type(value).__mro__) for name in names)


def owner_of(copy: Copy, variables: list[tuple[str, Any]]) -> tuple[str, Any]:
    """The object whose `state_dict` is the way to save the copy, or else what holds it."""
    module = sys.modules["torch"].nn.Module
    for name, value in () if has_state_dict(copy.holder) else variables:
        holds_it = any(part is copy.holder for part in attributes_of(value).values())
        if holds_it and has_state_dict(value) and not issubclass(type(value), module):
            return name, value
    return copy.variable, copy.holder


def _is_tensor(value: Any) -> bool:
    return is_plain_tensor(local_part(value))


def _listings_of(module: Any) -> list[list[Any]]:
    """The orders in which jobs list a module's tensors."""
    weights = list(module.parameters())
    state = list(filter(_is_tensor, module.state_dict(keep_vars=True).values()))
    floating = [tensor for tensor in state if tensor.is_floating_point()]
    trained = [weight for weight in weights if weight.requires_grad]
    return [state, floating, [*weights, *module.buffers()], weights, trained]


def _tensors_in(value: Any) -> list[list[Any]]:
    """The ways to list what may be a copy."""
    kind = type(value)
    if issubclass(kind, sys.modules["torch"].nn.Module) and "_modules" in attributes_of(value):
        weights, buffers = list(value.parameters()), list(value.buffers())
        inner = list(value.children())  # a wrapper's own buffers would spoil the order
        wrapped = [*inner[0].parameters(), *inner[0].buffers()] if len(inner) == 1 else []
        return list(filter(None, ([*weights, *buffers], wrapped, weights, buffers)))
    items: Callable[[Any], Any] = dict.values if issubclass(kind, dict) else iter
    if (kind in (list, tuple) or issubclass(kind, dict)) and all(map(_is_tensor, items(value))):
        return [list(items(value))] if list(items(value)) else []
    return []


def _pair_by_name(value: Any, states: list[dict[str, Any]]) -> list[tuple[Any, Any]]:
    for state in states if issubclass(type(value), dict) else ():
        shared = [(state[key], copy) for key, copy in dict.items(value) if key in state]
        if len(shared) == len(value) and all(a.shape == b.shape for a, b in shared):
            return list({id(live): (live, copy) for live, copy in shared}.values())
    return []


def _pair_by_order(tensors: list[Any], listings: list[list[Any]]) -> list[tuple[Any, Any]]:
    for listing in listings:
        if not listing or not 0 <= len(tensors) - len(listing) <= _MAX_EXTRA_TENSORS:
            continue
        wanted = Counter(live.shape for live in listing)
        kept = [tensor for tensor in tensors if tensor.numel() > 1 or tensor.shape in wanted]
        if [tensor.shape for tensor in kept] == [live.shape for live in listing]:
            return list({id(live): (live, copy) for live, copy in zip(listing, kept)}.values())
    return []
