"""How each type of object is weighed, and which of its children the walk follows."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from . import peek
from .walk import Node, Opener

Children = tuple[Sequence[Any], int]

NO_CHILDREN: Children = ((), 0)
_MOST_ATTRIBUTES = 512
_GOLDEN_RATIO = 0.6180339887
_HAS_GC = 1 << 14
_HOLD_NOTHING_UNSEEN = frozenset(
    ("numpy", "torch", "builtins", *getattr(sys, "stdlib_module_names", sys.builtin_module_names))
)

# Extension types whose memory `__sizeof__` leaves out.
_NATIVE_SIZES: dict[str, Callable[[Any], int]] = {
    "ImagingCore": lambda image: image.size[0] * image.size[1] * (4 if image.bands > 1 else 1),
    "RendererAgg": lambda renderer: memoryview(renderer).nbytes,
}


def opener_for(kind: type, is_users: Callable[[type], bool]) -> Opener:
    if issubclass(kind, (ModuleType, CodeType)):
        return leaf
    if issubclass(kind, type):
        return lambda node: attributes(node) if is_users(node.value) else NO_CHILDREN
    if kind is FunctionType:
        return _function
    for bases, opener in (((list, tuple), _sequence), (dict, _dict), ((set, deque), _unindexed)):
        if issubclass(kind, bases):
            return opener
    numpy = sys.modules.get("numpy")
    if issubclass(kind, getattr(numpy, "ndarray", ())):
        return _array
    if peek.name_of(kind) in _NATIVE_SIZES and "__dict__" not in peek.members_of(kind):
        return _native
    if type(peek.inherited(kind, "__sizeof__")) is not MethodDescriptorType:
        return attributes  # getsizeof would call the job's code
    return _opaque if _is_opaque(kind) else _instance


def leaf(node: Node) -> Children:
    return NO_CHILDREN


def attributes(node: Node) -> Children:
    return _spread(gc.get_referents(node.value), _MOST_ATTRIBUTES)


def _instance(node: Node) -> Children:
    node.weigh(sys.getsizeof(node.value, 0))
    return attributes(node)


def _is_opaque(kind: type) -> bool:
    """An extension's type, which may own any amount of memory."""
    is_native = not peek.flags_of(kind) & _HAS_GC or any(
        peek.name_of(base) == "pybind11_object" for base in peek.bases_of(kind)
    )
    return is_native and peek.module_of(kind).partition(".")[0] not in _HOLD_NOTHING_UNSEEN


def _opaque(node: Node) -> Children:
    node.note("opaque", node.scale)
    return _instance(node)


def _native(node: Node) -> Children:
    try:
        node.weigh(_NATIVE_SIZES[peek.name_of(type(node.value))](node.value))
    except (AttributeError, TypeError):
        return _opaque(node)
    return NO_CHILDREN


def _function(node: Node) -> Children:
    function = node.value
    kept = gc.get_referents(*function.__closure__ or ())
    kept += [value for value in (function.__defaults__, function.__kwdefaults__) if value]
    return kept, len(kept)


def _positions(count: int, samples: int) -> list[int]:
    """One from each stretch, at shifting offsets: a fixed stride would miss every second item."""
    return [int((at + at * _GOLDEN_RATIO % 1) * count / samples) for at in range(samples)]


def _spread(items: list[Any], samples: int) -> Children:
    if len(items) <= samples:
        return items, len(items)
    return [items[at] for at in _positions(len(items), samples)], len(items)


def _sequence(node: Node) -> Children:
    base: Any = list if issubclass(type(node.value), list) else tuple
    node.weigh(base.__sizeof__(node.value))
    count = base.__len__(node.value)
    if count <= node.quota:
        return attributes(node)
    try:
        return [base.__getitem__(node.value, at) for at in _positions(count, node.quota)], count
    except IndexError:  # another thread has shortened it
        return NO_CHILDREN


def _ends(first: Any, last: Any, samples: int, count: int) -> Children:
    """Passing over an item writes to it, which copies its page after a fork. So only the ends."""
    try:
        return [*islice(first, samples // 2), *islice(last, samples // 2)], count
    except RuntimeError:  # another thread has changed it
        return NO_CHILDREN


def _dict(node: Node) -> Children:
    mapping = node.value
    node.weigh(dict.__sizeof__(mapping))
    count = dict.__len__(mapping)
    if count <= node.quota or (count <= _MOST_ATTRIBUTES and _has_names(mapping)):
        children = gc.get_referents(mapping)
        return children, len(children)
    items = dict.items(mapping)
    pairs, _ = _ends(iter(items), reversed(items), node.quota, count)
    return [part for pair in pairs for part in pair], 2 * count


def _has_names(mapping: dict[Any, Any]) -> bool:
    """Then it may be an object's attributes, of which each counts."""
    first = [*islice(dict.keys(mapping), 1)]
    return bool(first) and type(first[0]) is str and first[0].isidentifier()


def _unindexed(node: Node) -> Children:
    base = peek.container_of(node.value)
    node.weigh(base.__sizeof__(node.value))
    count = base.__len__(node.value)
    if count <= node.quota:
        return attributes(node)
    first = base.__iter__(node.value)
    return _ends(
        first, deque.__reversed__(node.value) if base is deque else first, node.quota, count
    )


def _array(node: Node) -> Children:
    ndarray = sys.modules["numpy"].ndarray
    array = node.value
    node.weigh(ndarray.__sizeof__(array))  # with its data, if it owns that
    if (base := ndarray.base.__get__(array)) is not None:
        return [base], 1
    if ndarray.dtype.__get__(array).kind != "O":
        return NO_CHILDREN
    count = ndarray.size.__get__(array)
    return [ndarray.item(array, at) for at in _positions(count, min(count, node.quota))], count
