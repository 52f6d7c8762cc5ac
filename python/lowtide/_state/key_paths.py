"""Addresses a value in nested state by the sequence of keys and indexes that leads to it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from lowtide._state import trees
from lowtide._state.lazy_values import TensorLike

KeyPath = tuple[Any, ...]


def describe(path: KeyPath) -> str:
    return "state" + "".join(trees.child_key("", name) for name in path)


def is_branch(value: Any) -> bool:
    """Whether `walk` descends into the value.

    A list of plain data counts as one value, as it does for torch.distributed.checkpoint.
    """
    if type(value) in trees.DICTS:
        return bool(value)
    if type(value) not in trees.CONTAINERS:
        return False
    if type(value) is list and any(type(item) in trees.DICTS for item in value):
        return True
    return any(isinstance(leaf, TensorLike) for _, leaf in trees.leaves(value, ""))


def walk(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields every branch and leaf with its path, parents first."""
    if len(path) > trees.MAX_DEPTH:
        raise trees.too_deep_error(describe(path))
    yield path, tree
    for name, child in trees.children(tree) if is_branch(tree) else ():
        yield from walk(child, (*path, name))


def to_dcp_path(tree: Any, path: KeyPath) -> KeyPath:
    """Turns dict keys into strings: torch.distributed.checkpoint reads an int as a list index."""
    names = []
    for name in path:
        names.append(str(name) if isinstance(tree, dict) else name)
        tree = tree[name]
    return tuple(names)


def map_tensors(tree: Any, change: Callable[[KeyPath, Tensor], Any], path: KeyPath = ()) -> Any:
    if isinstance(tree, Tensor):
        return change(path, tree)
    if not is_branch(tree):
        return tree
    result = list(tree) if type(tree) is tuple else copy.copy(tree)
    for name, child in trees.children(tree):
        result[name] = map_tensors(child, change, (*path, name))
    return tuple(result) if type(tree) is tuple else result


def with_value(tree: Any, path: KeyPath, value: Any) -> Any:
    """Sets a value. Containers on the path are copied, since other keys may refer to them."""
    if not path:
        return value
    result = list(tree) if type(tree) is tuple else copy.copy(tree)
    result[path[0]] = with_value(tree[path[0]], path[1:], value) if path[1:] else value
    return tuple(result) if type(tree) is tuple else result


def without(tree: Any, path: KeyPath) -> Any:
    """Removes a dict key, copying the containers on its path."""
    parent = tree
    for name in path[:-1]:
        parent = parent[name]
    parent = copy.copy(parent)
    del parent[path[-1]]
    return with_value(tree, path[:-1], parent)
