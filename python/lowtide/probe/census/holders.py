"""Assigns the walk's nodes to holders: the expressions, like `trainer.history`, that a user knows.

A holder's path follows attributes and keys while they single out a large object, and stops at a
collection of similar items. It passes through one as `[*]` where the items grow, and not their
number. The same attribute of a model's similar layers is one holder too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import takewhile
from typing import NamedTuple

from ..memory_stats import MiB
from . import introspect
from .accessors import MODULE_DICTS, attribute_accessor, entry_accessor, item_accessor
from .growth import GrowthHistory
from .keepers import HOOK_TABLE
from .roots import Root, Roots
from .walk import Node

_MIN_SCORE = MiB
_MIN_SCORE_IF_GROWING = 4096  # one of many similar parts, which may be large together
_MAX_DEPTH = 32
_MAX_RECORD_LENGTH = 32  # a longer container is a collection, whose items are not named
_MAX_NAMED_KEYS = 4  # of growing items in one dict

# A node's score is the bytes that it and its descendants hold. These are the bytes per unit of each
# field: a count stands in for memory that the walk cannot see.
_SCORE_PER_UNIT = {
    **dict.fromkeys(("bytes", "shared", "device", "unused"), 1),
    "tensors": MiB / 256,
    "segments": MiB / 32,
    "opaque": MiB / 4,
    "queued": MiB / 4,
    "hooks": MiB / 32,
    "graphs": MiB / 4,
    "graph_steps": MiB / 4,
    "workers": MiB,
}


class Holder:
    def __init__(self, node: Node, root: Node, path: str) -> None:
        self.node = node
        self.nodes: list[Node] = []  # several, if the path has `[*]`
        self.root = root
        self.path = path
        self.score = 0.0
        self.totals: dict[str, float] = defaultdict(float)


class _Layer(NamedTuple):
    """The innermost layer on the way to a node."""

    model: str  # the path of the outermost module
    steps: tuple[str, ...]  # from there to the layer
    kind: int  # the id of its class


class _Route(NamedTuple):
    """Only a node in the role "value" becomes a holder, so a model's layers count for the model.
    The other roles are "attributes" (a `__dict__`), "module_dict" and "module_member"."""

    root: Node
    path: str
    role: str = "value"
    depth: int = 0
    layer: _Layer | None = None
    only_follows_growth: bool = False  # only a growing descendant can be a holder
    has_library_names: bool = False  # the user would not recognise the path


class Attribution:
    """Computes `holders`, the largest first, and `holder_of`, each node's nearest holder."""

    def __init__(
        self,
        nodes: list[Node],
        root_of: dict[Node, Root],
        module_ids: set[int],
        roots: Roots,
        memory: GrowthHistory,
    ) -> None:
        self._module_ids = module_ids
        self._roots = roots
        self._memory = memory
        self._children: dict[Node | None, list[Node]] = defaultdict(list)  # large or growing
        self._grown = memory.find_grown(nodes)
        self._growing = set(self._grown)  # with the nodes that lead to them
        self._by_key: dict[object, Holder] = {}
        self._layers: dict[Holder, list[_Layer]] = defaultdict(list)
        self._score(nodes)
        for node in self._children[None]:
            root = root_of[node]
            goes_by_class = memory.named_instances.get(id(type(node.value))) == id(node.value)
            has_library_names = not roots.is_users(root) or (goes_by_class and root.is_parameter())
            self._claim(node, _Route(node, root.path(), has_library_names=has_library_names))
        self._name_layers()
        self.holders = [holder for holder in self._by_key.values() if holder.score >= _MIN_SCORE]
        self.holders.sort(key=lambda holder: -holder.score)
        self.holder_of: dict[Node | None, Holder] = {
            node: holder for holder in self.holders for node in holder.nodes
        }
        for node in nodes:
            if holder := self.holder_of.get(node) or self.holder_of.get(node.parent):
                self.holder_of[node] = holder
                node.accumulate_into(holder.totals)

    def _score(self, nodes: list[Node]) -> None:
        for node in reversed(nodes):
            node.score += node.size
            if node.amounts:
                node.score += sum(_SCORE_PER_UNIT.get(f, 0) * n for f, n in node.amounts.items())
            is_growing = node in self._growing
            if node.parent is not None:
                node.parent.score += node.score
                if is_growing:
                    self._growing.add(node.parent)
            if node.score >= (_MIN_SCORE_IF_GROWING if is_growing else _MIN_SCORE):
                self._children[node.parent].append(node)

    def _claim(self, node: Node, route: _Route) -> float:
        """Creates the holders at and below `node`, and returns the score that they account for."""
        route = self._enter(node, route)
        claimed = 0.0
        is_last = route.depth >= _MAX_DEPTH or HOOK_TABLE.search(route.path)
        for child in () if is_last else self._children.get(node, ()):
            if route.only_follows_growth and child not in self._growing:
                continue
            if (accessor := self._accessor(node, child, route.role)) is not None:
                claimed += self._claim(child, self._extend(route, node, child, accessor))

        amounts, rest = node.amounts or {}, node.score - claimed
        is_growing_buffer = route.role == "module_member" and node in self._grown
        is_named = route.role == "value" or is_growing_buffer or "unused" in amounts
        is_part = node in self._grown and (route.layer or "[*]" in route.path)
        if route.only_follows_growth or not is_named or rest < (1 if is_part else _MIN_SCORE):
            return claimed
        self._add_holder(node, route, rest)
        return node.score if rest >= _MIN_SCORE else claimed

    def _enter(self, node: Node, route: _Route) -> _Route:
        kind = type(node.value)
        if node in self._grown and route.role in ("value", "module_member"):
            route = route._replace(only_follows_growth=False)
        if issubclass(kind, type) and route.depth > 0:
            route = route._replace(
                path=_class_path(node.value), has_library_names=False, layer=None
            )
        elif route.has_library_names and route.role == "value" and self._roots.is_user_class(kind):
            first = self._memory.named_instances.setdefault(id(kind), id(node.value))
            if first == id(node.value):
                route = route._replace(path=_class_path(kind), has_library_names=False, layer=None)
        if id(node.value) not in self._module_ids:
            return route
        if route.role == "value" or route.layer is None:
            return route._replace(layer=_Layer(route.path, (), id(kind)))
        model, steps, _ = route.layer
        step = route.path[len(model) + sum(map(len, steps)) :]
        return route._replace(layer=_Layer(model, (*steps, step), id(kind)))

    def _extend(self, route: _Route, node: Node, child: Node, accessor: str) -> _Route:
        role = "module_member" if route.role == "module_dict" else "value"
        if accessor in MODULE_DICTS or accessor == "":
            accessor, role = "", "module_dict" if accessor else "attributes"
        owner = node.parent if route.role == "attributes" and node.parent else node
        is_private = accessor.startswith("._") and not self._roots.is_user_class(type(owner.value))
        return route._replace(
            path=route.path + accessor.replace(".__func__", ""),
            role=role,
            depth=route.depth + 1,
            only_follows_growth=route.only_follows_growth
            or accessor == "[*]"
            or child.score < _MIN_SCORE,
            has_library_names=route.has_library_names or is_private,
        )

    def _add_holder(self, node: Node, route: _Route, score: float) -> None:
        key: object = route.path if "[*]" in route.path else node
        layer = route.layer if id(node.value) not in self._module_ids else None
        if layer and layer.steps:
            attribute = route.path[len(layer.model) + sum(map(len, layer.steps)) :]
            key = layer.model, layer.kind, attribute
        if key not in self._by_key:
            self._by_key[key] = Holder(node, route.root, route.path)
        holder = self._by_key[key]
        holder.nodes.append(node)
        holder.score += score
        if layer and layer.steps:
            self._layers[holder].append(layer)

    def _name_layers(self) -> None:
        """Builds each `[*]` path from all the layers seen so far, so that the path is stable."""
        for key, holder in self._by_key.items():
            if layers := self._layers.get(holder):
                known = self._memory.layers.setdefault(key, set())
                known.update(layer.steps for layer in layers)
                model, steps, _ = layers[0]
                attribute = holder.path[len(model) + sum(map(len, steps)) :]
                holder.path = model + "".join(_pattern_of(list(known))) + attribute

    def _accessor(self, node: Node, child: Node, role: str) -> str | None:
        """The code that leads to `child`, like `.history` or `['loss']`. None ends the path."""
        if child.scale > node.scale or self._is_linked_list(node, child, role):
            return None
        if role in ("attributes", "module_dict"):
            return entry_accessor(node.value, child.value)
        length = introspect.length_of(node.value)
        if length is None:
            return attribute_accessor(node.value, child.value)
        if length <= _MAX_RECORD_LENGTH and self._is_record_field(node, child):
            return item_accessor(node.value, child.value)
        is_tensor = "tensors" in (child.amounts or ())
        is_fixed = node not in self._grown and introspect.container_type(node.value) is not tuple
        return "[*]" if is_fixed and child in self._growing and not is_tensor else None

    def _is_linked_list(self, node: Node, child: Node, role: str) -> bool:
        owner = node.parent if role == "attributes" and node.parent else node
        if type(owner.value) is not type(child.value) or id(child.value) in self._module_ids:
            return False
        return introspect.length_of(child.value) is None and not callable(child.value)

    def _is_record_field(self, container: Node, child: Node) -> bool:
        """Whether `child` is a distinct field of `container`, and not one of many similar items."""
        children = self._children[container]
        is_dict = introspect.container_type(container.value) is dict
        is_container = introspect.length_of(child.value) is not None
        if is_dict and not all(type(key) is str for key in list(dict.keys(container.value))):
            return False
        if is_dict and is_container and child in self._growing:
            return sum(other in self._growing for other in children) <= _MAX_NAMED_KEYS
        if child.score < _MIN_SCORE:
            return False
        siblings = [other for other in children if other.score >= _MIN_SCORE]
        type_counts = Counter(id(type(sibling.value)) for sibling in siblings)
        if len(type_counts) > 1 and type_counts[id(type(child.value))] == 1:
            return True
        dominates = child.score >= 0.6 * container.score
        has_large_children = child in self._children
        if is_dict:
            return dominates and (is_container or has_large_children)
        return len(siblings) == 1 and dominates and has_large_children and not is_container


def _class_path(kind: type) -> str:
    module = introspect.module_of(kind).replace("__mp_main__", "__main__")
    return f"{module}.{introspect.name_of(kind)}"


def _pattern_of(paths: list[tuple[str, ...]]) -> list[str]:
    """The steps that all the paths share, with `[*]` for the rest."""
    if len(set(map(len, paths))) == 1:
        return [steps[0] if len(set(steps)) == 1 else "[*]" for steps in zip(*paths)]
    start = _common_start(paths)
    end = _common_start([path[len(start) :][::-1] for path in paths])
    return [*start, "[*]", *end[::-1]]


def _common_start(paths: list[tuple[str, ...]]) -> list[str]:
    return [steps[0] for steps in takewhile(lambda steps: len(set(steps)) == 1, zip(*paths))]
