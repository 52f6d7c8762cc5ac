"""Runs the pickle of a torch file with harmless stand-ins for everything that it names.

A plain tensor in plain containers can stay in the file until it is known where it goes. One that is
handed to any other class or function cannot, since that code may look at its values. If the file
has nothing but plain tensors and data, as most do, the survey's result is the state itself.
"""

import io
import math
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from lowtide import _trees

_TENSORS = {"_rebuild_tensor_v2", "_rebuild_tensor_v3"}
_PARAMETERS = {"_rebuild_parameter", "_rebuild_parameter_with_state"}
_STORAGE_DTYPES = {
    name: dtype
    for dtype, name in torch.storage._dtype_to_storage_type_map().items()
    if not name.startswith("Q")  # quantised
}


@dataclass(frozen=True, slots=True)
class _Storage:
    kind: Any
    key: Any
    location: Any
    length: Any


@dataclass(frozen=True, slots=True)
class TensorSketch:
    """A tensor as the pickle describes it."""

    storage: _Storage
    offset: Any
    shape: Any
    strides: Any
    has_extras: bool  # flags, hooks or a dtype of its own

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.storage.kind.dtype
        return dtype

    def is_plain(self) -> bool:
        """Anything else is left to torch, to build or to refuse."""
        storage, shape, strides = self.storage, self.shape, self.strides
        if self.has_extras or not (type(shape) is type(strides) is tuple):
            return False
        numbers = storage.length, self.offset, *shape, *strides
        return (
            isinstance(storage.kind, type)
            and hasattr(storage.kind, "dtype")
            and type(storage.key) is type(storage.location) is str
            and len(shape) == len(strides)
            and all(type(number) is int and 0 <= number < 2**62 for number in numbers)
            and math.prod(shape) < 2**62
        )


class Survey(NamedTuple):
    needed_early: set[Any]  # the keys of the storages to read before unpickling
    plain_state: dict[Any, Any] | None  # with a `TensorSketch` for each tensor


def survey(data: bytes) -> Survey:
    unpickler = _StandInUnpickler(data)
    state = unpickler.load()
    unpickler.memo.clear()
    is_plain = type(state) in _trees.DICTS and unpickler.was_plain()
    pending = [(state, False), (unpickler.handed_over, True)]
    needed, seen = set(), set()
    while pending:
        value, is_handed_over = pending.pop()
        if isinstance(value, TensorSketch):
            is_plain = is_plain and value.is_plain()
            if is_handed_over:
                needed.add(value.storage.key)
        elif isinstance(value, _Storage):
            needed.add(value.key)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            is_plain = is_plain and type(value) in _trees.CONTAINERS
            if (id(value), is_handed_over) in seen:
                continue
            seen.add((id(value), is_handed_over))
            is_sequence = isinstance(value, list | tuple)
            pending += _to_visit(value, is_handed_over or not is_sequence)
            if isinstance(value, dict):
                pending += _to_visit(value.values(), is_handed_over)
            if isinstance(value, OrderedDict):
                is_plain = is_plain and vars(value).keys() <= {"_metadata"}
                pending += _to_visit(vars(value).values(), True)
        else:
            is_plain = False
    return Survey(needed, state if is_plain and not needed else None)


def _to_visit(values: Any, is_handed_over: bool) -> list[tuple[Any, bool]]:
    return [(value, is_handed_over) for value in values if type(value) not in _trees.PRIMITIVES]


# The unpickler that is written in C allocates as much as a hostile memo index asks for.
class _StandInUnpickler(pickle._Unpickler):
    memo: Any
    proto: int

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="utf-8")
        handed_over: list[Any] = []
        self.handed_over = handed_over
        self._has_named_others = False

        def take(*values: Any, **named: Any) -> Any:
            handed_over.append((values, named))
            return object.__new__(stand_in)

        methods = "__new__", "__call__", "__setstate__", "__setitem__", "append", "extend", "add"
        stand_in: type = type("StandIn", (), dict.fromkeys(methods, take))
        self._stand_in = stand_in
        self._storage_classes: dict[str, type] = {}

    def was_plain(self) -> bool:
        """Whether it has run nothing, in the one protocol that `weights_only` reads."""
        return self.proto == 2 and not (self.handed_over or self._has_named_others)

    def find_class(self, module: str, name: str, /) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSORS:
            return lambda storage, offset, shape, strides, *extras: TensorSketch(
                storage, offset, shape, strides, extras not in ((False, None), (False, {}))
            )
        if module == "torch" and name in _STORAGE_DTYPES:
            if name not in self._storage_classes:
                members = {"dtype": _STORAGE_DTYPES[name]}
                self._storage_classes[name] = type(name, (self._stand_in,), members)
            return self._storage_classes[name]
        self._has_named_others = True
        if module == "torch._utils" and name in _PARAMETERS:
            return lambda tensor, *attributes: self._parameter(tensor, attributes)
        return self._stand_in

    def _parameter(self, tensor: Any, attributes: tuple[Any, ...]) -> Any:
        self.handed_over.append(attributes)
        return tensor

    def persistent_load(self, pid: Any, /) -> _Storage:
        return _Storage(*pid[1:5])
