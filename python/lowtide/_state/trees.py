"""Walks nested state. Plain dicts, lists and tuples are containers; anything else is a leaf."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from lowtide._errors import UnsupportedError

DICTS = (dict, OrderedDict)
CONTAINERS = (*DICTS, list, tuple)
PRIMITIVES = frozenset({type(None), bool, int, float, str})
MAX_DEPTH = 100  # of a checkpoint's state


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
