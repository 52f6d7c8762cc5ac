"""A breadth-first walk that measures what each root keeps alive, and samples large containers.

A visitor measures one object and samples its children. Those for Python's and numpy's types are
here, and those for torch's are in tensors.py.
"""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice
from time import monotonic, thread_time
from types import CodeType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from . import introspect

_PAGE_SIZE = 4096
_MIN_SAMPLES = 16
_MAX_SLOWDOWN = 4
_SCALAR_TYPE_IDS = frozenset(map(id, (int, float, str, bytes, complex, bool, type(None))))
_UNSHARED_REFCOUNT = 5  # one reference from the container, and the walk's temporary ones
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


class Node:
    """An object, and the first path by which the walk reached it."""

    __slots__ = ("amounts", "max_samples", "parent", "referrers", "scale", "score", "size", "value")

    def __init__(self, value: Any, parent: Node | None, scale: float, max_samples: int) -> None:
        self.value = value
        self.parent = parent
        self.scale = scale  # the number of objects that this sample represents
        self.max_samples = max_samples  # of its items
        self.referrers = 1  # the number of sampled parents that refer to it
        self.size = 0.0  # counts only the first page of each object, which a read copies after fork
        self.amounts: dict[str, float] | None = None  # added to the holder's fields of these names
        self.score = 0.0  # see holders.py

    def add(self, field: str, amount: float) -> None:
        if self.amounts is None:
            self.amounts = {}
        self.amounts[field] = self.amounts.get(field, 0) + amount

    def add_size(self, size: int) -> None:
        self.size += min(size, _PAGE_SIZE) * self.scale
        if size > _PAGE_SIZE:
            self.add("bytes", (size - _PAGE_SIZE) * self.scale)

    def accumulate_into(self, totals: dict[str, float]) -> None:
        totals["small_objects"] += self.size
        for field, amount in (self.amounts or {}).items():
            is_span = field == "graph_steps"
            totals[field] = max(totals[field], amount) if is_span else totals[field] + amount


Children = tuple[Sequence[Any], float]  # a sample of an object's children, and their total number
Visitor = Callable[[Node], Children]  # also adds the object's own size to the node
NO_CHILDREN: Children = ((), 0)


class Walk:
    def __init__(
        self, visitor_for: Callable[[type], Visitor], timeout: float, max_nodes: int
    ) -> None:
        self.nodes: list[Node] = []  # parents before their children
        self.seen: set[int] = set()
        self.is_complete = True
        self._visitor_for = visitor_for
        self._visitors: dict[int, Visitor] = {}  # by the id of the type
        self._methods: list[Node] = []  # visited last, as any other path to an object reads better
        # The work is counted in processor time, so that a busy machine does not cut it short.
        self._cpu_deadline = thread_time() + timeout
        self._deadline = monotonic() + _MAX_SLOWDOWN * timeout
        self._max_nodes = max_nodes

    def add_root(self, value: Any, max_samples: int) -> Node | None:
        """Returns None if the walk has already reached `value`."""
        if id(value) in self.seen:
            return None
        self.seen.add(id(value))
        return Node(value, None, 1, max_samples)

    def descend(self, level: list[Node], max_levels: int = sys.maxsize) -> list[Node]:
        """Returns the next level: the nodes that were reached but not yet visited."""
        for _ in range(max_levels):
            is_last = not level and max_levels == sys.maxsize
            if is_last:
                level, self._methods = self._methods, []
            if not level:
                break
            next_level: dict[int, Node] = {}
            for node in level:
                if type(node.value) is MethodType and not is_last:
                    self._methods.append(node)
                    continue
                if len(self.nodes) % 64 == 0 and self._is_over_budget(len(next_level)):
                    self.is_complete = False
                    self._methods.clear()
                    return []
                self._visit(node, next_level)
            level = list(next_level.values())
        return level

    def _is_over_budget(self, queued: int) -> bool:
        is_late = thread_time() > self._cpu_deadline or monotonic() > self._deadline
        return is_late or len(self.nodes) + queued >= self._max_nodes

    def _visit(self, node: Node, next_level: dict[int, Node]) -> None:
        self.nodes.append(node)
        if node.referrers > 2:  # several samples share this object, so the unsampled items do too
            node.scale = 1
        kind = type(node.value)
        visitor = self._visitors.get(id(kind))
        if visitor is None:
            visitor = self._visitors[id(kind)] = self._visitor_for(kind)
        children, count = visitor(node)
        if not children:
            return
        scale = node.scale * count / len(children)
        max_samples = node.max_samples
        if count > _MIN_SAMPLES * 2:
            max_samples = max(max_samples // len(children), _MIN_SAMPLES)
        seen = self.seen
        for child in children:
            if id(type(child)) in _SCALAR_TYPE_IDS and (size := sys.getsizeof(child)) < _PAGE_SIZE:
                if sys.getrefcount(child) <= _UNSHARED_REFCOUNT:
                    node.size += size * scale
            elif (key := id(child)) not in seen:
                seen.add(key)
                next_level[key] = Node(child, node, scale, max_samples)
            elif scale > 1 and key in next_level:
                next_level[key].referrers += 1


def visitor_for(kind: type, is_user_class: Callable[[type], bool]) -> Visitor:
    if issubclass(kind, (ModuleType, CodeType)):
        return lambda node: NO_CHILDREN
    if issubclass(kind, type):
        return lambda node: referents(node) if is_user_class(node.value) else NO_CHILDREN
    if kind is FunctionType:
        return _function
    if issubclass(kind, dict):
        return _dict
    for base in (list, tuple, set, deque):
        if issubclass(kind, base):
            return partial(_collection, base)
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
    module = introspect.module_of(kind)
    if not is_native and introspect.is_extension_module(module):  # one of Cython's classes
        is_native = introspect.class_attribute(kind, "__call__") is None
    package = module.partition(".")[0]
    return package == "sqlite3" or (is_native and package not in _PACKAGES_WITH_KNOWN_SIZES)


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
    children += [function.__defaults__] if function.__defaults__ else []
    # Its keyword defaults and attributes. Asking for `__dict__` would create one.
    tables = (held for held in gc.get_referents(function) if type(held) is dict and held)
    children += [table for table in tables if table is not function.__globals__]
    return children, len(children)


@lru_cache(maxsize=32)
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


def _collection(base: Any, node: Node) -> Children:
    node.add_size(base.__sizeof__(node.value))
    count = base.__len__(node.value)
    if count <= node.max_samples:
        return referents(node)
    if base in (set, deque):
        forward = base.__iter__(node.value)
        backward = deque.__reversed__(node.value) if base is deque else forward
        return _sample_ends(forward, backward, node.max_samples, count)
    indices = _sample_indices(count, node.max_samples)
    try:
        return [base.__getitem__(node.value, i) for i in indices], count
    except IndexError:  # another thread has shortened the list
        return NO_CHILDREN


def _dict(node: Node) -> Children:
    mapping = node.value
    node.add_size(dict.__sizeof__(mapping))
    count = dict.__len__(mapping)
    if count > 1 and type(mapping) is OrderedDict and _is_table_of_hooks(mapping):
        node.add("hooks", count * node.scale)
    if count <= node.max_samples or (count <= _MAX_ATTRIBUTES and _may_be_attributes(mapping)):
        children = gc.get_referents(mapping)
        return children, len(children)
    items = dict.items(mapping)
    pairs, _ = _sample_ends(iter(items), reversed(items), node.max_samples, count)
    return [part for pair in pairs for part in pair], 2 * count


def _is_table_of_hooks(mapping: dict[Any, Any]) -> bool:
    """torch keeps them by the numbers of their handles."""
    return all(
        type(key) is int and callable(hook) for key, hook in [*islice(dict.items(mapping), 1)]
    )


def _may_be_attributes(mapping: dict[Any, Any]) -> bool:
    """An object's attributes are unlike each other, so a sample would not represent them."""
    first = [*islice(dict.keys(mapping), 1)]
    return bool(first) and type(first[0]) is str and first[0].isidentifier()


def is_base_of_array(node: Node) -> bool:
    ndarray: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
    view = node.parent.value if node.parent else None
    return issubclass(type(view), ndarray) and ndarray.base.__get__(view) is node.value


def _array(node: Node) -> Children:
    ndarray = sys.modules["numpy"].ndarray
    array = node.value
    node.add_size(ndarray.__sizeof__(array))  # includes the data, unless the array is a view
    base, shown = ndarray.base.__get__(array), ndarray.nbytes.__get__(array)
    if is_base_of_array(node):
        node.add("beyond_views", shown * node.scale)
    if base is not None:
        if issubclass(type(base), ndarray) or introspect.name_of(type(base)) == "Tensor":
            node.add("beyond_views", -shown * node.scale)
        views = max(sys.getrefcount(base) - 2, 1)  # sampled arrays may be rows of one batch
        return [base], max(1 / views, 1 / node.scale)
    if ndarray.dtype.__get__(array).kind != "O":
        return NO_CHILDREN
    count = ndarray.size.__get__(array)
    indices = _sample_indices(count, min(count, node.max_samples))
    return [ndarray.item(array, i) for i in indices], count
