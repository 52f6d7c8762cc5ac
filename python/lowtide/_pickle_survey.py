"""Finds the storages of a torch file that must be read before it is unpickled.

A plain tensor in plain containers can stay in the file until it is known where it goes. One that is
handed to any other class or function cannot, since that code may look at its values. The survey
runs the pickle with harmless stand-ins for everything that it names.
"""

import io
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

_PLAIN_TENSORS = {"_rebuild_tensor_v2", "_rebuild_tensor_v3"}
_PARAMETERS = {"_rebuild_parameter", "_rebuild_parameter_with_state"}


@dataclass(frozen=True, slots=True)
class _Storage:
    key: Any
    is_in_tensor: bool = False


def storages_needed_early(data: bytes) -> set[Any]:
    survey = _Survey(data)
    pending = [(survey.load(), False), (survey.handed_over, True)]
    needed, seen = set(), set()
    while pending:
        value, is_handed_over = pending.pop()
        if isinstance(value, _Storage):
            if is_handed_over or not value.is_in_tensor:
                needed.add(value.key)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            if (id(value), is_handed_over) in seen:
                continue
            seen.add((id(value), is_handed_over))
            is_sequence = isinstance(value, list | tuple)
            pending += [(item, is_handed_over or not is_sequence) for item in value]
            if isinstance(value, dict):
                pending += [(item, is_handed_over) for item in value.values()]
            if isinstance(value, OrderedDict):
                pending.append((vars(value), True))
    return needed


# The unpickler that is written in C allocates as much as a hostile memo index asks for.
class _Survey(pickle._Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="utf-8")
        handed_over: list[Any] = []
        self.handed_over = handed_over

        def take(*values: Any, **named: Any) -> Any:
            handed_over.append((values, named))
            return object.__new__(stand_in)

        methods = "__new__", "__call__", "__setstate__", "__setitem__", "append", "extend", "add"
        stand_in: type = type("StandIn", (), dict.fromkeys(methods, take))
        self._stand_in = stand_in

    def find_class(self, module: str, name: str, /) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _PLAIN_TENSORS:
            return lambda storage, *layout: _Storage(storage.key, is_in_tensor=True)
        if module == "torch._utils" and name in _PARAMETERS:
            return lambda tensor, *attributes: self._parameter(tensor, attributes)
        return self._stand_in

    def _parameter(self, tensor: Any, attributes: tuple[Any, ...]) -> Any:
        self.handed_over.append(attributes)
        return tensor

    def persistent_load(self, pid: Any, /) -> _Storage:
        return _Storage(pid[2])
