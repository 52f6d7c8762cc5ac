"""Tells the live weights from their copies, from loaded checkpoints and from idle modules."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from . import peek
from .tensors import Found, Tensors
from .walk import Node

_LEAST_TENSOR = 16 * 1024
_LEAST_MODULE = 16 * 1024 * 1024
_TENSORS_COMPARED = 3
_MOST_FINGERPRINTS = 512
_NEARLY_EQUAL = 0.05  # a relative distance; bfloat16 is off by 0.004
_DEEPEST_MODULE = 64


class Storages:
    """A set that keeps nothing alive. Storages, since `swap_tensors` refuses a weak reference."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[Any]] = {}

    def add(self, storages: Iterable[Any]) -> None:
        self._references = {k: ref for k, ref in self._references.items() if ref() is not None}
        self._references.update({storage._cdata: weakref.ref(storage) for storage in storages})

    def __contains__(self, key: int) -> bool:
        return key in self._references and self._references[key]() is not None


class Weights:
    def __init__(self, tensors: Tensors, established: Storages | None, loaded: Storages) -> None:
        self._tensors = tensors
        self._fingerprints: dict[int, list[float]] = {}
        self._in_modules = self._by_storage(
            parameter
            for node in tensors.modules
            for parameter in _values(node.value, "_parameters")
        )
        self._trained = self._by_storage(self._in_optimizers("param_groups")) or {
            key: tensor
            for key, tensor in self._in_modules.items()
            if tensors.base.requires_grad.__get__(tensor)
            and (key in established if established else key not in loaded)
        }
        self._originals: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        live = {k: t for k, t in self._in_modules.items() if established and k in established}
        live.update(self._trained)
        for tensor in live.values():
            self._originals[self._shape(tensor)].append(tensor)

        in_use = live.keys() | self._by_storage(self._in_optimizers("state")).keys()
        frozen_shapes = {self._shape(t) for k, t in self._in_modules.items() if k not in loaded}
        self.lookalikes: list[Found] = []
        for key, found in tensors.found.items():
            if key in in_use or found.size < _LEAST_TENSOR:
                continue
            shape = self._shape(found.node.value)
            if shape in self._originals:
                found.node.note("like_weights", found.size)
                self.lookalikes.append(found)
            is_like_live = shape in self._originals or shape in frozen_shapes
            if key in loaded and is_like_live and key not in self._in_modules:
                found.node.note("loaded", found.size)

    def storages_of_modules(self) -> list[Any]:
        return [self._tensors.storage_of(tensor) for tensor in self._in_modules.values()]

    def copied_bytes(self, lookalikes: list[Found]) -> float:
        """How much of them has the values of live weights, judged by a few of the largest."""
        total = sum(found.size for found in lookalikes)
        if total < _LEAST_MODULE:
            return 0
        largest = sorted(lookalikes, key=lambda found: -found.size)[: len(lookalikes) // 2 + 1]
        chosen = largest[:: -(-len(largest) // _TENSORS_COMPARED)]
        return total * sum(self._is_copy(found.node.value) for found in chosen) / len(chosen)

    def unused_modules(self, called: set[int]) -> Iterator[tuple[Node, float]]:
        """The topmost large modules in which nothing is trained or has been called, with sizes."""
        sizes: dict[int, float | None] = dict.fromkeys(called)
        unused = [n for n in self._tensors.modules if self._size_if_unused(n.value, sizes, 0)]
        inner = {id(child) for node in unused for child in _values(node.value, "_modules")}
        for node in unused:
            size = sizes[id(node.value)] or 0
            if id(node.value) not in inner and size >= _LEAST_MODULE:
                yield node, size

    def _size_if_unused(
        self, module: Any, sizes: dict[int, float | None], depth: int
    ) -> float | None:
        if id(module) not in sizes:
            sizes[id(module)] = 0  # a module can be its own descendant
            own = self._by_storage(_values(module, "_parameters"))
            children = _values(module, "_modules") if depth < _DEEPEST_MODULE else []
            parts = [self._size_if_unused(child, sizes, depth + 1) for child in children]
            parts += [self._tensors.storage_of(tensor).nbytes() for tensor in own.values()]
            is_used = None in parts or any(key in self._trained for key in own)
            sizes[id(module)] = None if is_used else sum(filter(None, parts))
        return sizes[id(module)]

    def _by_storage(self, tensors: Iterable[Any]) -> dict[int, Any]:
        pairs = ((self._tensors.storage_of(tensor), tensor) for tensor in tensors)
        return {storage._cdata: tensor for storage, tensor in pairs if storage is not None}

    def _in_optimizers(self, name: str) -> Iterator[Any]:
        """What is two levels down: in each group's lists, or in each parameter's state."""
        for optimizer in self._tensors.optimizers:
            for entry in _values(optimizer, name):
                for value in _items(entry):
                    yield from _items(value) or [value]

    def _shape(self, tensor: Any) -> tuple[int, ...]:
        try:
            return tuple(self._tensors.base.size(tensor))
        except RuntimeError:  # a nested tensor has none
            return ()

    def _is_copy(self, tensor: Any) -> bool:
        values = self._fingerprint(tensor)
        if len(set(values)) < 3:  # zeros and ones are alike in every model
            return False
        for original in self._originals[self._shape(tensor)]:
            theirs = self._fingerprint(original)
            if theirs and math.dist(values, theirs) <= _NEARLY_EQUAL * math.hypot(*theirs):
                return True
        return False

    def _fingerprint(self, tensor: Any) -> list[float]:
        """A few dozen values, by index, so that layout, dtype and device make no difference."""
        if id(tensor) not in self._fingerprints and len(self._fingerprints) < _MOST_FINGERPRINTS:
            base, shape = self._tensors.base, self._shape(tensor)
            points = {1: 16, 2: 4}.get(len(shape), 2)
            grid = tuple(slice(None, None, -(-size // points)) for size in shape)
            values: list[float] = []
            try:
                if self._tensors.is_plain(tensor) and base.is_floating_point(tensor):
                    sample = base.__getitem__(base.detach(tensor), grid)
                    values = sample.cpu().reshape(-1).tolist()
            except RuntimeError:  # a full device, or a dtype that cannot be read
                pass
            self._fingerprints[id(tensor)] = values
        return self._fingerprints.get(id(tensor), [])


def _items(container: object) -> list[Any]:
    base = peek.container_of(container)
    if base is None:
        return []
    return list(dict.values(container) if base is dict else base.__iter__(container))  # type: ignore[arg-type]


def _values(owner: object, name: str) -> list[Any]:
    return [item for item in _items(peek.dict_of(owner).get(name)) if item is not None]
