"""Reads the job's own statements together with the values that their names have now."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ...frames import is_function
from .. import introspect
from ..frame_locals import locals_of
from ..lines import Lines, Statement
from ..roots import Roots

_MAX_CALL_DEPTH = 4
_MAX_CODES = 3000
_MISSING = object()


class Scope(NamedTuple):
    globals: dict[str, Any]
    locals: dict[str, Any]


class Use(NamedTuple):
    """A name in a statement, and each value along the attributes that follow it."""

    name: str
    values: list[Any]


class Function(NamedTuple):
    code: CodeType
    scope: Scope


class UserCode:
    def __init__(self, roots: Roots) -> None:
        self.lines = Lines()
        self.frames = roots.user_frames()
        self._roots = roots
        self._may_run: set[Statement] | None = None

    def statements(self, code: CodeType) -> list[Statement]:
        """Those of a function and of its comprehensions and lambdas, by line."""
        found = list(self.lines.statements_in(code))
        for nested in introspect.nested_codes(code):
            if nested.co_name.startswith("<"):
                found += self.statements(nested)
        return sorted(found, key=lambda statement: statement.number)

    def naming(self, *names: str) -> Iterator[tuple[CodeType, Statement]]:
        """The statements that read any of the names, those of the running functions first."""
        bare = {name.lstrip(".") for name in names}
        for code in self._all_codes():
            if not bare.isdisjoint((*code.co_names, *code.co_varnames, *code.co_freevars)):
                for statement in self.lines.statements_in(code):
                    if any(name in statement.reads for name in names):
                        yield code, statement

    def may_run(self) -> set[Statement]:
        """The statements of the running functions, and of those that they are seen to call."""
        if self._may_run is None:
            self._may_run = {
                statement
                for frame in self.frames
                for statement, _ in self.reachable(self.statements(frame.f_code), scope_of(frame))
            }
        return self._may_run

    def reachable(
        self, statements: Iterable[Statement], scope: Scope, depth: int = _MAX_CALL_DEPTH
    ) -> Iterator[tuple[Statement, Scope]]:
        """The statements, and then those of the job's functions that they may call."""
        level, seen = [(statement, scope) for statement in statements], set()
        for _ in range(depth):
            yield from level
            called = [
                function
                for statement, outer in level
                for use in uses_in(statement, outer)
                if (function := self.function_of(*use.values[-2:][::-1])) is not None
            ]
            level = []
            for function in called:
                if function.code not in seen:
                    seen.add(function.code)
                    level += [(s, function.scope) for s in self.statements(function.code)]

    def function_of(self, value: Any, owner: Any = None) -> Function | None:
        """What a call of `value` runs, if that is the job's code. It is `owner`'s attribute."""
        while type(value) is partial:
            value, owner = value.func, None
        if type(value) is MethodType:
            value, owner = value.__func__, value.__self__
        elif type(value) is staticmethod:
            value, owner = value.__func__, None
        elif type(value) is not FunctionType:
            methods = (introspect.class_attribute(type(value), n) for n in ("forward", "__call__"))
            value, owner = next((m for m in methods if m is not None), None), value
        while type(value) is FunctionType and "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        if type(value) is not FunctionType or not self._roots.is_user_namespace(value.__globals__):
            return None
        code, names = value.__code__, {}
        for name, cell in zip(code.co_freevars, value.__closure__ or ()):
            try:
                names[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        if owner is not None and code.co_argcount and not issubclass(type(owner), ModuleType):
            names[code.co_varnames[0]] = owner
        return Function(code, Scope(value.__globals__, names))

    def method_of(self, owner: Any, *names: str) -> Function | None:
        methods = (introspect.class_attribute(type(owner), name) for name in names)
        return next(filter(None, (self.function_of(m, owner) for m in methods if m)), None)

    def _all_codes(self) -> list[CodeType]:
        codes = dict.fromkeys(frame.f_code for frame in reversed(self.frames))
        values = [root.value for root in self._roots.user_globals()]
        for kind in [v for v in values if issubclass(type(v), type)]:
            if self._roots.is_user_class(kind):
                values += list(introspect.members_of(kind).values())
        for value in values:
            has_code = type(value) is FunctionType or type(value) is staticmethod
            if has_code and (found := self.function_of(value)):
                codes[found.code] = None
        queue = list(codes)[:_MAX_CODES]
        for code in queue:
            nested = (inner for inner in introspect.nested_codes(code) if inner not in codes)
            queue += nested if len(queue) < _MAX_CODES else ()
        return queue


def scope_of(frame: FrameType) -> Scope:
    return Scope(frame.f_globals, dict(locals_of(frame)) if is_function(frame) else {})


def uses_in(statement: Statement, scope: Scope) -> list[Use]:
    uses: list[Use] = []
    values: list[Any] = []
    for name in statement.reads:
        if not name.startswith("."):
            value = scope.locals.get(name, scope.globals.get(name, _MISSING))
            values = [] if value is _MISSING else [value]
            uses += [Use(name, values)] if values else []
        elif values and (value := _attribute(values[-1], name[1:])) is not _MISSING:
            values.append(value)
        else:
            values = []
    return uses


def _attribute(owner: Any, name: str) -> Any:
    attributes = introspect.dict_of(owner)
    layers: Any = attributes.get("_modules")
    for namespace in (attributes, layers if issubclass(type(layers), dict) else {}):
        if (value := dict.get(namespace, name, _MISSING)) is not _MISSING:
            return value
    member = introspect.class_attribute(
        owner if issubclass(type(owner), type) else type(owner), name
    )
    return _MISSING if member is None else member
