"""Claims the optimizers' state, and works out how much they will need once they have run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...census.introspect import dict_of, items_in, items_of, mro_of, name_of
from .ledger import Fields, Ledger, Owner
from .names import Names
from .search import Search

_MAX_OPTIMIZERS = 4
# By class: the tensors of state for each parameter, and the copies that a `foreach` step makes.
_NEEDS = {
    **dict.fromkeys(("Adam", "AdamW", "NAdam", "Adamax", "Rprop"), (2, 1)),
    **dict.fromkeys(("Adadelta", "RAdam"), (2, 2)),
    **dict.fromkeys(("RMSprop", "ASGD"), (1, 1)),
    **dict.fromkeys(("FusedAdam", "SparseAdam"), (2, 0)),
    **dict.fromkeys(("Lion", "Muon"), (1, 0)),
    "Adagrad": (1, 2),
    "Adafactor": (0, 1),
    "SGD": (0, 0),
}
_ADDS_STATE = {"SGD": ("momentum",), "RMSprop": ("momentum", "centered")}


class Optimizers:
    def __init__(self, search: Search, names: Names, ledger: Ledger) -> None:
        self._search = search
        self._names = names
        self._ledger = ledger
        # By the id of the optimizer's `state`, which its wrappers share.
        self._found: dict[int, tuple[Any, Owner]] = {}

    def parameters(self) -> Iterator[Any]:
        for optimizer in self._search.optimizers:
            for group in _groups(optimizer):
                yield from filter(self._ledger.is_tensor, items_of(group.get("params")))

    def claim_new(self) -> None:
        for optimizer in self._search.optimizers:
            state = dict_of(optimizer).get("state")
            if state is not None and id(state) not in self._found:
                owner = self.owner_for(optimizer)
                self._found[id(state)] = optimizer, owner
                for tensor in self._tensors_in(items_of(state)):
                    self._ledger.claim(owner, self._ledger.memory_of(tensor))

    def owner_for(self, optimizer: Any) -> Owner:
        """An optimizer inside another, as in accelerate, goes by the outer one's name."""
        path = self._search.path_to(optimizer)[1]
        outermost = next(x for x in path if any(x is found for found in self._search.optimizers))
        holder = self._names.of_object(outermost)
        is_private = sum(step.startswith("._") for step in holder.steps) > 1
        name = (not is_private and holder.name()) or name_of(type(optimizer))
        return self._ledger.owner("optimizer", name, id(outermost), line=self._names.line(holder))

    def describe(self, *, is_stepping: bool) -> list[Fields]:
        described = [self._describe(*found, is_stepping) for found in self._found.values()]
        described.sort(key=lambda fields: -fields["parameters"])
        return [fields for fields in described if fields["parameters"]][:_MAX_OPTIMIZERS]

    def _describe(self, optimizer: Any, owner: Owner, is_stepping: bool) -> Fields:
        classes = [name_of(base) for base in mro_of(type(optimizer))]
        known = next((name for name in classes if name in _NEEDS), None)
        bits = dict_of(dict_of(optimizer).get("args")).get("optim_bits")
        is_eight_bit = "8bit" in classes[0].lower() or bits == 8
        size = count = full_state = temporary = 0
        for group in _groups(optimizer):
            tensors = filter(self._ledger.is_tensor, items_of(group.get("params")))
            trained = [t for t in tensors if t.requires_grad and self._ledger.memory_of(t)]
            sizes = [self._local_size(tensor) for tensor in trained]
            size += sum(sizes)
            count += sum(own // tensor.dtype.itemsize for own, tensor in zip(sizes, trained))
            if known:
                full_state += _state_tensors(known, group) * sum(sizes)
                temporary = max(temporary, _step_temporary(known, group, sizes))
        state = owner.totals["bytes"]
        if is_eight_bit:
            full_state, temporary = 2 * count, 0
        is_settled = state > 0 and not is_stepping
        return {
            **owner.fields,
            "type": classes[0],
            "parameters": size,
            "parameter_count": count,
            "state": state,
            "full_state": state if is_settled else full_state if known or is_eight_bit else None,
            "step_temporary": temporary if known or is_eight_bit else None,
            "eight_bit": is_eight_bit,
        }

    def _local_size(self, tensor: Any) -> int:
        """A parameter may be a view of a flat buffer, or have only a shard on this device."""
        stored = sum(memory.size for memory in self._ledger.memory_of(tensor))
        return min(stored, int(tensor.numel() * tensor.dtype.itemsize))

    def _tensors_in(self, values: list[Any], depth: int = 0) -> Iterator[Any]:
        for value in values:
            if self._ledger.is_tensor(value):
                yield value
            elif depth < 3:
                yield from self._tensors_in(items_of(value), depth + 1)


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    return [group for group in items_in(optimizer, "param_groups") if type(group) is dict]


def _is_on(group: dict[str, Any], option: str) -> bool:
    """A tensor's value is not read."""
    value = group.get(option)
    return bool(value) if type(value) in (bool, int, float) else value is not None


def _state_tensors(kind: str, group: dict[str, Any]) -> int:
    options = _ADDS_STATE.get(kind, ("amsgrad",))
    return _NEEDS[kind][0] + sum(_is_on(group, option) for option in options)


def _step_temporary(kind: str, group: dict[str, Any], sizes: list[int]) -> int:
    if _is_on(group, "fused"):
        return 0
    if group.get("foreach", False) is False:  # one parameter at a time
        return (_NEEDS[kind][1] + 1) * max(sizes, default=0) if _NEEDS[kind][1] else 0
    is_decoupled = kind == "AdamW" or _is_on(group, "decoupled_weight_decay")
    copies_gradients = _is_on(group, "weight_decay") and not is_decoupled
    return (_NEEDS[kind][1] + copies_gradients) * sum(sizes)
