"""Reads a function's source for `uses`: its assignments, its tests, and where it gives a size."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache

_FACTORIES = frozenset(
    """arange empty eye full linspace new_empty new_full new_ones new_zeros ones rand randint randn
    randperm range zeros""".split()  # noqa: SIM905
)
_RESIZING = frozenset(
    """adaptive_avg_pool2d expand interpolate narrow one_hot pack_padded_sequence pad repeat
    repeat_interleave reshape split split_with_sizes tensor_split tile topk
    view""".split()  # noqa: SIM905
)
_ALLOCATING = (_FACTORIES | _RESIZING | {"backward", "cuda", "forward", "linear", "matmul"}) - {
    "range",
    "split",
    "view",
}
_OF_LAYOUT = frozenset(
    ("device", "dim", "dtype", "len", "nbytes", "ndim", "numel", "shape", "size")
)
_HOST_MODULES = ("np", "numpy")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@lru_cache(maxsize=32)
def _tree_of(file: str) -> ast.AST:
    source = "".join(linecache.getlines(file))
    if file == "<string>" and "-c" in getattr(sys, "orig_argv", ()):
        source = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse("")


def nodes_around(file: str, line: int) -> list[ast.AST]:
    """The nodes of the innermost function that has this line, without nested functions."""
    nodes = [_tree_of(file)]
    while True:
        for node in nodes:
            if node is nodes[0] or not isinstance(node, _SCOPES):
                nodes += ast.iter_child_nodes(node)
        inner = (node for node in nodes[1:] if isinstance(node, _SCOPES) and spans(node, line))
        if (scope := next(inner, None)) is None:
            return nodes
        nodes = [scope]


def spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)


def parts_of(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but leaves out what asks only for a tensor's layout."""
    asked = node.func if isinstance(node, ast.Call) else node
    is_variable = asked is node and isinstance(node, ast.Name)
    if is_variable or name_of(asked) not in _OF_LAYOUT:
        yield node
        for child in ast.iter_child_nodes(node):
            yield from parts_of(child)


def name_of(node: ast.AST) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def path_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return f"{path_of(node.value)}.{node.attr}"
    return getattr(node, "id", None)


def _is_on_host(call: ast.Call) -> bool:
    return (path_of(call.func) or "").partition(".")[0] in _HOST_MODULES


def sizes_in(node: ast.AST) -> tuple[ast.expr | None, list[ast.expr]]:
    """The tensor that a subscript or a call starts from, if any, and the sizes that it takes."""
    if isinstance(node, ast.Subscript):
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        slices = (index for index in indices if isinstance(index, ast.Slice))
        return node.value, [
            end for one in slices for end in (one.lower, one.upper, one.step) if end
        ]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):  # as in `[tensor] * count`
        items = node.left.elts if isinstance(node.left, ast.List) else []
        is_variable = bool(items) and not isinstance(items[0], ast.Constant)
        return (items[0], [node.right]) if is_variable else (None, [])
    if not isinstance(node, ast.Call) or _is_on_host(node):
        return None, []
    name, arguments = name_of(node.func), [*node.args, *(word.value for word in node.keywords)]
    if name in _FACTORIES:
        return None, arguments[:1] if name in ("full", "new_full") else arguments
    if name not in _RESIZING:
        return None, []
    if isinstance(node.func, ast.Attribute) and not _is_in_torch(node.func):
        return node.func.value, arguments
    return next(iter(arguments), None), arguments[1:]


def is_crop(node: ast.AST) -> bool:
    """Whether it is like `x[:, :end]`, where `end` is a variable."""
    if not isinstance(node, ast.Subscript) or not isinstance(node.ctx, ast.Load):
        return False
    indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return all(
        isinstance(index, ast.Slice)
        and not (index.lower or index.step)
        and isinstance(index.upper, (ast.Name, type(None)))
        for index in indices
    )


def allocates(call: ast.Call) -> bool:
    return name_of(call.func) in _ALLOCATING and not _is_on_host(call)


def _is_in_torch(function: ast.Attribute) -> bool:
    return (path_of(function) or "").partition(".")[0] in ("F", "functional", "nn", "torch")


def assignments_in(node: ast.AST) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    if isinstance(node, ast.Assign):
        target, value = node.targets[0], node.value
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            yield from (([one], part) for one, part in zip(target.elts, value.elts))
        else:
            yield node.targets, value
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        yield [node.target], node.value
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr in ("append", "extend") and node.args:
            yield [node.func.value], node.args[0]
    elif isinstance(node, (ast.For, ast.comprehension)):
        target, items = node.target, node.iter
        is_numbered = isinstance(items, ast.Call) and name_of(items.func) == "enumerate"
        yield target.elts[1:] if is_numbered and isinstance(target, ast.Tuple) else [target], items


def variables_in(targets: Iterable[ast.expr]) -> Iterator[str]:
    for target in targets:
        if isinstance(target, (ast.Tuple, ast.List)):
            yield from variables_in(target.elts)
        elif path := path_of(target):
            yield path


def operands_of(test: ast.expr, sense: bool = True) -> Iterator[tuple[ast.expr, bool]]:
    """The operands of `and`, `or` and `not`, each with the value that makes the whole true."""
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from operands_of(value, sense)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from operands_of(test.operand, not sense)
    else:
        yield test, sense


def as_list(arm: ast.expr | list[ast.stmt]) -> list[ast.AST]:
    return list(arm) if isinstance(arm, list) else [arm]


def leaves(arm: list[ast.AST]) -> bool:
    last = arm[-1]
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return name_of(last.value.func) in ("exit", "quit")
    return isinstance(last, (ast.Raise, ast.Return, ast.Continue, ast.Break))


def loop_around(inner: ast.AST, nodes: list[ast.AST]) -> ast.For | ast.While | None:
    """`nodes` has each node after those that contain it."""
    loops = (node for node in reversed(nodes) if isinstance(node, (ast.For, ast.While)))
    return next((loop for loop in loops if spans(loop, getattr(inner, "lineno", 0))), None)


def bind(call: ast.Call, parameters: tuple[str, ...]) -> Iterator[tuple[str, ast.expr]]:
    yield from zip(parameters, call.args)
    yield from ((word.arg, word.value) for word in call.keywords if word.arg)
