"""A breadth-first walk that measures what each root keeps alive, and samples large containers."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

_PAGE_SIZE = 4096
_MIN_SAMPLES = 16
_SCALAR_TYPE_IDS = frozenset(map(id, (int, float, str, bytes, complex, bool, type(None))))
_UNSHARED_REFCOUNT = 5  # one reference from the container, and the walk's temporary ones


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
            totals[field] += amount


Children = tuple[Sequence[Any], int]  # a sample of an object's children, and their total number
Visitor = Callable[[Node], Children]  # also adds the object's own size to the node


class Walk:
    def __init__(
        self, visitor_for: Callable[[type], Visitor], timeout: float, max_nodes: int
    ) -> None:
        self.nodes: list[Node] = []  # parents before their children
        self.seen: set[int] = set()
        self.is_complete = True
        self._visitor_for = visitor_for
        self._visitors: dict[int, Visitor] = {}  # by the id of the type
        self._deadline = time.monotonic() + timeout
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
            if not level:
                break
            next_level: dict[int, Node] = {}
            for node in level:
                if len(self.nodes) % 64 == 0 and self._is_over_budget(len(next_level)):
                    self.is_complete = False
                    return []
                self._visit(node, next_level)
            level = list(next_level.values())
        return level

    def _is_over_budget(self, queued: int) -> bool:
        return len(self.nodes) + queued >= self._max_nodes or time.monotonic() > self._deadline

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
