"""Walks nested state. Plain dicts, lists and tuples are containers; anything else is a leaf."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from lowtide._errors import UnsupportedError
from lowtide._state.lazy_values import TensorLike

DICTS = (dict, OrderedDict)
CONTAINERS = (*DICTS, list, tuple)
PRIMITIVES = frozenset({type(None), bool, int, float, str})
MAX_DEPTH = 100  # of a checkpoint's state

# The keys and indexes that lead to a value in nested state.
KeyPath = tuple[Any, ...]


def child_key(key: str, name: object) -> str:
    """How error messages refer to a value, as in `state['model']['fc.weight']`."""
    return f"{key}[{name!r}]"


def too_deep_error(key: str) -> UnsupportedError:
    return UnsupportedError(f"{key[:80]}... is nested more than {MAX_DEPTH} deep")


def children(container: Any) -> Iterator[tuple[Any, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


def leaves(tree: Any, key: str, seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Yields the key and value of each leaf that is not a primitive."""
    seen = set() if seen is None else seen
    if type(tree) not in CONTAINERS:
        yield key, tree
    elif id(tree) not in seen:
        seen.add(id(tree))
        for name, child in children(tree):
            if type(child) not in PRIMITIVES:
                yield from leaves(child, child_key(key, name), seen)


def instances_in(state: Any, *kinds: type) -> list[Any]:
    """`state` is a mapping of any class."""
    return [leaf for _, leaf in leaves(dict(state), "state") if isinstance(leaf, kinds)]


def map_leaves(tree: Any, change: Callable[[Any], Any], memo: dict[int, Any] | None = None) -> Any:
    """Copies the tree, applying `change` to each non-primitive leaf. Aliases stay aliases."""
    memo = {} if memo is None else memo
    if type(tree) in PRIMITIVES:
        return tree
    if id(tree) in memo:
        return memo[id(tree)]
    if type(tree) not in CONTAINERS:
        memo[id(tree)] = change(tree)
    elif type(tree) is tuple:
        memo[id(tree)] = tuple(map_leaves(child, change, memo) for child in tree)
    else:
        result = memo[id(tree)] = copy.copy(tree)  # keeps a state dict's `_metadata`
        for name, child in children(tree):
            result[name] = map_leaves(child, change, memo)
    return memo[id(tree)]


def key_of(path: KeyPath) -> str:
    return "state" + "".join(child_key("", name) for name in path)


def is_branch(value: Any) -> bool:
    """Whether `walk` descends into the value.

    A list of plain data counts as one value, as it does for torch.distributed.checkpoint.
    """
    if type(value) in DICTS:
        return bool(value)
    if type(value) not in CONTAINERS:
        return False
    if type(value) is list and any(type(item) in DICTS for item in value):
        return True
    return any(isinstance(leaf, TensorLike) for _, leaf in leaves(value, ""))


def walk(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields every branch and leaf with its path, parents first."""
    if len(path) > MAX_DEPTH:
        raise too_deep_error(key_of(path))
    yield path, tree
    for name, child in children(tree) if is_branch(tree) else ():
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
    for name, child in children(tree):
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
