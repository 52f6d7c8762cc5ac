"""Finds what only the collector could free, and leaves it where it is."""

from __future__ import annotations

import gc
import sys
from collections import Counter, deque
from itertools import chain, compress, cycle, repeat
from operator import is_not
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from . import peek

_MOST = 80_000
_MARGIN = 2000
_MADE_AT_THE_FIRST_CENSUS: list[None] = []
_LONGEST_CONTAINER = 10_000
_SHORTEST_LIST = 4
_BYTES_PER_BLOCK = 64
_CONTAINERS = frozenset(map(id, peek.CONTAINERS))


class Strays(NamedTuple):
    garbage: list[Any]
    unnamed: list[Any]  # perhaps held only by the interpreter's stack, as in `for x in cycle(y)`
    is_whole: bool


def find_strays(room: int) -> Strays:
    """Trial deletion among the newest objects, as the collector does for one generation.

    An object is garbage if all its references come from others that are. That is exact for any
    subset, and the oldest generation is collected once a quarter of it is new.
    """
    # Listing an object writes to it, which copies its page if a forked worker shares that.
    is_whole = sys.getallocatedblocks() * _BYTES_PER_BLOCK <= room
    objects = _all_but_tuples((2, 1, 0) if is_whole else (1, 0))
    cycles = [found for found in objects if type(found) is cycle]
    objects = _with_their_tuples([found for found in _newest(objects) if _is_short(found)])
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
    lists = [found for found in reached if type(found) is list and _is_full(found)]
    while reached:
        keys = map(id, gc.get_referents(*reached))
        reached = [doubtful.pop(key) for key in keys if key in doubtful]
    return Strays(list(doubtful.values()), cycles + lists, is_whole)


def _all_but_tuples(generations: tuple[int, ...]) -> list[Any]:
    """A thread that is building a tuple fails if anyone else refers to it.

    So they are listed and dropped within one call, during which no other thread runs.
    """
    listed: list[Any] = []
    kept: list[Any] = []
    wanted = compress(listed, map(is_not, map(type, listed), repeat(tuple)))
    stages = (
        map(listed.extend, map(gc.get_objects, generations)),
        map(kept.extend, [wanted]),
        map(list.clear, [listed]),
    )
    try:
        deque(chain(*stages), maxlen=0)
        return kept[: _position_of(listed, kept)]  # all from there on is our own
    finally:
        kept.clear()  # it lists itself


def _position_of(wanted: object, objects: list[Any]) -> int | None:
    recent = range(len(objects) - 1, max(len(objects) - _MOST, 0), -1)
    return next((at for at in recent if objects[at] is wanted), None)


def _newest(objects: list[Any]) -> list[Any]:
    """Those made since training began, and a few more: the collector keeps them in that order."""
    start = _position_of(_MADE_AT_THE_FIRST_CENSUS, objects)
    return objects[-_MOST:] if start is None else objects[max(start - _MARGIN, 0) :]


def _with_their_tuples(objects: list[Any]) -> list[Any]:
    """A tuple that an object refers to is finished."""
    tuples: dict[int, Any] = {}
    fresh = objects
    while fresh:
        held = {id(found): found for found in gc.get_referents(*fresh) if type(found) is tuple}
        fresh = [found for key, found in held.items() if key not in tuples and _is_short(found)]
        tuples.update(zip(map(id, fresh), fresh))
    return objects + list(tuples.values())


def _is_short(found: Any) -> bool:
    return id(type(found)) not in _CONTAINERS or len(found) <= _LONGEST_CONTAINER


def _is_full(items: list[Any]) -> bool:
    """An extension may still be filling it in."""
    return _SHORTEST_LIST <= len(items) == len(gc.get_referents(items))


def alive_beside(garbage: list[Any]) -> set[int]:
    """The ids of what garbage refers to but does not keep alive, such as the job's dataset."""
    tracked = {id(found) for found in gc.get_referents(*garbage) if gc.is_tracked(found)}
    return tracked.difference(map(id, garbage))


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
