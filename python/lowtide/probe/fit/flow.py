"""Follows a value through a function's source, and into the functions that get it from there."""

from __future__ import annotations

import ast
import dis
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..frames import is_library_file
from .syntax import (
    allocates,
    assignments_in,
    bind,
    name_of,
    nodes_around,
    parts_of,
    path_of,
    sizes_in,
    spans,
    variables_in,
)

READING = frozenset(("item", "tolist", "cpu", "numpy", "to", "int", "float", "bool", "copy_"))
_MAX_CALLEES = 2  # one within another


class Read(NamedTuple):
    kind: type  # of the values: bool, int or float
    is_tensor: bool  # a whole tensor is copied, which the job mostly goes on with on the host


class Flow:
    """The expressions of one function that depend on a value. `depth` counts the calls that the
    value was followed into."""

    def __init__(
        self, code: CodeType, line: int, variables: dict[str, Any], read: Read, depth: int = 0
    ) -> None:
        self.code = code
        self.line = line
        self.nodes = nodes_around(code.co_filename, line)
        self.sources: list[ast.Call] = []
        self._variables = variables
        self._read = read
        self._depth = depth
        self._values: set[str] = set()  # the variables, as they are written
        self._masks: set[str] = set()

    def start_at_calls(self, readers: frozenset[str]) -> None:
        calls = [node for node in self._here() if isinstance(node, ast.Call)]
        self.sources = [call for call in calls if name_of(call.func) in readers]
        self._start_at(set())

    def sets_size(self) -> bool:
        return any(map(self._sets_size, self.nodes)) or any(
            callee.sets_size() for callee in self._callees()
        )

    def sized_by_tensors(self) -> list[ast.AST]:
        """The current line's subscripts and calls that take a size which may be a tensor."""
        return [node for node in self._here() if any(map(self.has_tensor, sizes_in(node)[1]))]

    def has_tensor(self, node: ast.AST) -> bool:
        tensor = sys.modules["torch"].Tensor
        return any(isinstance(self.resolve(part), tensor) for part in parts_of(node))

    def is_returned(self) -> bool:
        if self.code.co_name.startswith("<"):
            return self.code.co_name != "<module>" and bool(self.sources)
        returns = (node.value for node in self.nodes if isinstance(node, ast.Return))
        return any(self.depends(value) for value in returns if value)

    def is_busy(self, arm: list[ast.AST], *, enters_calls: bool) -> bool:
        if arm and isinstance(arm[-1], ast.Raise):
            return False
        calls = [node for part in arm for node in ast.walk(part) if isinstance(node, ast.Call)]
        if any(allocates(call) or self._is_module(call.func) for call in calls):
            return True
        callees = filter(None, map(self._callee_of, calls if enters_calls else ()))
        return any(callee.is_busy(callee.nodes[:1], enters_calls=False) for callee in callees)

    def is_read_for(self, test: ast.AST) -> bool:
        """Whether a test has the value as it was read, and not a sum or the like."""
        assignments = (
            one
            for node in self.nodes
            if isinstance(node, ast.Assign)
            for one in assignments_in(node)
        )
        targets = (targets for targets, value in assignments if value in self._reads())
        names = {name for some in targets for name in variables_in(some)}
        return any(part in self._reads() or path_of(part) in names for part in parts_of(test))

    def depends(self, node: ast.AST) -> bool:
        return any(part in self.sources or path_of(part) in self._values for part in parts_of(node))

    def is_the_value(self, node: ast.AST) -> bool:
        """Also true of a variable computed from the value, except a flag computed from a number."""
        if not isinstance(node, ast.Name):
            return node in self.sources
        return node.id in self._values and (self._read.kind is bool or node.id not in self._masks)

    def resolve(self, node: ast.AST) -> object:
        """The object behind a variable or its attribute, found without running the job's code."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._variables.get(node.id)
        if not isinstance(node, (ast.Attribute, ast.Subscript)):
            return None
        owner = self.resolve(node.value)
        if isinstance(node, ast.Subscript):  # an item of a ModuleList or a tensor is like its owner
            return owner
        fields = getattr(owner, "__dict__", {})
        places = (fields, *(fields.get(name, {}) for name in ("_modules", "_buffers")))
        return next((place[node.attr] for place in places if node.attr in place), None)

    def _reads(self) -> list[ast.Call]:
        """The calls that read from the device, without calls of functions that return the value."""
        return [call for call in self.sources if name_of(call.func) in READING]

    def _here(self) -> list[ast.AST]:
        return [node for node in self.nodes if spans(node, self.line)]

    def _start_at(self, values: set[str]) -> None:
        self._values = values
        while self._spread():
            pass

    def _sets_size(self, node: ast.AST) -> bool:
        subject, sizes = sizes_in(node)
        if any(map(self.depends, sizes)) and self._may_size_a_tensor(node, subject):
            return True
        if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load):
            return False
        if self._is_module(node.value):
            return self.depends(node.slice)
        return self._is_mask(node.slice) and self._is_on_device(node.value)

    def _may_size_a_tensor(self, node: ast.AST, subject: ast.AST | None) -> bool:
        if not self._depth:
            return not (self._read.is_tensor and self._is_on_host(subject))
        # A function that gets such a value mostly draws or scores it, so this needs more evidence.
        if subject is not None:
            is_size = not self._read.is_tensor and (
                self._read.kind is int or type(node) is ast.Call
            )
            return self._is_on_device(subject) or (is_size and not self._is_on_host(subject))
        if self._read.is_tensor:
            return any(word.arg == "device" for word in getattr(node, "keywords", ()))
        return name_of(getattr(node, "func", node)) != "range"

    def _callees(self) -> Iterator[Flow]:
        """The functions that get the value as an argument, or as a field of their object."""
        # Floats and flags that a library reads, or that fill a tensor, are results, not sizes.
        is_result = self._read.is_tensor or is_library_file(self.code.co_filename)
        if self._depth == _MAX_CALLEES or (is_result and self._read.kind is not int):
            return
        for call in self.nodes:
            if isinstance(call, ast.Call) and self.depends(call) and (one := self._callee_of(call)):
                yield one
        name = self.code.co_varnames[0] if self.code.co_argcount else ""
        owner = self._variables.get(name)
        fields = {value for value in self._values if value.startswith(f"{name}.")}
        for method in _methods_of(owner).values() if fields else ():
            if method.__code__ is not self.code and (one := self._enter(method, owner, {}, fields)):
                yield one

    def _callee_of(self, call: ast.Call) -> Flow | None:
        if (found := self._function_of(call.func)) is None:
            return None
        function, owner = found
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = dict(bind(call, names if owner is None else names[1:]))
        variables = {name: self.resolve(value) for name, value in given.items()}
        values = {name for name, value in given.items() if self.depends(value)}
        return self._enter(function, owner, variables, values)

    def _enter(
        self, function: FunctionType, owner: object, variables: dict[str, Any], values: set[str]
    ) -> Flow | None:
        """Does not go from the job's own code into a library, such as a progress bar."""
        code = function.__code__
        is_foreign = is_library_file(code.co_filename) > is_library_file(self.code.co_filename)
        if is_foreign or code.co_name == "<lambda>":  # whose source is that of the code around it
            return None
        if owner is not None and code.co_argcount:
            variables[code.co_varnames[0]] = owner
        last_line = max(line for _, line in dis.findlinestarts(code) if line)
        variables = {**function.__globals__, **variables}
        flow = Flow(code, last_line, variables, self._read, self._depth + 1)
        flow._start_at(set(values))
        return flow

    def _function_of(self, node: ast.AST) -> tuple[FunctionType, object] | None:
        """What a call runs and, if that is a method, its object."""
        function: object = self.resolve(node)
        owner: object = None
        if self._is_module(node):
            function, owner = _methods_of(function).get("forward"), function
        elif function is None and isinstance(node, ast.Attribute):
            owner = self.resolve(node.value)
            function = _methods_of(owner).get(node.attr)
        return (_unwrapped(function), owner) if isinstance(function, FunctionType) else None

    def _is_module(self, node: ast.AST) -> bool:
        return isinstance(self.resolve(node), sys.modules["torch"].nn.Module)

    def _is_on_device(self, node: ast.AST) -> bool:
        is_cuda = (
            isinstance(found := self.resolve(node), sys.modules["torch"].Tensor) and found.is_cuda
        )
        return is_cuda and not self.depends(node)

    def _is_on_host(self, node: ast.AST | None) -> bool:
        """False if that is unknown, as for a variable that is yet to be assigned."""
        if node is None or self._is_on_device(node):
            return False
        return self.depends(node) or self.resolve(node) is not None

    def _spread(self) -> bool:
        """Adds the variables that are assigned from those found so far. False if there are none."""
        before = len(self._values) + len(self._masks)
        for node in self.nodes:
            for targets, value in assignments_in(node):
                if self.depends(value):
                    names = set(variables_in(targets))
                    self._values |= names
                    self._masks |= names if self._is_mask(value) else set()
        return len(self._values) + len(self._masks) > before

    def _is_mask(self, node: ast.AST) -> bool:
        return any(
            path_of(part) in self._masks
            or (self._read.kind is bool and part in self.sources)
            or (isinstance(part, ast.Compare) and self.depends(part))
            for part in parts_of(node)
        )


def _methods_of(owner: object) -> dict[str, FunctionType]:
    members = (item for kind in reversed(type(owner).__mro__) for item in vars(kind).items())
    return {name: _unwrapped(one) for name, one in members if isinstance(one, FunctionType)}


def _unwrapped(function: FunctionType) -> FunctionType:
    """Without decorators such as `torch.no_grad()`."""
    inner = function.__dict__.get("__wrapped__")
    return _unwrapped(inner) if isinstance(inner, FunctionType) else function
