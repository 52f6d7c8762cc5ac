"""Reads types and attributes through CPython's descriptors, so that no code of the job runs.

`isinstance`, `getattr`, `len`, `repr` and even hashing a class can all be overridden.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import CodeType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from ..frames import is_standard_file

_TYPE_DESCRIPTORS = vars(type)
CONTAINER_TYPES = (list, tuple, dict, deque, set, frozenset)


def name_of(kind: type) -> str:
    return str(_TYPE_DESCRIPTORS["__name__"].__get__(kind))


def flags_of(kind: type) -> int:
    return int(_TYPE_DESCRIPTORS["__flags__"].__get__(kind))


def mro_of(kind: type) -> tuple[type, ...]:
    return tuple(_TYPE_DESCRIPTORS["__mro__"].__get__(kind) or ())


def derives_from(kind: type, base: object) -> bool:
    """`issubclass` could run a metaclass's code."""
    return any(ancestor is base for ancestor in mro_of(kind))


def is_a(value: object, class_name: str) -> bool:
    """Like `isinstance`, for a class that is known only by its name."""
    return class_name in map(name_of, mro_of(type(value)))


def members_of(kind: type) -> Mapping[str, Any]:
    members: Mapping[str, Any] = _TYPE_DESCRIPTORS["__dict__"].__get__(kind)
    return members or {}  # Python 3.9 leaves some built-in types unfinished until they are used


def module_of(kind: type) -> str:
    try:
        module = _TYPE_DESCRIPTORS["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def is_extension_module(name: str) -> bool:
    """Whether an imported module is native code from outside the standard library."""
    file = dict_of(sys.modules.get(name)).get("__file__")
    return type(file) is str and file.endswith((".so", ".pyd")) and not is_standard_file(file)


def class_attribute(kind: type, name: str) -> Any:
    return next((members_of(b)[name] for b in mro_of(kind) if name in members_of(b)), None)


def overrides(kind: type, base: type, name: str) -> bool:
    return class_attribute(kind, name) is not class_attribute(base, name)


def nested_codes(code: CodeType) -> list[CodeType]:
    """Of the functions, classes and comprehensions that are defined directly in `code`."""
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def dict_of(value: object) -> dict[Any, Any]:
    """The object's `__dict__`, or an empty dict."""
    for base in mro_of(type(value)):
        descriptor = members_of(base).get("__dict__")
        if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
            found = descriptor.__get__(value)
            return found if type(found) is dict else {}
    return {}


def slots_of(value: object) -> Iterator[tuple[str, object]]:
    for base in mro_of(type(value)):
        for name, descriptor in list(members_of(base).items()):
            for held in slot_of(value, descriptor):
                yield name, held


def slot_of(value: object, descriptor: object) -> list[object]:
    """The slot's value, or nothing if it is unset or `descriptor` is no slot."""
    try:
        return [descriptor.__get__(value)] if type(descriptor) is MemberDescriptorType else []
    except (AttributeError, TypeError):
        return []


def container_type(value: object) -> Any:
    """The built-in container type of which `value` is an instance, or None."""
    return next((base for base in CONTAINER_TYPES if issubclass(type(value), base)), None)


def length_of(value: object) -> int | None:
    base = container_type(value)
    return None if base is None else int(base.__len__(value))


def items_of(container: Any) -> list[Any]:
    base = container_type(container)
    if base is None:
        return []
    return list(dict.values(container) if base is dict else base.__iter__(container))


def items_in(owner: object, attribute: str) -> list[Any]:
    return [item for item in items_of(dict_of(owner).get(attribute)) if item is not None]
