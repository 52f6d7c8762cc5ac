"""Reads the shapes of the tensors in a batch. It runs for every batch, so it looks at few."""

from __future__ import annotations

import sys
from itertools import islice
from typing import Any

from .. import introspect

Shapes = dict[str, Any]  # a `torch.Size` for each key in the batch; "0", "1" for a tuple's items

_MAX_FIELDS = 12
_MAX_TUPLE_LENGTH = 6  # a longer sequence has examples, not fields
_MAX_EXAMPLES = 32
_MAX_DEPTH = 4
_MAX_TYPES = 256


class ShapeReader:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._tensor_base = torch.Tensor.__base__  # the C class, which the job cannot patch
        self._kinds: dict[int, tuple[str, type]] = {}  # the type is kept, so its id is not reused

    def read(self, batch: object) -> Shapes:
        shapes: Shapes = {}
        with self._torch._C.DisableTorchFunction():
            try:
                self._add(batch, "", 0, shapes)
            except RuntimeError:  # a nested tensor has no shape, or another thread changed a dict
                pass
        return shapes

    def first_size(self, batch: Any) -> int:
        """The elements of a plain batch's first tensor, or 0. Far quicker than `read`."""
        kind = type(batch)
        if (kind is list or kind is tuple or kind is dict) and batch:
            batch = next(iter(batch.values())) if kind is dict else batch[0]
        if type(batch) is not self._torch.Tensor:
            return 0
        with self._torch._C.DisableTorchFunction():
            return int(self._tensor_base.numel(batch))

    def _add(self, value: Any, name: str, depth: int, shapes: Shapes) -> None:
        kind = (self._kinds.get(id(type(value))) or self._classify(type(value)))[0]
        if kind == "tensor":
            shapes[name] = self._tensor_base.size(value)
        elif kind == "array":
            shapes[name] = self._torch.Size(sys.modules["numpy"].ndarray.shape.__get__(value))
        elif not kind or depth >= _MAX_DEPTH or len(shapes) >= _MAX_FIELDS:
            return
        elif kind in ("dict", "object"):
            fields = value if kind == "dict" else introspect.dict_of(value)
            for key, item in islice(dict.items(fields), _MAX_FIELDS):
                self._add(item, key if type(key) is str else name, depth + 1, shapes)
        else:
            base: Any = list if kind == "list" else tuple
            if base.__len__(value) > _MAX_TUPLE_LENGTH:
                self._add_largest(base.__iter__(value), name, shapes)
                return
            for index, item in enumerate(base.__iter__(value)):
                self._add(item, name + str(index), depth + 1, shapes)

    def _add_largest(self, examples: Any, name: str, shapes: Shapes) -> None:
        """A list of tensors of different sizes, such as a detector's images."""
        for example in islice(examples, _MAX_EXAMPLES):
            if type(example) is not self._torch.Tensor:
                return
            shape = self._tensor_base.size(example)
            if name not in shapes or shape.numel() > shapes[name].numel():
                shapes[name] = shape

    def _classify(self, kind: type) -> tuple[str, type]:
        if len(self._kinds) >= _MAX_TYPES:
            self._kinds.clear()
        found = self._kinds[id(kind)] = self._kind_of(kind), kind
        return found

    def _kind_of(self, kind: type) -> str:
        if issubclass(kind, self._tensor_base):  # a wrapper subclass may compute its own sizes
            is_wrapper = introspect.overrides(kind, self._torch.Tensor, "__torch_dispatch__")
            return "" if is_wrapper else "tensor"
        if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
            return "array"
        for base in (dict, list, tuple):
            if issubclass(kind, base):
                return base.__name__
        # A BatchEncoding, a dataclass or a graph library's batch, but not a model or a function.
        is_callable = introspect.class_attribute(kind, "__call__") is not None
        return "" if is_callable or introspect.module_of(kind) == "builtins" else "object"
