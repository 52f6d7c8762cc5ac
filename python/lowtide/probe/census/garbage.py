"""Finds what only the collector could free, and leaves it where it is."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from itertools import cycle
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from . import peek

_NEWEST = 100_000
_LONGEST_CONTAINER = 10_000
_SHORTEST_LIST = 4
_CONTAINERS = frozenset(map(id, peek.CONTAINERS))


class Strays(NamedTuple):
    garbage: list[Any]
    unnamed: list[Any]  # perhaps held only by the interpreter's stack, as in `for x in cycle(y)`


def find_strays() -> Strays:
    """Trial deletion among the newest objects, as the collector does for one generation.

    An object is garbage if all its references come from others that are. That is exact for any
    subset, and the oldest generation is collected once a quarter of it is new.
    """
    objects = gc.get_objects(2) + gc.get_objects(1) + gc.get_objects(0)
    cycles = [found for found in objects if type(found) is cycle]
    objects = [
        found
        for found in objects[-_NEWEST:]
        if id(type(found)) not in _CONTAINERS or len(found) <= _LONGEST_CONTAINER
    ]
    inner = Counter(map(id, gc.get_referents(*objects)))
    objects.append([])  # to learn how many references are our own
    counts = list(map(sys.getrefcount, objects))
    ours = counts[-1]

    doubtful, reached = {}, []
    for found, count in zip(objects[:-1], counts):
        if count - ours > inner.get(id(found), 0):
            reached.append(found)
        else:
            doubtful[id(found)] = found
    lists = [found for found in reached if type(found) is list and len(found) >= _SHORTEST_LIST]
    while reached:
        keys = map(id, gc.get_referents(*reached))
        reached = [doubtful.pop(key) for key in keys if key in doubtful]
    return Strays(list(doubtful.values()), cycles + lists)


def what_cycles(garbage: list[Any]) -> str | None:
    """The commonest class or function in it, which is where to look for the cycle."""
    names = Counter(filter(None, map(_telling_name, garbage[-2000:])))
    return names.most_common(1)[0][0] if names else None


def _telling_name(found: Any) -> str | None:
    kind = type(found)
    if kind is FunctionType:
        return f"the function {found.__qualname__}"
    if kind is FrameType:
        return f"frames of {found.f_code.co_name}"
    is_plain = peek.module_of(kind) in ("builtins", "collections", "torch", "weakref")
    return None if is_plain else f"instances of {peek.name_of(kind)}"
