"""Divides what the walk found among holders: the variables that a person would name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from . import naming, peek
from .walk import Node

_MiB = 1024 * 1024
_LEAST_SCORE = _MiB
_DEEPEST = 32
_MOST_FIELDS = 32

# What makes a holder worth naming, in bytes. A count stands in for memory that cannot be seen.
_SCORES = {
    "bytes": 1,
    "shared": 1,
    "device": 1,
    "unused": 1,
    "tensors": _MiB / 256,
    "segments": _MiB / 32,
    "opaque": _MiB / 32,
    "graphs": _MiB / 4,
    "graph_steps": _MiB / 4,
    "workers": _MiB,
}
_PARTS_OF_A_MODULE = ("._modules", "._parameters", "._buffers")


class Holder:
    def __init__(self, node: Node, root: Node, path: str, score: float) -> None:
        self.node = node
        self.root = root
        self.path = path
        self.score = score
        self.facts: dict[str, float] = defaultdict(float)


class Division:
    """Follows names for as long as they tell things apart, and stops at a collection."""

    def __init__(self, nodes: list[Node], is_module: Callable[[object], bool]) -> None:
        self._nodes = nodes
        self._is_module = is_module
        self._heavy: dict[Node | None, list[Node]] = defaultdict(list)
        self._holders: dict[Node, Holder] = {}
        for node in reversed(nodes):
            node.score += node.size
            if node.facts:
                node.score += sum(_SCORES.get(name, 0) * n for name, n in node.facts.items())
            if node.parent is not None:
                node.parent.score += node.score
            if node.score >= _LEAST_SCORE:
                self._heavy[node.parent].append(node)

    def heavy_roots(self) -> list[Node]:
        return self._heavy[None]

    def divide(self, root: Node, path: str) -> None:
        self._claim(root, root, path, "value", 0)

    def settle(self) -> dict[Node, Holder]:
        """Adds up each holder's facts, and returns every node's holder."""
        owners = dict(self._holders)
        for node in self._nodes:
            holder = owners.get(node) or (owners.get(node.parent) if node.parent else None)
            if holder is not None:
                owners[node] = holder
                holder.facts["small_objects"] += node.size
                for name, amount in (node.facts or {}).items():
                    holder.facts[name] += amount
        return owners

    def holders(self) -> list[Holder]:
        return sorted(self._holders.values(), key=lambda holder: -holder.score)

    def _claim(self, node: Node, root: Node, path: str, role: str, depth: int) -> float:
        """Returns the score that holders at or below `node` account for.

        `role` is "attributes" for a `__dict__`, and "parts" or "part" within a module. None of
        those is a holder itself: a model's layers and weights count for the model.
        """
        claimed = 0.0
        for child in self._heavy.get(node, ()) if depth < _DEEPEST else ():
            step = self._step(node, child, role)
            if step is None:
                continue
            if step in _PARTS_OF_A_MODULE or step == "":
                step, child_role = "", "parts" if step else "attributes"
            else:
                child_role = "part" if role == "parts" else "value"
            claimed += self._claim(child, root, path + step, child_role, depth + 1)
        rest = node.score - claimed
        if rest < _LEAST_SCORE or not (role == "value" or "unused" in (node.facts or ())):
            return claimed
        self._holders[node] = Holder(node, root, path, rest)
        return node.score

    def _step(self, node: Node, child: Node, role: str) -> str | None:
        if child.scale > node.scale or self._is_link_in_a_chain(node, child, role):
            return None
        if role in ("attributes", "parts"):
            return naming.entry(node.value, child.value)
        length = peek.length_of(node.value)
        if length is None:
            return naming.attribute(node.value, child.value)
        if length > _MOST_FIELDS or not self._stands_out(node, child):
            return None
        return naming.item(node.value, child.value)

    def _is_link_in_a_chain(self, node: Node, child: Node, role: str) -> bool:
        owner = node.parent if role == "attributes" and node.parent else node
        is_alike = type(owner.value) is type(child.value)
        return is_alike and peek.length_of(child.value) is None and not self._is_module(child.value)

    def _stands_out(self, container: Node, child: Node) -> bool:
        """Whether it is a field of a record, rather than one of many like items."""
        siblings = self._heavy[container]
        kinds = Counter(id(type(sibling.value)) for sibling in siblings)
        if len(kinds) > 1 and kinds[id(type(child.value))] == 1:
            return True
        is_keyed = peek.container_of(container.value) is dict
        has_more_to_name = child in self._heavy or peek.length_of(child.value) is not None
        is_record = is_keyed or peek.length_of(child.value) is None
        return child.score >= 0.6 * container.score and has_more_to_name and is_record
