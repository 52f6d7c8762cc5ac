"""Lists what the statements of one source file write and call. No syntax tree is kept."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Union

from ...frames import reraise_if_from_job
from . import expressions
from .expressions import Chain, called_name, chain_of, chains_in
from .files import source_of

_ITEM_METHODS = ("add", "append", "appendleft", "extend", "extendleft", "insert", "put")
_KEY_METHODS = ("setdefault", "update")
_JOINING = ("append", "cat", "concat", "concatenate", "hstack", "stack", "union", "vstack")
_COLLECTING = ("dict", "list", "sorted", "tuple")
_NO_GRAD = ("inference_mode", "no_grad")
_RETURNS_TO_BACKWARD = re.compile("forward|__call__|training_step|loss")  # in a function's name
_MAX_TEXT_LENGTH = 80
# Escapes are blanked out before parsing, because the parser prints a warning for an unknown one.
_ESCAPE = re.compile(rb"""\\\\|\\(?=[^'"\r\n])""")

_METHOD_FOR: dict[type, str] = {
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda), "function"),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), "loop"),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), "comprehension"),
    **dict.fromkeys((ast.Global, ast.Nonlocal), "declaration"),
    ast.ClassDef: "class",
    ast.If: "if",
    ast.With: "with",
    ast.Assign: "assignment",
    ast.AnnAssign: "annotated",
    ast.AugAssign: "augmented",
    ast.Return: "return",
    ast.Call: "call",
}

_Function = Union[ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda]
_Comprehension = Union[ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp]


class Scope:
    """A function, or the module."""

    def __init__(self, name: str, line: int, parent: Scope | None, class_name: str = "") -> None:
        self.name = name
        self.line = line  # as in its code's `co_firstlineno`
        self.parent = parent
        self.class_name = class_name  # if its first parameter is an instance or the class
        self.parameters: list[str] = []
        self.aliases: dict[str, list[Chain]] = {}  # of each local variable
        self.outer_names: set[str] = set()  # declared `global` or `nonlocal`


class Place(NamedTuple):
    scope: Scope
    lines: range  # of the statement or the call
    loop: range | None  # the lines of the outermost loop around it
    has_no_grad: bool

    def may_repeat(self) -> bool:
        return self.loop is not None or self.scope.name not in ("<module>", "__init__", "main")


class Write(NamedTuple):
    place: Place
    how: str  # see `Addition` in records/census.h
    target: Chain
    target_text: str | None
    value: Chain | None
    value_text: str | None
    is_small: bool  # a number, or an empty container
    is_detached: bool


class Call(NamedTuple):
    place: Place
    name: str
    function: Chain | None
    receiver_text: str | None  # `metric`, for both `metric(x)` and `metric.update(x)`
    arguments: dict[int | str, Chain | None]


class Index:
    """Raises SyntaxError or ValueError for a file that does not parse."""

    def __init__(self, source: bytes) -> None:
        self.writes: list[Write] = []
        self.calls: dict[str, list[Call]] = {}  # by name
        self.collections: list[Write] = []  # comprehensions and the like, perhaps with no target
        self._inputs: dict[object, set[object]] = defaultdict(set)  # of each variable, by `_key`
        self._source_lines = source.splitlines()
        self._place = Place(Scope("<module>", 1, None), range(1, 2), None, False)
        self._class_name = ""
        self._assigned: Chain | None = None  # by the statement being read
        # For each variable set in this pass of a loop, the older variables that it is made from.
        self._made_from: dict[Chain, set[Chain]] = {}
        self._visit(ast.parse(_ESCAPE.sub(lambda escape: b"_" * len(escape[0]), source)))
        self._before_backward = self._inputs_of_backward()
        self._source_lines, self._made_from = [], {}
        self._inputs.clear()

    def feeds_backward(self, write: Write) -> bool:
        return _key(write.place.scope, write.target) in self._before_backward

    def _inputs_of_backward(self) -> set[object]:
        found: set[object] = set()
        new = self._inputs["backward"]
        while new:
            found |= new
            new = {older for key in new for older in self._inputs[key]} - found
        return found

    # Scopes and blocks

    def _visit_class(self, node: ast.ClassDef) -> None:
        outer, self._class_name = self._class_name, node.name
        self._visit_all(node.body)
        self._class_name = outer

    def _visit_function(self, node: _Function) -> None:
        decorators = [] if isinstance(node, ast.Lambda) else node.decorator_list
        names = [called_name(decorator) for decorator in decorators]
        name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        line = min(part.lineno for part in (node, *decorators))
        class_name = "" if "staticmethod" in names else self._class_name
        scope = Scope(name, line, self._place.scope, class_name)
        arguments = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
        scope.parameters = [argument.arg for argument in arguments]
        scope.aliases = {parameter: [] for parameter in scope.parameters}
        self._bind(Chain(name), None)

        outer = self._place, self._class_name, self._made_from
        self._place = Place(scope, range(line, line + 1), None, _has_no_grad(decorators))
        self._class_name = ""
        self._made_from = {Chain(parameter): set() for parameter in scope.parameters}
        for decorator, called in zip(decorators, names):
            self._add_call(Call(self._at(decorator), f"@{called}", None, name, {}))
        self._visit_all(node.body if isinstance(node.body, list) else [node.body])
        self._place, self._class_name, self._made_from = outer

    def _visit_loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        self._visit(node.test if isinstance(node, ast.While) else node.iter)
        place, before = self._place, self._made_from
        self._place, self._made_from = place._replace(loop=place.loop or _lines_of(node)), {}
        if not isinstance(node, ast.While):
            self._bind_item(node.target, node.iter)
        self._visit_all(node.body)
        inside, self._made_from, self._place = self._made_from, before, place
        before.update({chain: self._origins(olders) for chain, olders in inside.items()})
        self._visit_all(node.orelse)

    def _visit_comprehension(self, node: _Comprehension) -> None:
        if not isinstance(node, ast.GeneratorExp):
            self._add_collection(node, node.value if isinstance(node, ast.DictComp) else node.elt)
        place = self._place
        self._place = place._replace(loop=place.loop or _lines_of(node))
        for generator in node.generators:
            self._bind_item(generator.target, generator.iter)
        self._visit_all(ast.iter_child_nodes(node))
        self._place = place

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        self._place.scope.outer_names.update(node.names)

    def _visit_if(self, node: ast.If) -> None:
        self._visit(node.test)
        before, branches = self._made_from, []
        for body in (node.body, node.orelse):
            self._made_from = dict(before)
            self._visit_all(body)
            branches.append(self._made_from)
        first, second = branches
        self._made_from = {
            chain: first.get(chain, {chain}) | second.get(chain, {chain})
            for chain in (*first, *second)
        }

    def _visit_with(self, node: ast.With) -> None:
        place = self._place
        if _has_no_grad(item.context_expr for item in node.items):
            self._place = place._replace(has_no_grad=True)
        self._visit_all(ast.iter_child_nodes(node))
        self._place = place

    # Statements

    def _visit_assignment(self, node: ast.Assign) -> None:
        self._assign_all(node, node.targets, node.value)

    def _visit_annotated(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign_all(node, [node.target], node.value)

    def _visit_augmented(self, node: ast.AugAssign) -> None:
        self._visit(node.value)
        if not (target := chain_of(node.target)):
            return
        origins = self._origins([*chains_in(node.target), *chains_in(node.value)])
        self._made_from[target] = origins
        value, how = node.value, "sum" if target in origins else "assign"
        if isinstance(value, (ast.List, ast.Tuple, ast.ListComp)):
            how = "item"
            value = value.elt if isinstance(value, ast.ListComp) else (value.elts or [value])[0]
        self._add_write(node, how, node.target, value, value)

    def _visit_return(self, node: ast.Return) -> None:
        self._visit_all(ast.iter_child_nodes(node))
        if node.value and _RETURNS_TO_BACKWARD.search(self._place.scope.name):
            self._inputs["backward"].update(self._keys_in(node.value))

    def _visit_call(self, node: ast.Call) -> None:
        self._visit_all(ast.iter_child_nodes(node))
        name, function = called_name(node), node.func
        receiver = function.value if isinstance(function, ast.Attribute) else function
        values = [*node.args, *(keyword.value for keyword in node.keywords)]
        keys: list[int | str] = [*range(len(node.args)), *(k.arg or "" for k in node.keywords)]
        arguments = dict(zip(keys, map(chain_of, values)))
        call = Call(self._at(node), name, chain_of(function), self._text(receiver), arguments)
        self._add_call(call)

        if name in ("backward", "manual_backward"):
            for read in (node.args or [receiver])[:1]:
                self._inputs["backward"].update(self._keys_in(read))
        elif not values:
            return
        elif receiver is function:
            if name in _COLLECTING:
                self._add_collection(node, None)
        elif name in _ITEM_METHODS or name in _KEY_METHODS:
            how = "key" if name in _KEY_METHODS else "item"
            is_one = not name.startswith(("extend", "update"))
            self._add_write(node, how, receiver, values[-1], values[-1] if is_one else None)
        elif expressions.is_in_place(name):
            while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
                if not expressions.is_in_place(receiver.func.attr):
                    return
                receiver = receiver.func.value
            self._add_write(node, "in_place", receiver, values[0], values[0])

    def _assign_all(self, node: ast.stmt, targets: list[ast.expr], value: ast.expr) -> None:
        self._assigned = chain_of(targets[0])
        self._visit(value)
        self._assigned = None
        pairs = [pair for target in targets for pair in _unpack(target, value)]
        origins = [self._origins(chains_in(part)) for _, part in pairs]
        for (written, part), olders in zip(pairs, origins):
            if not (target := chain_of(written)):
                continue
            self._bind(target, chain_of(part))
            self._made_from[target] = olders
            how = _how_it_grows(part) if target in olders else "assign"
            added = part if how == "assign" else expressions.new_part(part, target)
            self._add_write(node, how, written, added or part, added)

    def _add_write(
        self,
        node: ast.stmt | ast.expr,
        how: str,
        written: ast.expr,
        value: ast.expr,
        added: ast.expr | None,
    ) -> None:
        if not (target := chain_of(written)):
            return
        place = self._at(node)
        is_small = expressions.is_number(value) or expressions.is_empty(value)
        is_detached = place.has_no_grad or expressions.is_detached(value)
        if not is_detached:
            self._inputs[_key(place.scope, target)].update(self._keys_in(value))
        shown, new = self._text(written), self._text(added)
        self.writes.append(
            Write(place, how, target, shown, chain_of(value), new, is_small, is_detached)
        )

    def _add_call(self, call: Call) -> None:
        self.calls.setdefault(call.name, []).append(call)

    def _add_collection(self, node: ast.expr, item: ast.expr | None) -> None:
        target = self._assigned or Chain("")
        shown, new = target.text() or None, self._text(item)
        self.collections.append(
            Write(self._at(node), "item", target, shown, None, new, False, False)
        )

    # Helpers

    def _visit(self, node: ast.AST) -> None:
        if method := _METHOD_FOR.get(type(node)):
            getattr(self, f"_visit_{method}")(node)
        elif not isinstance(node, (ast.Name, ast.Constant)):
            self._visit_all(ast.iter_child_nodes(node))

    def _visit_all(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self._visit(node)

    def _bind(self, target: Chain, value: Chain | None) -> None:
        if not target.steps:
            self._place.scope.aliases.setdefault(target.name, []).extend([value] if value else [])

    def _bind_item(self, target: ast.expr, iterated: ast.expr) -> None:
        variables = [chain for chain in chains_in(target) if not chain.steps]
        for variable in variables:
            self._bind(
                variable, expressions.item_of(iterated) if variable is variables[-1] else None
            )
            self._made_from[variable] = set()
            self._inputs[_key(self._place.scope, variable)].update(self._keys_in(iterated))

    def _origins(self, reads: Iterable[Chain]) -> set[Chain]:
        return {older for read in reads for older in self._made_from.get(read, (read,))}

    def _keys_in(self, node: ast.AST) -> list[object]:
        return [_key(self._place.scope, chain) for chain in chains_in(node)]

    def _at(self, node: ast.stmt | ast.expr) -> Place:
        return self._place._replace(lines=_lines_of(node))

    def _text(self, node: ast.expr | None) -> str | None:
        if node is None or node.end_lineno != node.lineno:
            return None
        text = self._source_lines[node.lineno - 1][node.col_offset : node.end_col_offset]
        return text.decode(errors="replace") if len(text) <= _MAX_TEXT_LENGTH else None


_indexes: dict[str, Index | None] = {}


def is_indexed(file: str) -> bool:
    return file in _indexes


def index_of(file: str) -> Index | None:
    if file not in _indexes:
        _indexes[file] = None
        try:
            _indexes[file] = Index(source) if (source := source_of(file)) else None
        except (SyntaxError, ValueError, RecursionError) as error:
            reraise_if_from_job(error)
    return _indexes[file]


def _key(scope: Scope, chain: Chain) -> object:
    """An attribute is known by its name throughout the file, and a variable within its function."""
    name = chain.last_name()
    return name if name[0] == "." else (scope.line, name)


def _lines_of(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _has_no_grad(contexts: Iterable[ast.expr]) -> bool:
    return any(called_name(context) in _NO_GRAD for context in contexts)


def _unpack(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, (ast.Tuple, ast.List)):
        return [(target, value)]
    values = [value] * len(target.elts)
    if isinstance(value, (ast.Tuple, ast.List)) and len(value.elts) == len(values):
        values = value.elts
    return [pair for part, of_part in zip(target.elts, values) for pair in _unpack(part, of_part)]


def _how_it_grows(value: ast.expr) -> str:
    """For a variable that is assigned something made from its own earlier value."""
    if isinstance(value, ast.IfExp):
        ways = (_how_it_grows(value.body), _how_it_grows(value.orelse))
        return next((how for how in ways if how != "carry"), "carry")
    if isinstance(value, ast.BinOp):
        return "item" if isinstance(value.right, (ast.List, ast.Tuple)) else "sum"
    if isinstance(value, (ast.List, ast.Dict)):
        return "item"
    return "join" if isinstance(value, ast.Call) and called_name(value) in _JOINING else "carry"
