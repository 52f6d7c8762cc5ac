"""Visitors for Python's and numpy's types: each measures an object and samples its children."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable
from itertools import islice
from types import CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from . import introspect
from .walk import Children, Node, Visitor

NO_CHILDREN: Children = ((), 0)
_MAX_ATTRIBUTES = 512
_GOLDEN_RATIO = 0.6180339887
_TPFLAGS_HAVE_GC = 1 << 14
_PACKAGES_WITH_KNOWN_SIZES = frozenset(
    ("numpy", "torch", "builtins", *getattr(sys, "stdlib_module_names", sys.builtin_module_names))
)

# Extension types, from Pillow and matplotlib, whose `__sizeof__` omits their pixels.
_NATIVE_SIZES: dict[str, Callable[[Any], int]] = {
    "ImagingCore": lambda image: image.size[0] * image.size[1] * (4 if image.bands > 1 else 1),
    "RendererAgg": lambda renderer: memoryview(renderer).nbytes,
}


def visitor_for(kind: type, is_user_class: Callable[[type], bool]) -> Visitor:
    if issubclass(kind, (ModuleType, CodeType)):
        return lambda node: NO_CHILDREN
    if issubclass(kind, type):
        return lambda node: referents(node) if is_user_class(node.value) else NO_CHILDREN
    if kind is FunctionType:
        return _function
    for bases, visitor in (((list, tuple), _sequence), (dict, _dict), ((set, deque), _unindexed)):
        if issubclass(kind, bases):
            return visitor
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _array
    if introspect.name_of(kind) in _NATIVE_SIZES and "__dict__" not in introspect.members_of(kind):
        return _native
    if type(introspect.class_attribute(kind, "__sizeof__")) is not MethodDescriptorType:
        return referents  # getsizeof would call the job's code
    return _opaque if _is_opaque(kind) else _instance


def referents(node: Node) -> Children:
    children = gc.get_referents(node.value)
    if len(children) <= _MAX_ATTRIBUTES:
        return children, len(children)
    return [children[i] for i in _sample_indices(len(children), _MAX_ATTRIBUTES)], len(children)


def _instance(node: Node) -> Children:
    node.add_size(sys.getsizeof(node.value, 0))
    return referents(node)


def _is_opaque(kind: type) -> bool:
    """Whether `kind` is an extension type, which may own any amount of native memory."""
    is_native = not introspect.flags_of(kind) & _TPFLAGS_HAVE_GC or any(
        introspect.name_of(base) == "pybind11_object" for base in introspect.mro_of(kind)
    )
    package = introspect.module_of(kind).partition(".")[0]
    return is_native and package not in _PACKAGES_WITH_KNOWN_SIZES


def _opaque(node: Node) -> Children:
    node.add("opaque", node.scale)
    return _instance(node)


def _native(node: Node) -> Children:
    try:
        node.add_size(_NATIVE_SIZES[introspect.name_of(type(node.value))](node.value))
    except (AttributeError, TypeError):
        return _opaque(node)
    return NO_CHILDREN


def _function(node: Node) -> Children:
    function = node.value
    children = gc.get_referents(*function.__closure__ or ())
    children += [value for value in (function.__defaults__, function.__kwdefaults__) if value]
    return children, len(children)


def _sample_indices(count: int, samples: int) -> list[int]:
    """Evenly spread, with jitter: a fixed stride could miss one of two alternating types."""
    return [int((i + i * _GOLDEN_RATIO % 1) * count / samples) for i in range(samples)]


def _sample_ends(forward: Any, backward: Any, samples: int, count: int) -> Children:
    """Iterating writes to each item's reference count, which copies its page after a fork. So a
    container with no index is sampled only at its two ends."""
    try:
        return [*islice(forward, samples // 2), *islice(backward, samples // 2)], count
    except RuntimeError:  # another thread has changed the container
        return NO_CHILDREN


def _sequence(node: Node) -> Children:
    base: Any = list if issubclass(type(node.value), list) else tuple
    node.add_size(base.__sizeof__(node.value))
    count = base.__len__(node.value)
    if count <= node.max_samples:
        return referents(node)
    indices = _sample_indices(count, node.max_samples)
    try:
        return [base.__getitem__(node.value, i) for i in indices], count
    except IndexError:  # another thread has shortened the list
        return NO_CHILDREN


def _dict(node: Node) -> Children:
    mapping = node.value
    node.add_size(dict.__sizeof__(mapping))
    count = dict.__len__(mapping)
    if count <= node.max_samples or (count <= _MAX_ATTRIBUTES and _may_be_attributes(mapping)):
        children = gc.get_referents(mapping)
        return children, len(children)
    items = dict.items(mapping)
    pairs, _ = _sample_ends(iter(items), reversed(items), node.max_samples, count)
    return [part for pair in pairs for part in pair], 2 * count


def _may_be_attributes(mapping: dict[Any, Any]) -> bool:
    """An object's attributes are unlike each other, so a sample would not represent them."""
    first = [*islice(dict.keys(mapping), 1)]
    return bool(first) and type(first[0]) is str and first[0].isidentifier()


def _unindexed(node: Node) -> Children:
    base = introspect.container_type(node.value)
    node.add_size(base.__sizeof__(node.value))
    count = base.__len__(node.value)
    if count <= node.max_samples:
        return referents(node)
    forward = base.__iter__(node.value)
    backward = deque.__reversed__(node.value) if base is deque else forward
    return _sample_ends(forward, backward, node.max_samples, count)


def _array(node: Node) -> Children:
    ndarray = sys.modules["numpy"].ndarray
    array = node.value
    node.add_size(ndarray.__sizeof__(array))  # includes the data, unless the array is a view
    if (base := ndarray.base.__get__(array)) is not None:
        return [base], 1
    if ndarray.dtype.__get__(array).kind != "O":
        return NO_CHILDREN
    count = ndarray.size.__get__(array)
    indices = _sample_indices(count, min(count, node.max_samples))
    return [ndarray.item(array, i) for i in indices], count
