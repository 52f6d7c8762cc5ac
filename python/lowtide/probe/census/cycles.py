"""Finds the reference cycle that keeps the most garbage, and the reference that closes it."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Mapping
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from . import introspect
from .frame_locals import locals_of
from .roots import Roots
from .tensors import TorchObjects

_MAX_KINDS = 12
_MAX_REACHED = 2000


class Link(NamedTuple):
    """A named reference in a cycle: an attribute, or a variable of a frame or a closure."""

    owner: Any
    name: str
    value: Any

    def path(self) -> str:
        if type(self.owner) is FunctionType:
            return f"{self.owner.__qualname__}.<closure>.{self.name}"
        if type(self.owner) is FrameType:
            return f"{self.owner.f_code.co_name}.<locals>.{self.name}"
        if (function := function_of_context(self.owner)) is not None:
            return f"{introspect.name_of(function)}.<ctx>.{self.name}"
        return f"{introspect.name_of(type(self.owner))}.{self.name}"


def function_of_context(value: Any) -> Any:
    """The `autograd.Function` of which `value` is a `ctx`, or None."""
    function = introspect.members_of(type(value)).get("_forward_cls")
    return function if issubclass(type(function), type) else None


def outputs_on_contexts(
    contexts: list[Any], torch_objects: TorchObjects | None
) -> list[tuple[str, list[Link]]]:
    """The attributes of `ctx` objects that hold their own Function's output, by their path."""
    found = defaultdict(list)
    for context in contexts:
        for name, value in list(introspect.dict_of(context).items()):
            if torch_objects and torch_objects.grad_fn_of(value) is context:
                link = Link(context, name, value)
                found[link.path()].append(link)
    return list(found.items())


def closing_link(garbage: list[Any], sizes: Mapping[int, float], roots: Roots) -> Link | None:
    """`sizes` has the bytes that each object holds outside the garbage, by its id."""
    objects = {id(value): value for value in garbage}
    kinds: dict[int, list[Any]] = defaultdict(list)
    for value in garbage:
        if type(value) is FunctionType or type(value) is FrameType:
            kinds[id(value.f_code if type(value) is FrameType else value.__code__)].append(value)
        elif introspect.module_of(type(value)) not in ("builtins", "collections", "abc"):
            kinds[id(type(value))].append(value)
    ranked = sorted(kinds.values(), key=lambda alike: (not _is_users(alike[0], roots), -len(alike)))
    best: tuple[float, list[Link]] = 0, []
    for alike in ranked[:_MAX_KINDS]:
        cycle, reached = _shortest_cycle(alike[len(alike) // 2], objects)
        links = _links_in(cycle)
        weight = min(len(alike) * sum(sizes.get(key, 0) for key in reached), sum(sizes.values()))
        if links and weight > 2 * best[0]:
            best = weight, links
    # A child's reference to its parent is the one to break, and not the parent's list of children.
    return min(
        best[1],
        key=lambda link: (
            not _is_users(link.owner, roots),
            introspect.container_type(link.value) is not None,
            link.name.lstrip("_") not in ("parent", "owner", "prev", "previous"),
            link.path(),
        ),
        default=None,
    )


def _is_users(value: Any, roots: Roots) -> bool:
    if type(value) is FrameType:
        return roots.is_user_frame(value)
    if type(value) is FunctionType:
        return bool(roots.user_namespaces_named(str(value.__module__)))
    return roots.is_user_class(function_of_context(value) or type(value))


def _shortest_cycle(start: Any, objects: dict[int, Any]) -> tuple[list[Any], list[int]]:
    """The objects from `start` round to it, if it is on a cycle, and the ids of all it reaches."""
    came_from: dict[int, int] = {}
    queue = [id(start)]
    for key in queue:
        for held in map(id, gc.get_referents(objects[key])):
            if held in objects and held not in came_from and len(queue) < _MAX_REACHED:
                came_from[held] = key
                queue += [held] if held != id(start) else []
    cycle = [id(start)]
    while cycle[-1] in came_from and (len(cycle) == 1 or cycle[-1] != id(start)):
        cycle.append(came_from[cycle[-1]])
    return [objects[key] for key in cycle[::-1]], queue


def _links_in(cycle: list[Any]) -> list[Link]:
    links = []
    for position, owner in enumerate(cycle[:-1]):
        # A `__dict__`, or a closure's tuple and cell, may lie between the owner and the value.
        following = [*cycle[position + 1 :], *cycle[1:]][:3]
        for name, value in _named_references(owner):
            if type(name) is str and any(value is held for held in following):
                links.append(Link(owner, name, value))
    return links


def _named_references(owner: Any) -> list[tuple[Any, Any]]:
    if type(owner) is FrameType:
        return locals_of(owner)
    if type(owner) is FunctionType:
        cells = zip(owner.__code__.co_freevars, owner.__closure__ or ())
        return [(name, value) for name, cell in cells for value in gc.get_referents(cell)]
    if introspect.module_of(type(owner)) == "builtins":
        return []
    return [*introspect.dict_of(owner).items(), *introspect.slots_of(owner)]
