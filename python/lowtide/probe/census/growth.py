"""Remembers how large objects were at earlier censuses. It keeps their ids, never the objects."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque

from . import introspect
from .walk import Node

_MAX_REMEMBERED = 16_384
_MAX_FIELDS = 8  # a smaller dict is a record, even if it gains a key
_LISTS = frozenset(map(id, (list, deque)))
_TABLES = frozenset(map(id, (dict, defaultdict, OrderedDict, set)))


class GrowthHistory:
    def __init__(self) -> None:
        self.scores: dict[str, float] = {}  # of holders, by path
        self.layers: dict[object, set[tuple[str, ...]]] = {}  # the layers in each `[*]`
        self.named_instances: dict[int, int] = {}  # by class: the instance named after it
        self.large_libraries: set[str] = set()  # paths of large variables in libraries
        self._sizes: dict[object, float] = {}
        self._grown: set[object] = set()

    def find_grown(self, nodes: list[Node]) -> set[Node]:
        """Containers that have ever gained items, and tensors that have been replaced by larger
        ones or have a graph that spans steps."""
        sizes: dict[object, float] = {}
        grown, grown_keys = set(), set()
        tensors_in: Counter[Node] = Counter()
        for node in nodes:
            if len(sizes) >= _MAX_REMEMBERED:
                break
            if node.scale != 1:
                continue
            key: object = id(node.value)
            kind, amounts = id(type(node.value)), node.amounts or {}
            if kind in _LISTS or (kind in _TABLES and node.value):
                size: float = len(node.value)
            elif "tensors" in amounts and node.parent and _has_named_parts(node.parent):
                tensors_in[node.parent] += 1
                key = id(node.parent.value), tensors_in[node.parent]
                size = amounts.get("bytes", 0) + amounts.get("device", 0)
            else:
                continue
            sizes[key] = size
            has_risen = size > self._sizes.get(key, size) and (
                kind not in _TABLES or size > _MAX_FIELDS
            )
            # A weight gets larger when it is loaded or cast, which is no growth.
            has_risen = has_risen and not introspect.is_a(node.value, "Parameter")
            if has_risen or key in self._grown or "graph_steps" in amounts:
                grown.add(node)
                grown_keys.add(key)
        self._sizes, self._grown = sizes, grown_keys
        return grown


def _has_named_parts(node: Node) -> bool:
    return introspect.container_type(node.value) in (None, dict)
