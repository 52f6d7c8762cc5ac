"""Reads a training loop's source: where it saves, and which lines belong to the save."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from ...attributes import attributes_of

_LOOPS = (ast.For, ast.While)
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Yield)
_WRITERS = ("save", "dump", "write", "makedirs", "mkdir", "symlink", "rename", "replace", "touch")
_MAX_HELPER_DEPTH = 2


def spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def calls_step(node: ast.stmt) -> bool:
    """Whether the statement is a call such as `scheduler.step()`."""
    call = getattr(node, "value", None)
    return isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "step"


def incremented_name(node: ast.stmt) -> str | None:
    if not (isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)):
        return None
    adds_one = isinstance(node.op, ast.Add) and getattr(node.value, "value", None) == 1
    return node.target.id if adds_one else None


def loops_around(code: CodeType, line: int) -> list[ast.stmt]:
    """Outermost first, within the function."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # the file has been edited
        return []
    loops: list[ast.stmt] = []
    for node in ast.walk(tree):  # an outer node comes before an inner one
        if isinstance(node, ast.stmt) and spans(node, line):
            if isinstance(node, ast.FunctionDef):
                loops = []
            elif isinstance(node, _LOOPS):
                loops.append(node)
    return loops


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return []
    return [block for name in ("body", "orelse") if (block := getattr(node, name, None))]


def paths_in(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    """For each simple statement, those around it from `node` on, and then itself."""
    blocks = blocks_of(node)
    for statement in (statement for block in blocks for statement in block):
        yield from ([node, *path] for path in paths_in(statement))
    if not blocks and not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        yield [node]


def saves(statement: ast.stmt, names: dict[str, Any]) -> bool:
    for call in (node.func for node in ast.walk(statement) if isinstance(node, ast.Call)):
        if getattr(call, "attr", None) == "save_state":
            return True
        if _calls_save_state(_function_named(call, names), _MAX_HELPER_DEPTH):
            return True
    return False


def _function_named(node: ast.expr, names: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return names.get(node.id)
    if not isinstance(node, ast.Attribute) or (owner := _function_named(node.value, names)) is None:
        return None
    own = vars(owner) if type(owner) is type(ast) else attributes_of(owner)
    found = [
        space[node.attr] for space in (own, *map(vars, type(owner).__mro__)) if node.attr in space
    ]
    return found[0] if found else None


def _calls_save_state(function: Any, depth: int) -> bool:
    """A helper that also trains is no place to save from."""
    function = function.__func__ if type(function) is MethodType else function
    while type(function) is FunctionType and "__wrapped__" in vars(function):
        function = vars(function)["__wrapped__"]
    if type(function) is not FunctionType or not depth or "backward" in function.__code__.co_names:
        return False
    names = function.__code__.co_names
    return "save_state" in names or any(
        _calls_save_state(function.__globals__.get(name), depth - 1) for name in names
    )


def lines_to_run(path: list[ast.stmt], *, is_whole_block: bool) -> list[ast.stmt]:
    """What to run of the block in `path[0]` that leads to the save. Of a loop's whole body, that
    is only the save and the assignments that it needs."""
    block = next(block for block in blocks_of(path[0]) if path[1] in block)
    at = block.index(path[1])
    saving = path[1]
    if len(path) > 2 and isinstance(saving, ast.If) and path[2] in saving.body:
        inner = ast.If(saving.test, lines_to_run(path[1:], is_whole_block=True), [])
        saving = ast.copy_location(inner, saving)
    kept, needed = [saving], names_of(saving, ast.Load)
    for statement in block[at + 1 :]:
        if _jumps(statement):
            break
        if _writes(statement) or (is_whole_block and _only_assigns(statement)):
            kept.append(statement)
            needed |= names_of(statement, ast.Load)
    for statement in reversed(block[:at]):
        is_needed = bool(names_of(statement, ast.Store) & needed) and _only_assigns(statement)
        if not is_whole_block:
            is_needed = (
                is_needed and isinstance(statement, ast.Assign) and _is_about_text(statement)
            )
        elif _writes(statement) or _sets_a_part(statement):
            is_needed = not _jumps(statement) and not mentions(statement, ("rmtree", "remove"))
        if is_needed:
            kept.insert(0, statement)
            needed |= names_of(statement, ast.Load)
    return kept


def names_of(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def mentions(node: ast.AST, endings: tuple[str, ...]) -> bool:
    words = (getattr(part, "attr", None) or getattr(part, "id", "") for part in ast.walk(node))
    return any(word.endswith(endings) for word in words)


def has_modulo(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and any(isinstance(n, ast.Mod) for n in ast.walk(node.test))


def _jumps(node: ast.stmt) -> bool:
    return any(isinstance(part, _JUMPS) for part in ast.walk(node))


def _writes(node: ast.stmt) -> bool:
    calls = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return any(
        getattr(call, "attr", getattr(call, "id", "")).startswith(_WRITERS) for call in calls
    )


def _only_assigns(node: ast.stmt) -> bool:
    return all(isinstance(path[-1], (ast.Assign, ast.AnnAssign)) for path in paths_in(node))


def _sets_a_part(node: ast.stmt) -> bool:
    """True for `progress.step = step`, which may update an object that accelerate saves."""
    targets = node.targets if isinstance(node, ast.Assign) else []
    return any(isinstance(target, (ast.Attribute, ast.Subscript)) for target in targets)


def _is_about_text(node: ast.stmt) -> bool:
    return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))
