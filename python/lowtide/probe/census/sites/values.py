"""Works out which live objects an expression in the job's source stands for. Nothing is run."""

from __future__ import annotations

import ast
import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .. import introspect
from ..roots import Roots
from .expressions import ANY_ITEM, Chain
from .index import Index, Scope

_MAX_VALUES = 256  # of one expression
_MODULE_DICTS = ("_modules", "_buffers", "_parameters")


class File(NamedTuple):
    path: str
    statements: Index
    namespace: dict[str, Any]


class Values:
    """`objects` are those that the census has reached, and `files` are searched for callers."""

    def __init__(self, roots: Roots, objects: Iterable[Any], files: list[File]) -> None:
        self._files = files
        self._known: dict[tuple[int, str], list[Any]] = {}  # by the id of a scope, and a name
        self._variables: dict[tuple[str, int, str], list[Any]] = defaultdict(list)
        self._instances: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for root in roots.frame_locals(user=True):
            if root.frame:
                self._add_variable(root.frame.f_code, root.name, root.value)
        by_type: dict[int, list[Any]] = defaultdict(list)
        for value in objects:
            by_type[id(type(value))].append(value)
        for function in by_type[id(FunctionType)]:
            self._add_function(function)
        for alike in filter(None, by_type.values()):
            for kind in filter(roots.is_user_class, introspect.mro_of(type(alike[0]))):
                key = introspect.module_of(kind), introspect.name_of(kind)
                self._instances[key] += alike[:_MAX_VALUES]

    def along(self, chain: Chain, scope: Scope, file: File) -> list[list[Any]]:
        """What the name may be, and then what each step leads to. An empty list is unknown."""
        levels = [self._of_name(chain.name, scope, file)]
        for step in chain.steps:
            found = (held for value in levels[-1] for held in follow(value, step))
            levels.append(list(islice(found, _MAX_VALUES)))
        return levels

    def forget(self) -> None:
        """Call this when a file is added, which may have more callers."""
        self._known.clear()

    def _add_variable(self, code: CodeType, name: str, value: Any) -> None:
        self._variables[code.co_filename, code.co_firstlineno, name].append(value)

    def _add_function(self, function: FunctionType) -> None:
        code, defaults = function.__code__, function.__defaults__ or ()
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            for value in gc.get_referents(cell):
                self._add_variable(code, name, value)
        for name, value in zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1]):
            self._add_variable(code, name, value)

    def _of_name(self, name: str, scope: Scope, file: File) -> list[Any]:
        key = id(scope), name
        if key not in self._known:
            self._known[key] = []  # an alias may lead back to itself
            self._known[key] = list(islice(self._look_up(name, scope, file), _MAX_VALUES))
        return self._known[key]

    def _look_up(self, name: str, scope: Scope, file: File) -> Iterator[Any]:
        yield from self._variables.get((file.path, scope.line, name), ())
        if scope.parent is None:
            yield from [file.namespace[name]] if name in file.namespace else []
        elif name not in scope.aliases or name in scope.outer_names:
            yield from self._of_name(name, scope.parent, file)
        for alias in scope.aliases.get(name, ()):
            yield from self.along(alias, scope, file)[-1]
        if name not in scope.parameters:
            return
        position = scope.parameters.index(name) - bool(scope.class_name)
        if position < 0:
            instances = self._instances.get((file.namespace["__name__"], scope.class_name), [])
            yield from instances if name != "cls" else [file.namespace.get(scope.class_name)]
            return
        called = scope.class_name if scope.name == "__init__" else scope.name
        for other in self._files:
            for call in other.statements.calls.get(called, ()):
                passed = call.arguments.get(name) or call.arguments.get(position)
                yield from self.along(passed, call.place.scope, other)[-1] if passed else ()


def follow(value: Any, step: str) -> list[Any]:
    if step[0] == ".":
        return _attribute(value, step[1:])
    base = introspect.container_type(value)
    if base is None:  # torch's Sequential, ModuleList and ModuleDict
        layers = introspect.dict_of(value).get("_modules")
        return follow(layers, ANY_ITEM) if introspect.container_type(layers) else []
    try:
        if step == ANY_ITEM:
            return list(islice(dict.values(value) if base is dict else base.__iter__(value), 32))
        key = ast.literal_eval(step[1:-1])
        pairs = dict.items(value) if base is dict else enumerate(base.__iter__(value))
        return [x for at, x in islice(pairs, _MAX_VALUES) if type(at) is type(key) and at == key]
    except RuntimeError:  # another thread has changed the container
        return []


def _attribute(value: Any, name: str) -> list[Any]:
    is_class = issubclass(type(value), type)
    attributes = {} if is_class else introspect.dict_of(value)
    for table in (attributes, *map(attributes.get, _MODULE_DICTS)):
        if table is not None and issubclass(type(table), dict) and dict.__contains__(table, name):
            return [dict.__getitem__(table, name)]
    member = introspect.class_attribute(value if is_class else type(value), name)
    if introspect.container_type(member):
        return [member]
    if member is None or is_class:
        return []
    return introspect.slot_of(value, member)
