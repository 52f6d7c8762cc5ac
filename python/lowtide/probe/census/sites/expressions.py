"""Reads single expressions of the job's source."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

ANY_ITEM = "[*]"
_NUMBER_CALLS = ("bool", "float", "int", "item", "len", "numel", "perf_counter", "round", "time")
_DETACHING = ("data", "detach", "numpy", "tolist")


class Chain(NamedTuple):
    """A name, and the attributes and items that lead on from it: `self.scores['loss']`."""

    name: str
    steps: tuple[str, ...] = ()

    def then(self, step: str) -> Chain:
        return Chain(self.name, (*self.steps, step))

    def text(self) -> str:
        return self.name + "".join(self.steps)

    def last_name(self) -> str:
        return next((step for step in self.steps[::-1] if step[0] == "."), self.name)


def chain_of(node: ast.AST) -> Chain | None:
    if isinstance(node, ast.Name):
        return Chain(node.id)
    if isinstance(node, ast.Attribute):
        return _extended(node.value, f".{node.attr}")
    if isinstance(node, ast.Subscript):
        return _extended(node.value, _item_step(node.slice))
    if not isinstance(node, ast.Call):
        return None
    name = called_name(node)
    if name == "getattr" and len(node.args) > 1 and isinstance(node.args[1], ast.Constant):
        return _extended(node.args[0], f".{node.args[1].value!s}")
    if not isinstance(node.func, ast.Attribute):
        return None
    if name in ("get", "setdefault") and node.args:
        return _extended(node.func.value, _item_step(node.args[0]))
    return chain_of(node.func.value) if is_in_place(name) else None


def _extended(node: ast.AST, step: str) -> Chain | None:
    chain = chain_of(node)
    return chain.then(step) if chain else None


def _item_step(key: ast.AST) -> str:
    is_fixed = isinstance(key, ast.Constant) and type(key.value) in (int, str)
    return f"[{key.value!r}]" if is_fixed and isinstance(key, ast.Constant) else ANY_ITEM


def item_of(iterated: ast.expr) -> Chain | None:
    """What the last variable of a `for` over this expression stands for."""
    if isinstance(iterated, ast.Call):
        name = called_name(iterated)
        if name in ("items", "values") and isinstance(iterated.func, ast.Attribute):
            return _extended(iterated.func.value, ANY_ITEM)
        return item_of(iterated.args[0]) if name == "enumerate" and iterated.args else None
    return _extended(iterated, ANY_ITEM)


def called_name(node: ast.AST) -> str:
    """The last name of what a call or a decorator calls."""
    function = node.func if isinstance(node, ast.Call) else node
    if isinstance(function, ast.Attribute):
        return function.attr
    return function.id if isinstance(function, ast.Name) else ""


def is_in_place(method: str) -> bool:
    return method.endswith("_") and not method.startswith("_")


def chains_in(node: ast.AST) -> Iterator[Chain]:
    """All that the expression reads: both `a.b` and `a`."""
    for part in ast.walk(node):
        if chain := chain_of(part):
            yield chain


def is_number(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        operands = (node.left, node.right)
        is_scaled = isinstance(node.op, (ast.Mult, ast.Div)) and isinstance(node.left, ast.Call)
        return all(map(is_number, operands)) or (is_scaled and is_number(node.left))
    if isinstance(node, ast.Call):
        return called_name(node) in _NUMBER_CALLS
    return isinstance(node, (ast.Constant, ast.JoinedStr))


def is_empty(node: ast.AST) -> bool:
    if isinstance(node, (ast.List, ast.Tuple)):
        return not node.elts
    return isinstance(node, ast.Constant) or (isinstance(node, ast.Dict) and not node.keys)


def is_detached(node: ast.AST) -> bool:
    """Whether the value can have no autograd graph."""
    if is_number(node):
        return True
    if isinstance(node, ast.Attribute):
        return node.attr in _DETACHING or is_detached(node.value)
    if isinstance(node, ast.Call):
        return is_detached(node.func) or (len(node.args) == 1 and is_detached(node.args[0]))
    if isinstance(node, (ast.GeneratorExp, ast.ListComp)):
        return is_detached(node.elt)
    if isinstance(node, (ast.Tuple, ast.List)):
        return all(map(is_detached, node.elts))
    return isinstance(node, ast.Subscript) and is_detached(node.value)


def new_part(value: ast.expr, target: Chain) -> ast.expr | None:
    """The `b` of `a = a + b`, `a = 0.9 * a + b` or `a = cat([a, b])`."""
    if isinstance(value, ast.BinOp):
        parts = [value.left, value.right]
    elif isinstance(value, (ast.List, ast.Tuple)):
        parts = value.elts
    elif isinstance(value, ast.Call) and value.args:
        is_joined = isinstance(value.args[0], (ast.List, ast.Tuple))
        return new_part(value.args[0], target) if is_joined else None
    else:
        return None
    others = [part for part in parts if target not in chains_in(part)]
    if len(others) != 1:
        return None
    [other] = others
    return other.elts[0] if isinstance(other, ast.List) and len(other.elts) == 1 else other
