"""The code that leads from one object to another that it holds, like `.history` or `['loss']`."""

from __future__ import annotations

import gc
from collections import OrderedDict
from types import FrameType, FunctionType, GeneratorType
from typing import Any

from ..frames import is_generator
from . import introspect
from .frame_locals import locals_of

MODULE_DICTS = ("._modules", "._parameters", "._buffers")
_MAX_KEY_LENGTH = 40


def attribute_accessor(parent: Any, child: Any) -> str | None:
    """Returns "" if `child` is the parent's `__dict__`."""
    if issubclass(type(parent), type):
        return "" if type(child) is dict else None
    if type(parent) is FunctionType:
        for name, cell in zip(parent.__code__.co_freevars, parent.__closure__ or ()):
            if any(held is child for held in gc.get_referents(cell)):
                return f".<closure>.{name}"
        if parent.__defaults__ is child or parent.__kwdefaults__ is child:
            return ".__defaults__" if type(child) is tuple else ".__kwdefaults__"
        return "" if type(child) is dict else None
    if type(parent) is FrameType and is_generator(parent):
        variable = _key_of(locals_of(parent), child)
        return f".{variable}" if variable else None
    if type(parent) is GeneratorType:
        if type(child) is FrameType:  # before Python 3.11, its frame holds its variables
            return ".<locals>"
        variable = _key_of(locals_of(parent.gi_frame), child) if parent.gi_frame else None
        return f".<locals>.{variable}" if variable else None
    if child is type(parent):
        return ".__class__"
    attributes = introspect.dict_of(parent)
    if attributes is child:
        return ""
    name = _key_of([*attributes.items(), *introspect.slots_of(parent)], child)
    if name is None and type(child) is OrderedDict and introspect.is_a(parent, "TensorBase"):
        return "._backward_hooks"
    return f".{name}" if type(name) is str else None


def entry_accessor(attributes: dict[Any, Any], child: Any) -> str | None:
    name = _key_of(list(dict.items(attributes)), child)
    return name_accessor(name) if type(name) is str else None


def name_accessor(name: str) -> str:
    return f"[{name}]" if name.isdecimal() else f".{name}"  # a Sequential numbers its children


def item_accessor(container: Any, child: Any) -> str | None:
    base = introspect.container_type(container)
    items = dict.items(container) if base is dict else enumerate(base.__iter__(container))
    key = _key_of(list(items), child)
    is_printable = type(key) is int or (type(key) is str and len(key) <= _MAX_KEY_LENGTH)
    return f"[{key!r}]" if is_printable and base in (list, tuple, dict) else None


def _key_of(items: list[tuple[Any, Any]], child: Any) -> Any:
    return next((key for key, value in items if value is child), None)
