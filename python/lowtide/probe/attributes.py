"""Reads the attributes of the job's objects without running any of the objects' code."""

from __future__ import annotations

from .typedefs import Any, ModuleType

_NOT_INSTANCES = (type, ModuleType, type(lambda: None))


def attributes_of(value: Any) -> dict[str, Any]:
    """Empty for a class, a module or a function."""
    if issubclass(type(value), _NOT_INSTANCES):
        return {}
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}
