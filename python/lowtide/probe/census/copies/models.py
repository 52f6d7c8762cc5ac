"""The live models by the user's names for them, and which of them a new module duplicates."""

from __future__ import annotations

import ast
import re
from functools import cached_property
from types import FunctionType
from typing import Any

from ...memory_stats import MiB
from .. import introspect
from ..accessors import MODULE_DICTS, attribute_accessor, entry_accessor, item_accessor
from ..roots import Root
from ..tensors import TorchObjects
from ..walk import Node
from ..weights import WeightAnalysis, weights_of
from .scopes import Site, attribute_of, callee

_NUMBERS = {"one": "1", "two": "2", "three": "3"}


class LiveModels:
    def __init__(
        self, objects: TorchObjects, weights: WeightAnalysis, root_of: dict[Node, Root]
    ) -> None:
        self._objects = objects
        self._weights = weights
        self._root_of = root_of

    def is_module(self, value: Any) -> bool:
        return introspect.derives_from(type(value), self._objects.torch.nn.Module)

    def is_live(self, value: Any) -> bool:
        return self.is_module(value) and self._weights.is_live(next(weights_of(value), None))

    def is_like_live(self, value: Any) -> bool:
        """For a model's class, or a module that may be half built."""
        if issubclass(type(value), type):
            return bool(self.live_of_class(introspect.name_of(value)))
        weights = list(weights_of(value))
        return 2 * sum(map(self._weights.has_live_shape, weights)) >= max(len(weights), 1)

    def is_small(self, value: Any) -> bool:
        """Whether it is a small tensor, or an object like a configuration, with no weights."""
        if (storage := self._objects.storage_of(value)) is not None:
            return bool(storage.nbytes() < MiB)
        attributes = introspect.dict_of(value)
        return bool(attributes) and not (
            self.is_module(value)
            or "param_groups" in attributes
            or any(self.is_module(held) for held in attributes.values())
            or type(attributes.get("__spec__")) is not type(None)  # as in `torch.cat(...)`
        )

    def twin_of(self, module: Any) -> Node | None:
        """The live module of the same class and shapes, and if several, of the same values."""
        weights = list(weights_of(module))
        shapes = [*map(self._weights.shape_of, weights)]
        alike = [
            node
            for node in self.live_of_class(introspect.name_of(type(module)))
            if [*map(self._weights.shape_of, weights_of(node.value))] == shapes
        ]
        equal = (node for node in alike if self.have_same_values(module, node.value))
        return next(equal, alike[0] if alike else None)

    def have_same_values(self, module: Any, live: Any) -> bool:
        pairs = list(zip(weights_of(module), weights_of(live)))
        sample = pairs[:: len(pairs) // 4 + 1] + pairs[-1:]
        return all(self._weights.is_same(*pair) for pair in sample)

    def is_frozen(self, module: Any) -> bool:
        return not any(map(self._weights.is_trained, weights_of(module)))

    def name_of(self, node: Node, site: Site | None = None) -> str | None:
        """Code for the node's value, preferring a variable that the statement can see."""
        for name, value in site.scope.locals.items() if site else ():
            if value is node.value:
                return name
        accessors = ""
        while (parent := node.parent) is not None:
            accessor = self._accessor(parent, node)
            if accessor is None:
                return None
            accessors, node = ("" if accessor in MODULE_DICTS else accessor) + accessors, parent
        root = self._root_of.get(node)
        return root.name + accessors if root and root.name else None

    def components(self, site: Site, pipeline: Any) -> dict[str, str]:
        """The live module for each component of the pipeline that `site` loads. `pipeline` is the
        result, if there is one yet. Empty if `site` loads no pipeline."""
        call = site.call
        if call is None or callee(call) != "from_pretrained":
            return {}
        kind = site.scope.value_of(getattr(call.func, "value", call))
        if not issubclass(type(kind), type) or not _is_pipeline(kind):
            return {}
        is_built = _is_pipeline(type(pipeline))
        found = self._twins_in(pipeline) if is_built else self._frozen_models_for(kind)
        named = {part: name for part, node in found.items() if (name := self.name_of(node, site))}
        wanted = _annotations_of(type(pipeline) if is_built else kind)
        given = {k.arg: ast.unparse(k.value) for k in call.keywords if k.arg and k.arg in wanted}
        return {**given, **named} if named else {}

    def _twins_in(self, pipeline: Any) -> dict[str, Node]:
        parts = dict(introspect.dict_of(pipeline))
        if type(parts.get("components")) is dict:
            parts.update(parts["components"])
        modules = {n: p for n, p in parts.items() if self.is_module(p) and not self.is_live(p)}
        twins = {name: self.twin_of(module) for name, module in modules.items()}
        return {
            name: twin
            for name, twin in twins.items()
            if twin and self.have_same_values(modules[name], twin.value)
        }

    def _frozen_models_for(self, pipeline_class: type) -> dict[str, Node]:
        """Goes by the classes that the pipeline asks for and, among equals, by the numbers in the
        names: `text_encoder_2` is `text_encoder_two` or `text_encoders[1]`."""
        found, wanted = {}, _annotations_of(pipeline_class)
        for part, class_name in wanted.items():
            nodes = [n for n in self.live_of_class(class_name) if self.is_frozen(n.value)]
            if len(nodes) > 1 or [*wanted.values()].count(class_name) > 1:
                nodes = [n for n in nodes if _number_in(self.name_of(n) or "") == _number_in(part)]
            if len(nodes) == 1:
                found[part] = nodes[0]
        return found

    def node_of(self, module: Any) -> Node | None:
        return next((node for node in self._objects.modules if node.value is module), None)

    def live_of_class(self, name: str) -> list[Node]:
        return [node for node in self._by_class.get(name, ()) if self.is_live(node.value)]

    @cached_property
    def _by_class(self) -> dict[str, list[Node]]:
        by_class: dict[str, list[Node]] = {}
        for node in self._objects.modules:
            by_class.setdefault(introspect.name_of(type(node.value)), []).append(node)
        return by_class

    def _accessor(self, parent: Node, node: Node) -> str | None:
        if introspect.container_type(parent.value) is None:
            return attribute_accessor(parent.value, node.value)
        above = parent.parent
        is_attributes = above is not None and introspect.dict_of(above.value) is parent.value
        is_children = (
            above is not None
            and type(above.value) is dict
            and (above.value.get("_modules") is parent.value)
        )
        accessor = entry_accessor if is_attributes or is_children else item_accessor
        return accessor(parent.value, node.value)


def _is_pipeline(kind: type) -> bool:
    return any("Pipeline" in introspect.name_of(base) for base in introspect.mro_of(kind))


def _annotations_of(kind: type) -> dict[str, str]:
    """The constructor's parameters, with the names of their classes where it gives them."""
    constructor = attribute_of(kind, "__init__")
    constructor = introspect.dict_of(constructor).get("__wrapped__", constructor)
    if type(constructor) is not FunctionType:
        return {}
    code = constructor.__code__
    try:
        annotations = constructor.__annotations__
    except NameError:  # from Python 3.14 they are evaluated only now
        annotations = {}
    names = {}
    for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]:
        given: Any = annotations.get(name)
        is_class = issubclass(type(given), type)
        names[name] = introspect.name_of(given) if is_class else given if type(given) is str else ""
    return names


def _number_in(name: str) -> str:
    if index := re.search(r"\[(\d+)\]$", name):
        return str(int(index[1]) + 1)
    found = re.search(r"(\d|one|two|three)$", name)
    return _NUMBERS.get(found[1], found[1]) if found else "1"
