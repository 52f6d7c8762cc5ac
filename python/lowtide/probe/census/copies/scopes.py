"""The job's functions as syntax trees, with the values of their variables while they run."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from ...frames import is_library_file
from .. import introspect
from ..frame_locals import locals_of

UNKNOWN = object()  # the value of an expression that cannot be read without running it
_MAX_SOURCE_BYTES = 400_000
_MAX_FILES = 8
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_INVALID_ESCAPE = re.compile(rb"""(\\[\n\r\\'"abfnrtv0-7xNuU])|\\""")


class Scope:
    """A function, or a module's top level. `frame` is set if it is running."""

    def __init__(
        self, file: str, tree: ast.AST, node: ast.AST, names: dict[str, Any], frame: Any = None
    ) -> None:
        self.file = file
        self.tree = tree
        self.node = node
        self.globals = names
        self.frame: FrameType | None = frame

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """In order, without those of nested functions."""
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return list(_statements_under(self.node))

    @cached_property
    def locals(self) -> dict[str, Any]:
        is_running_function = self.frame is not None and self.node is not self.tree
        return dict(locals_of(self.frame)) if self.frame and is_running_function else {}

    @cached_property
    def parameters(self) -> list[str]:
        given = getattr(self.node, "args", None)
        return (
            [a.arg for a in (*given.posonlyargs, *given.args, *given.kwonlyargs)] if given else []
        )

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "")

    def running(self) -> ast.stmt | None:
        """Of several statements on the running line, the first that makes a call."""
        number = self.frame.f_lineno if self.frame else 0
        found = [s for s in self.statements if s.lineno <= number <= _last_own_line(s)]
        return next((s for s in found if any(calls_in(s))), found[-1] if found else None)

    def value_of(self, expression: ast.AST) -> Any:
        if isinstance(expression, ast.Name):
            if expression.id in self.locals or expression.id in self.parameters:
                return self.locals.get(expression.id, UNKNOWN)
            return self.globals.get(expression.id, UNKNOWN)
        if isinstance(expression, ast.Attribute):
            return attribute_of(self.value_of(expression.value), expression.attr)
        return UNKNOWN

    def enclosing(self, statement: ast.stmt) -> list[ast.stmt]:
        """The loops, conditions and blocks around the statement, outermost first."""
        blocks = (s for s in self.statements if s is not statement and hasattr(s, "body"))
        return [s for s in blocks if s.lineno <= statement.lineno <= (s.end_lineno or 0)]

    def whole_file(self) -> list[Scope]:
        functions = (node for node in ast.walk(self.tree) if isinstance(node, _FUNCTIONS))
        return [Scope(self.file, self.tree, node, self.globals) for node in (self.tree, *functions)]


class Site(NamedTuple):
    scope: Scope
    statement: ast.stmt
    call: ast.Call | None = None  # that copies, if it is known

    def line(self) -> str:
        return f"{self.scope.file}:{(self.call or self.statement).lineno}"


class Sources:
    """Parses the user's files on demand. A tree is large, so none outlives its census."""

    def __init__(self) -> None:
        self._trees: dict[str, ast.AST | None] = {}

    def of_frame(self, frame: FrameType) -> Scope | None:
        """None for a comprehension, whose statement belongs to the frame that called it."""
        if frame.f_code.co_name in _COMPREHENSIONS:
            return None
        return self._scope(frame.f_code, frame.f_globals, frame)

    def of_function(self, function: Any) -> Scope | None:
        if type(function) in (staticmethod, classmethod):
            function = function.__func__
        for _ in range(4):  # as under `@torch.no_grad()`
            function = introspect.dict_of(function).get("__wrapped__", function)
        if type(function) is not FunctionType or is_library_file(function.__code__.co_filename):
            return None
        return self._scope(function.__code__, function.__globals__, None)

    def _scope(self, code: CodeType, names: dict[str, Any], frame: Any) -> Scope | None:
        file = code.co_filename
        if file not in self._trees and len(self._trees) < _MAX_FILES:
            self._trees[file] = _parse(file)
        if (tree := self._trees.get(file)) is None:
            return None
        if code.co_name == "<module>":
            return Scope(file, tree, tree, names, frame)
        for node in ast.walk(tree):
            if isinstance(node, _FUNCTIONS) and node.name == code.co_name:
                first = min(part.lineno for part in (node, *node.decorator_list))
            elif isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
                first = node.lineno
            else:
                continue
            if first == code.co_firstlineno:  # or else the file has been edited
                return Scope(file, tree, node, names, frame)
        return None


def _parse(file: str) -> ast.AST | None:
    cached = getattr(sys.modules.get("linecache"), "cache", {}).get(file, ())
    try:
        if len(cached) == 4:  # a notebook's cell is only there
            source = "".join(cached[2]).encode()
        else:
            with open(file, "rb") as opened:
                source = opened.read(_MAX_SOURCE_BYTES + 1)
        if len(source) > _MAX_SOURCE_BYTES:
            return None
        # The parser would warn of an invalid escape again, on the job's stderr.
        return ast.parse(_INVALID_ESCAPE.sub(lambda found: found[1] or b"/", source))
    except (OSError, SyntaxError, SystemError, ValueError, RecursionError):
        return None


def _statements_under(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_FUNCTIONS, ast.ClassDef, ast.expr)):
            if isinstance(child, ast.stmt):
                yield child
            yield from _statements_under(child)


def _last_own_line(statement: ast.stmt) -> int:
    ends = (getattr(node, "end_lineno", None) or 0 for node in nodes_in(statement))
    return max([statement.lineno, *ends])


def nodes_in(node: ast.AST) -> Iterator[ast.AST]:
    """An expression's nodes, or a statement's without the statements in its body."""
    if not isinstance(node, ast.stmt):
        yield from ast.walk(node)
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.expr, ast.withitem)):
            yield from ast.walk(child)


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    return (part for part in nodes_in(node) if isinstance(part, ast.Call))


def name_of(node: ast.AST) -> str:
    """ "x" for a variable, ".x" for any object's attribute, and the same for an item of either."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return f".{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def names_read(node: ast.AST) -> set[str]:
    named = (part for part in nodes_in(node) if isinstance(part, (ast.Name, ast.Attribute)))
    return {name_of(part) for part in named if isinstance(part.ctx, ast.Load)}


def callee(call: ast.Call | None) -> str:
    return name_of(call.func).lstrip(".") if call else ""


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def targets_of(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, (ast.Assign, ast.Delete)):
        targets = list(statement.targets)
    elif isinstance(statement, ast.With):
        targets = [item.optional_vars for item in statement.items if item.optional_vars]
    else:
        targets = [target] if (target := getattr(statement, "target", None)) else []
    for target in targets:
        if isinstance(target, (ast.Tuple, ast.List)):
            targets += target.elts
    return [target for target in targets if not isinstance(target, (ast.Tuple, ast.List))]


def attribute_of(owner: Any, name: str) -> Any:
    """Looks where `getattr` would, but runs no property."""
    if owner is UNKNOWN:
        return UNKNOWN
    is_class = issubclass(type(owner), type)
    attributes = {} if is_class else introspect.dict_of(owner)
    places: tuple[Any, Any] = (attributes, attributes.get("_modules"))
    for members in places:
        if issubclass(type(members), dict) and dict.__contains__(members, name):
            return dict.__getitem__(members, name)
    found = introspect.class_attribute(owner if is_class else type(owner), name)
    return UNKNOWN if found is None or type(found) is property else found
