"""The Python that leads from an object to its child, such as `.history` or `['loss']`."""

from __future__ import annotations

import gc
from types import FunctionType
from typing import Any

from . import peek

_LONGEST_KEY = 40


def attribute(parent: Any, child: Any) -> str | None:
    """An empty step leads to the parent's `__dict__`."""
    if issubclass(type(parent), type):
        return "" if type(child) is dict else None
    if type(parent) is FunctionType:
        for name, cell in zip(parent.__code__.co_freevars, parent.__closure__ or ()):
            if any(held is child for held in gc.get_referents(cell)):
                return f".<closure>.{name}"
        return ".__defaults__" if parent.__defaults__ is child else None
    attributes = peek.dict_of(parent)
    if attributes is child:
        return ""
    name = _key_of([*attributes.items(), *peek.slots_of(parent)], child)
    return f".{name}" if type(name) is str else None


def entry(attributes: dict[Any, Any], child: Any) -> str | None:
    name = _key_of(list(dict.items(attributes)), child)
    if type(name) is not str:
        return None
    return f"[{name}]" if name.isdecimal() else f".{name}"  # a Sequential's children


def item(container: Any, child: Any) -> str | None:
    base = peek.container_of(container)
    items = dict.items(container) if base is dict else enumerate(base.__iter__(container))
    key = _key_of(list(items), child)
    is_plain = type(key) is int or (type(key) is str and len(key) <= _LONGEST_KEY)
    return f"[{key!r}]" if is_plain and base in (list, tuple, dict) else None


def _key_of(items: list[tuple[Any, Any]], child: Any) -> Any:
    return next((key for key, value in items if value is child), None)
