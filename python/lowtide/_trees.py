"""Walks through nested state: plain dicts, lists and tuples, with anything else as a leaf."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

DICTS = (dict, OrderedDict)
CONTAINERS = (*DICTS, list, tuple)
PRIMITIVES = frozenset({type(None), bool, int, float, str})


def child_key(key: str, name: object) -> str:
    """How messages name a place, as in `state['model']['fc.weight']`."""
    return f"{key}[{name!r}]"


def children(container: Any) -> Iterator[tuple[Any, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


def leaves(tree: Any, key: str, seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Each leaf with its key, but for primitives."""
    seen = set() if seen is None else seen
    if type(tree) not in CONTAINERS:
        yield key, tree
    elif id(tree) not in seen:
        seen.add(id(tree))
        for name, child in children(tree):
            if type(child) not in PRIMITIVES:
                yield from leaves(child, child_key(key, name), seen)


def mapped(tree: Any, change: Callable[[Any], Any], done: dict[int, Any] | None = None) -> Any:
    """A copy with each leaf changed, but for primitives. What was shared stays shared."""
    done = {} if done is None else done
    if type(tree) in PRIMITIVES:
        return tree
    if id(tree) in done:
        return done[id(tree)]
    if type(tree) not in CONTAINERS:
        done[id(tree)] = change(tree)
    elif type(tree) is tuple:
        done[id(tree)] = tuple(mapped(child, change, done) for child in tree)
    else:
        result = done[id(tree)] = copy.copy(tree)  # which keeps a state dict's `_metadata`
        for name, child in children(tree):
            result[name] = mapped(child, change, done)
    return done[id(tree)]
