"""Finds unreachable reference cycles without collecting them, which would destroy the evidence."""

from __future__ import annotations

import gc
import sys
from collections import Counter, deque
from itertools import chain, compress, cycle, repeat
from operator import is_not
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from . import introspect

_MAX_OBJECTS = 80_000
_MARKER: list[None] = []  # created at the first census, so older objects predate training
_OBJECTS_BEFORE_MARKER = 2000
_MAX_CONTAINER_LENGTH = 10_000
_MIN_LIST_LENGTH = 4
_BYTES_PER_BLOCK = 64  # the mean size of a small Python allocation
_CONTAINER_TYPE_IDS = frozenset(map(id, introspect.CONTAINER_TYPES))


class UnrootedObjects(NamedTuple):
    """Objects that the walk may not reach from any variable."""

    garbage: list[Any]
    unnamed: list[Any]  # perhaps held only by the interpreter's stack, as in `for x in cycle(y)`
    contexts: list[Any]  # of autograd's Functions; a graph keeps them, out of the collector's sight
    is_complete: bool


def find_unrooted(max_copied_bytes: int) -> UnrootedObjects:
    """Runs trial deletion on the newest objects, as Python's collector does on one generation.

    An object is garbage if all references to it come from garbage. That test has no false positives
    on any subset of objects. Old garbage is bounded anyway: Python collects the oldest generation
    whenever it has grown by a quarter.
    """
    # Listing an object writes to its reference count, which copies a page shared with a worker.
    is_complete = sys.getallocatedblocks() * _BYTES_PER_BLOCK <= max_copied_bytes
    objects = objects_except_tuples((2, 1, 0) if is_complete else (1, 0))
    cycle_iterators = [value for value in objects if type(value) is cycle]
    objects = _with_referenced_tuples([value for value in _newest(objects) if _is_short(value)])
    internal_references = Counter(map(id, gc.get_referents(*objects)))
    objects.append([])  # its count shows how many references this function adds to each object
    refcounts = list(map(sys.getrefcount, objects))
    added_references = refcounts[-1]

    candidates, reachable = {}, []
    for value, refcount in zip(objects[:-1], refcounts):
        if refcount - added_references > internal_references.get(id(value), 0):
            reachable.append(value)
        else:
            candidates[id(value)] = value
    lists = [value for value in reachable if type(value) is list and _is_filled(value)]
    while reachable:
        keys = map(id, gc.get_referents(*reachable))
        reachable = [candidates.pop(key) for key in keys if key in candidates]
    kinds = {id(kind): kind for kind in map(type, objects)}
    of_functions = {
        key for key, kind in kinds.items() if "_forward_cls" in introspect.members_of(kind)
    }
    contexts = (
        [value for value in objects if id(type(value)) in of_functions] if of_functions else []
    )
    return UnrootedObjects(
        list(candidates.values()), cycle_iterators + lists, contexts, is_complete
    )


def objects_except_tuples(generations: tuple[int, ...]) -> list[Any]:
    """A thread that is building a tuple fails if the tuple gains a second reference.

    So the objects are listed, filtered and dropped within one C call, when no other thread can run.
    """
    listed: list[Any] = []
    kept: list[Any] = []
    non_tuples = compress(listed, map(is_not, map(type, listed), repeat(tuple)))
    stages = (
        map(listed.extend, map(gc.get_objects, generations)),
        map(kept.extend, [non_tuples]),
        map(list.clear, [listed]),
    )
    try:
        deque(chain(*stages), maxlen=0)
        return kept[: _index_of(listed, kept)]  # this function created the later objects
    finally:
        kept.clear()  # the list contains itself


def _index_of(wanted: object, objects: list[Any]) -> int | None:
    newest_first = range(len(objects) - 1, max(len(objects) - _MAX_OBJECTS, 0), -1)
    return next((i for i in newest_first if objects[i] is wanted), None)


def _newest(objects: list[Any]) -> list[Any]:
    """The objects created since training began, and a few more. `gc` lists them oldest first."""
    marker = _index_of(_MARKER, objects)
    start = -_MAX_OBJECTS if marker is None else max(marker - _OBJECTS_BEFORE_MARKER, 0)
    return objects[start:]


def _with_referenced_tuples(objects: list[Any]) -> list[Any]:
    """These tuples are safe to hold: a tuple that an object refers to is fully built."""
    tuples: dict[int, Any] = {}
    new = objects
    while new:
        held = {id(value): value for value in gc.get_referents(*new) if type(value) is tuple}
        new = [value for key, value in held.items() if key not in tuples and _is_short(value)]
        tuples.update(zip(map(id, new), new))
    return objects + list(tuples.values())


def _is_short(value: Any) -> bool:
    return id(type(value)) not in _CONTAINER_TYPE_IDS or len(value) <= _MAX_CONTAINER_LENGTH


def _is_filled(items: list[Any]) -> bool:
    """A list that an extension is still filling has null slots, which are unsafe to read."""
    return _MIN_LIST_LENGTH <= len(items) == len(gc.get_referents(items))


def live_referents(garbage: list[Any]) -> set[int]:
    """The ids of the live objects that garbage refers to, such as the job's dataset."""
    tracked = {id(value) for value in gc.get_referents(*garbage) if gc.is_tracked(value)}
    return tracked.difference(map(id, garbage))


def most_common_kind(garbage: list[Any]) -> str | None:
    """The most common class or function in the garbage, which is where to look for the cycle."""
    names = Counter(filter(None, map(_describe_kind, garbage[-2000:])))
    return names.most_common(1)[0][0] if names else None


def _describe_kind(value: Any) -> str | None:
    kind = type(value)
    if kind is FunctionType:
        return f"the function {value.__qualname__}"
    if kind is FrameType:
        return f"frames of {value.f_code.co_name}"
    is_generic = introspect.module_of(kind) in ("builtins", "collections", "torch", "weakref")
    return None if is_generic else f"instances of {introspect.name_of(kind)}"
