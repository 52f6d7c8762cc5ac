"""Places in nested state, each given by the keys and indexes that lead to it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from lowtide import _trees, _values
from lowtide._errors import UnsupportedError

Place = tuple[Any, ...]

_DEEPEST = 100


def key_of(place: Place) -> str:
    return "state" + "".join(_trees.child_key("", name) for name in place)


def is_branch(value: Any) -> bool:
    """A list of plain data counts as one value, as it does for torch.distributed.checkpoint."""
    if type(value) in _trees.DICTS:
        return bool(value)
    if type(value) not in _trees.CONTAINERS:
        return False
    if type(value) is list and any(type(item) in _trees.DICTS for item in value):
        return True
    return any(isinstance(leaf, _values.Value) for _, leaf in _trees.leaves(value, ""))


def walk(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Branches too, each before what it holds."""
    if len(place) > _DEEPEST:
        raise UnsupportedError(f"{key_of(place)[:80]}... is nested more than {_DEEPEST} deep")
    yield place, tree
    for name, child in _trees.children(tree) if is_branch(tree) else ():
        yield from walk(child, (*place, name))


def as_path_of_dcp(tree: Any, place: Place) -> Place:
    """torch.distributed.checkpoint takes any int for an index of a list."""
    path = []
    for name in place:
        path.append(str(name) if isinstance(tree, dict) else name)
        tree = tree[name]
    return tuple(path)


def with_tensors_changed(tree: Any, change: Callable[[Place, Tensor], Any], at: Place = ()) -> Any:
    if isinstance(tree, Tensor):
        return change(at, tree)
    if not is_branch(tree):
        return tree
    result = list(tree) if type(tree) is tuple else copy.copy(tree)
    for name, child in _trees.children(tree):
        result[name] = with_tensors_changed(child, change, (*at, name))
    return tuple(result) if type(tree) is tuple else result


def with_value(tree: Any, place: Place, value: Any) -> Any:
    """What leads to the place is copied, since it may stand under another key too."""
    if not place:
        return value
    result = list(tree) if type(tree) is tuple else copy.copy(tree)
    result[place[0]] = with_value(tree[place[0]], place[1:], value) if place[1:] else value
    return tuple(result) if type(tree) is tuple else result


def without(tree: Any, place: Place) -> Any:
    """The place is a key of a dict."""
    parent = tree
    for name in place[:-1]:
        parent = parent[name]
    parent = copy.copy(parent)
    del parent[place[-1]]
    return with_value(tree, place[:-1], parent)
