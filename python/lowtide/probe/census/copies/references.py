"""Finds every variable of the user's that keeps an object alive. The walk finds only the first."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .. import introspect
from ..accessors import name_accessor
from ..roots import Root

_MAX_ITEMS = 64  # of a container
_MAX_DEPTH = 6
_MAX_OBJECTS = 20_000


class References:
    """`is_wanted` selects the objects to free. Objects that are `is_opaque` are not searched."""

    def __init__(self, is_wanted: Callable[[Any], bool], is_opaque: Callable[[Any], bool]) -> None:
        self._is_wanted = is_wanted
        self._is_opaque = is_opaque
        self._reaches: dict[int, bool] = {}
        self._visited: list[Any] = []  # so that no id is reused

    def among(self, roots: Iterable[Root]) -> list[tuple[Root, str]]:
        """Each root that reaches a wanted object, with the code for the reference to drop. That is
        an attribute where there is one, since the rest of its owner may be in use."""
        return [
            (root, root.name + accessors)
            for root in roots
            if self._reaches_wanted(root.value, 0)
            for accessors in self._attributes_of(root.value, 0)
        ]

    def _attributes_of(self, value: Any, depth: int) -> list[str]:
        is_leaf = self._is_wanted(value) or type(value) in (FunctionType, MethodType)
        attributes = {} if is_leaf or depth > 2 else dict(introspect.dict_of(value))
        if issubclass(type(children := attributes.pop("_modules", None)), dict):
            attributes.update(children)
        found = [
            name_accessor(name) + rest
            for name, held in attributes.items()
            if type(name) is str and self._reaches_wanted(held, depth + 1)
            for rest in self._attributes_of(held, depth + 1)
        ]
        return found or [""]

    def _reaches_wanted(self, value: Any, depth: int) -> bool:
        if id(value) not in self._reaches:
            if depth > _MAX_DEPTH or len(self._visited) > _MAX_OBJECTS or not gc.is_tracked(value):
                return False
            self._visited.append(value)
            self._reaches[id(value)] = False
            self._reaches[id(value)] = self._is_wanted(value) or any(
                self._reaches_wanted(child, depth + 1) for child in self._children_of(value)
            )
        return self._reaches[id(value)]

    def _children_of(self, value: Any) -> Iterator[Any]:
        if type(value) is FunctionType:
            yield from gc.get_referents(*value.__closure__ or ())
            yield from (value.__defaults__, value.__kwdefaults__)
        elif issubclass(type(value), (type, ModuleType)) or self._is_opaque(value):
            return
        elif (base := introspect.container_type(value)) is None:
            attributes = introspect.dict_of(value)
            yield from list(attributes.values())
            yield from (held for held in gc.get_referents(value) if held is not attributes)
        else:
            items = dict.values(value) if base is dict else base.__iter__(value)
            try:
                yield from [item for item, _ in zip(items, range(_MAX_ITEMS))]
            except RuntimeError:  # another thread has changed the container
                return
