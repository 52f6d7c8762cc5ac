"""Scans a torch file's pickle by running it with harmless stubs for everything it imports.

A plain tensor in plain containers can stay in the file until its destination is known. A tensor
that is passed to any other class or function cannot, since that code may read its values. Most
files hold only plain tensors and data, and then the scan's result is the state itself.
"""

import io
import math
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch

from lowtide._state import trees

_TENSOR_BUILDERS = {"_rebuild_tensor_v2", "_rebuild_tensor_v3"}
_PARAMETER_BUILDERS = {"_rebuild_parameter", "_rebuild_parameter_with_state"}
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
class PickledTensor:
    """A tensor as the pickle describes it. The fields are untrusted until `is_plain` passes."""

    storage: _Storage
    offset: Any
    shape: Any
    strides: Any
    has_extras: bool  # flags, hooks or an explicit dtype

    def is_plain(self) -> bool:
        """If not, torch's own unpickler must build or reject the tensor."""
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


def scan_pickle(data: bytes) -> tuple[set[Any], dict[Any, Any] | None]:
    """Returns the keys of the storages to read before unpickling; and the state itself if it is
    plain, with a `PickledTensor` for each tensor."""
    unpickler = _StubUnpickler(data)
    state = unpickler.load()
    unpickler.memo.clear()
    is_plain = type(state) in trees.DICTS and unpickler.was_plain()
    pending = [(state, False), (unpickler.passed_to_code, True)]
    needed, seen = set(), set()
    while pending:
        value, is_passed_to_code = pending.pop()
        if isinstance(value, PickledTensor):
            is_plain = is_plain and value.is_plain()
            if is_passed_to_code:
                needed.add(value.storage.key)
        elif isinstance(value, _Storage):
            needed.add(value.key)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            is_plain = is_plain and type(value) in trees.CONTAINERS
            if (id(value), is_passed_to_code) in seen:
                continue
            seen.add((id(value), is_passed_to_code))
            is_sequence = isinstance(value, list | tuple)
            pending += _to_visit(value, is_passed_to_code or not is_sequence)
            if isinstance(value, dict):
                pending += _to_visit(value.values(), is_passed_to_code)
            if isinstance(value, OrderedDict):
                is_plain = is_plain and vars(value).keys() <= {"_metadata"}
                pending += _to_visit(vars(value).values(), True)
        else:
            is_plain = False
    return needed, state if is_plain and not needed else None


def _to_visit(values: Any, is_passed_to_code: bool) -> list[tuple[Any, bool]]:
    return [(value, is_passed_to_code) for value in values if type(value) not in trees.PRIMITIVES]


# Pure Python, because the C unpickler allocates as much as a hostile memo index asks for.
class _StubUnpickler(pickle._Unpickler):
    memo: Any
    proto: int

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="utf-8")
        passed_to_code: list[Any] = []
        self.passed_to_code = passed_to_code
        self._has_other_imports = False

        def record_call(*values: Any, **named: Any) -> Any:
            passed_to_code.append((values, named))
            return object.__new__(stub)

        methods = "__new__", "__call__", "__setstate__", "__setitem__", "append", "extend", "add"
        stub: type = type("Stub", (), dict.fromkeys(methods, record_call))
        self._stub = stub
        self._storage_classes: dict[str, type] = {}

    def was_plain(self) -> bool:
        """Whether no stub was used, and the protocol is the one that `weights_only` reads."""
        return self.proto == 2 and not (self.passed_to_code or self._has_other_imports)

    def find_class(self, module: str, name: str, /) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            return lambda storage, offset, shape, strides, *extras: PickledTensor(
                storage, offset, shape, strides, extras not in ((False, None), (False, {}))
            )
        if module == "torch" and name in _STORAGE_DTYPES:
            if name not in self._storage_classes:
                members = {"dtype": _STORAGE_DTYPES[name]}
                self._storage_classes[name] = type(name, (self._stub,), members)
            return self._storage_classes[name]
        self._has_other_imports = True
        if module == "torch._utils" and name in _PARAMETER_BUILDERS:
            return lambda tensor, *attributes: self._parameter(tensor, attributes)
        return self._stub

    def _parameter(self, tensor: Any, attributes: tuple[Any, ...]) -> Any:
        self.passed_to_code.append(attributes)
        return tensor

    def persistent_load(self, pid: Any, /) -> _Storage:
        return _Storage(*pid[1:5])
