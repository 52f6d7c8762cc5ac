"""Tells whether the code that a step may yet run names an attribute, as `self.teacher` does.

It goes by names alone: a function may run if running code, or a function that may run, names it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ...census import introspect
from ...census.roots import Roots

# With one of these, code reaches an attribute without naming it.
_INDIRECT = frozenset(
    ("getattr", "vars", "attrgetter", "__dict__", "_modules", "get_submodule", "children")
) | {"named_children", "modules", "named_modules"}
# Hooks that a framework calls, but not in a step.
_OUTSIDE_STEPS = re.compile(r"__init__|setup|configure_|validation|test|predict|_fit_|checkpoint")


def may_reach(attribute: str, owner: Any, running: Iterable[str], roots: Roots) -> bool:
    """`running` has the names that the running frames may still read."""
    ancestors = introspect.mro_of(type(owner))
    if any({"__iter__", "__getitem__"} & introspect.members_of(c).keys() for c in ancestors):
        return True
    functions: dict[str, list[CodeType]] = defaultdict(list)
    names = {name.lstrip(".") for name in running}
    variables = [*roots.user_globals(), *roots.frame_locals(user=True)]
    values = [root.value for root in variables]
    classes = {id(c): c for v in (owner, *values) for c in _user_classes(v, roots)}
    for root in variables:
        if type(root.value) is FunctionType and roots.user_namespaces_named(root.value.__module__):
            functions[root.name] += _codes_of(root.value)
    for kind in classes.values():
        libraries = [c for c in introspect.mro_of(kind) if not roots.is_user_class(c)]
        inherited = {name for c in libraries for name in introspect.members_of(c)}
        for name, member in list(introspect.members_of(kind).items()):
            functions[name] += _codes_of(member)
            is_hook = name in inherited or name.startswith("__")
            if is_hook and functions[name] and not _OUTSIDE_STEPS.search(name):
                names.add(name)
    queue = list(names)
    for name in queue:
        found = {read for code in functions.get(name, ()) for read in names_in(code)}
        queue += found - names - {"__init__"}
        names |= found
    return (
        attribute in names
        or not _INDIRECT.isdisjoint(names)
        or _in_library(attribute, owner, roots)
    )


def names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for nested in introspect.nested_codes(code):
        yield from names_in(nested)


def _in_library(attribute: str, owner: Any, roots: Roots) -> bool:
    libraries = (c for c in introspect.mro_of(type(owner)) if not roots.is_user_class(c))
    members = (member for c in libraries for member in list(introspect.members_of(c).values()))
    return any(attribute in names_in(code) for member in members for code in _codes_of(member))


def _user_classes(value: Any, roots: Roots) -> Iterator[type]:
    kind = value if issubclass(type(value), type) else type(value)
    return filter(roots.is_user_class, introspect.mro_of(kind))


def _codes_of(member: Any) -> Iterator[CodeType]:
    """Looks through decorators, such as `torch.no_grad()`."""
    if type(member) is property:
        yield from _codes_of(member.fget)
    elif type(member) in (staticmethod, classmethod):
        yield from _codes_of(member.__func__)
    elif type(member) is FunctionType:
        yield member.__code__
        yield from _codes_of(vars(member).get("__wrapped__"))
