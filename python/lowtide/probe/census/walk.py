"""A breadth-first walk that weighs what each root keeps alive, sampling large containers."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

PAGE = 4096
_FEWEST_SAMPLES = 16
_ATOMS = frozenset(map(id, (int, float, str, bytes, complex, bool, type(None))))
_REFERENCES_OF_AN_UNSHARED_ATOM = 5  # its container's, and the walk's own


class Node:
    """An object, and the first way that the walk found to it."""

    __slots__ = ("facts", "parent", "quota", "scale", "score", "sightings", "size", "value")

    def __init__(self, value: Any, parent: Node | None, scale: float, quota: int) -> None:
        self.value = value
        self.parent = parent
        self.scale = scale  # how many objects this sample stands for
        self.quota = quota  # how many of its items to look at
        self.sightings = 1
        self.size = 0.0  # of the first page of each object
        self.facts: dict[str, float] | None = None  # the fields of a holder that it adds to
        self.score = 0.0

    def note(self, fact: str, amount: float) -> None:
        if self.facts is None:
            self.facts = {}
        self.facts[fact] = self.facts.get(fact, 0) + amount

    def weigh(self, size: int) -> None:
        self.size += min(size, PAGE) * self.scale
        if size > PAGE:
            self.note("bytes", (size - PAGE) * self.scale)


# Weighs a node, and returns some of its object's children and how many there are in all.
Opener = Callable[[Node], tuple[Sequence[Any], int]]


class Walk:
    def __init__(
        self, opener_for: Callable[[type], Opener], seconds: float, most_nodes: int
    ) -> None:
        self.nodes: list[Node] = []  # parents before their children
        self.seen: set[int] = set()
        self.is_complete = True
        self._opener_for = opener_for
        self._openers: dict[int, Opener] = {}
        self._deadline = time.monotonic() + seconds
        self._most_nodes = most_nodes

    def root(self, value: Any, quota: int) -> Node | None:
        """Nothing if the walk has reached it already."""
        if id(value) in self.seen:
            return None
        self.seen.add(id(value))
        return Node(value, None, 1, quota)

    def descend(self, level: list[Node], levels: int = sys.maxsize) -> list[Node]:
        """Returns the nodes that are found but not yet opened."""
        for _ in range(levels):
            if not level:
                break
            below: dict[int, Node] = {}
            for node in level:
                if len(self.nodes) % 64 == 0 and self._is_spent(len(below)):
                    self.is_complete = False
                    return []
                self._open(node, below)
            level = list(below.values())
        return level

    def _is_spent(self, waiting: int) -> bool:
        return len(self.nodes) + waiting >= self._most_nodes or time.monotonic() > self._deadline

    def _open(self, node: Node, below: dict[int, Node]) -> None:
        self.nodes.append(node)
        if node.sightings > 2:  # the samples share it, so the items that they stand for do too
            node.scale = 1
        kind = type(node.value)
        opener = self._openers.get(id(kind))
        if opener is None:
            opener = self._openers[id(kind)] = self._opener_for(kind)
        children, count = opener(node)
        if not children:
            return
        scale = node.scale * count / len(children)
        quota = node.quota
        if count > _FEWEST_SAMPLES * 2:
            quota = max(quota // len(children), _FEWEST_SAMPLES)
        seen = self.seen
        for child in children:
            if id(type(child)) in _ATOMS and (size := sys.getsizeof(child)) < PAGE:
                if sys.getrefcount(child) <= _REFERENCES_OF_AN_UNSHARED_ATOM:
                    node.size += size * scale
            elif (key := id(child)) not in seen:
                seen.add(key)
                below[key] = Node(child, node, scale, quota)
            elif scale > 1 and key in below:
                below[key].sightings += 1
