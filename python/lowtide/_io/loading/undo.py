"""Notes how live objects were before a load, so that a failure can put them back.

Calling `load_state_dict` with the old state would not do: it has just failed once, and the old
state shares its tensors and lists with the object.
"""

import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lowtide._state import composites, dtensors, rng_state, stateful, tensor_info, trees

# An object may refer to much that is not its state, such as a data set or a logger.
_MAX_HELPER_DEPTH = 2  # of objects that have no `state_dict`
_MAX_VISITED_ITEMS = 100_000  # of one container
_MIN_ARRAY_LIMIT = 2**20


def memory_of(tensor: Tensor) -> Hashable:
    """A key that all views of one storage share."""
    tensor = dtensors.local_shard(tensor)
    return id(tensor) if tensor_info.special_kind(tensor) else tensor.untyped_storage()._cdata


class UndoLog:
    """Attributes and items are noted by reference. A tensor is copied only when it is written."""

    def __init__(self, largest_array: int) -> None:
        self._actions: list[tuple[Any, ...]] = []
        self._array_limit = max(largest_array, _MIN_ARRAY_LIMIT)  # a larger one is not loaded into
        self._seen: dict[int, Any] = {}
        self._memory: set[Hashable] = set()
        self._copied: set[int] = set()
        self._empty: list[Any] = []  # noted apart, to save memory: a module has a dozen such dicts

    def add(self, action: Callable[..., object], *arguments: Any) -> None:
        self._actions.append((action, *arguments))

    def undo(self) -> None:
        for action, *arguments in reversed(self._actions):
            action(*arguments)
        for container in filter(None, self._empty):
            container.clear()

    def note(self, root: Any) -> None:
        """Notes the object, and what it holds."""
        pending = [(root, 0)]
        while pending:
            value, depth = pending.pop()
            if type(value) in trees.PRIMITIVES or id(value) in self._seen:
                continue
            if type(value) in (dict, OrderedDict, set) and not value:
                self._empty.append(value)
                continue
            if not isinstance(value, Tensor | dict | list | tuple | set | deque):
                depth = 0 if stateful.as_stateful(value) is not None else depth + 1
            if depth <= _MAX_HELPER_DEPTH:
                self._seen[id(value)] = value
                pending += ((child, depth) for child in self._note_one(value))

    def _note_one(self, value: Any) -> list[Any]:
        """Returns the values inside."""
        if isinstance(value, dict | list | set | deque):
            before = _contents(value)
            self.add(_restore_contents, value, before)
            return before if len(value) <= _MAX_VISITED_ITEMS else []
        if isinstance(value, tuple):
            return list(value[:_MAX_VISITED_ITEMS])
        if isinstance(value, Tensor):
            self._memory.add(memory_of(value))
            return [vars(value)] if type(value) not in tensor_info.PLAIN_CLASSES else []
        if generator := rng_state.adapter_of(value):
            self.add(generator.load_state_dict, generator.state_dict())
        elif (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
            if value.flags.writeable and value.nbytes <= self._array_limit:
                self.add(operator.setitem, value, ..., value.copy())
        elif _may_hold_state(value):
            slots = composites.slots_of(type(value))
            held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
            for name, item in held.items():
                self.add(slots[name].__set__, value, item)
            return [getattr(value, "__dict__", None), *held.values()]
        return []

    def before_writing(self, tensor: Tensor, *, keeps_values: bool) -> None:
        """Notes a tensor that is about to be changed, unless the load itself has made it."""
        is_special = tensor_info.special_kind(tensor) and not dtensors.is_dtensor(tensor)
        if not (is_special or memory_of(tensor) in self._memory):
            return
        if torch.nn.parameter.is_lazy(tensor):
            self.add(setattr, tensor, "__class__", type(tensor))
        elif keeps_values and id(tensor) not in self._copied:
            self._copied.add(id(tensor))
            self.add(_restore_values, tensor, tensor.detach().clone())
        if torch.nn.parameter.is_lazy(tensor) or not tensor_info.special_kind(tensor):
            self.add(setattr, tensor, "data", tensor.data)  # it may be resized or replaced


def _restore_values(tensor: Tensor, values: Tensor) -> None:
    with torch.no_grad():
        tensor.copy_(values)


def _may_hold_state(value: Any) -> bool:
    if stateful.as_stateful(value) is not None or composites.is_record(value):
        return True
    package = str(type(value).__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "__main__"
    return not (is_standard or isinstance(value, type | Dataset))


def _contents(container: Any) -> list[Any]:
    return list(
        chain.from_iterable(container.items()) if isinstance(container, dict) else container
    )


def _restore_contents(container: Any, before: list[Any]) -> None:
    now = _contents(container)
    if len(now) == len(before) and all(map(operator.is_, now, before)):
        return
    container.clear()
    if isinstance(container, dict):
        for name, item in zip(before[::2], before[1::2], strict=True):
            container[name] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(before)
