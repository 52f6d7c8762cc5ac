"""Follows a variable back through assignments, arguments and helpers, to the call that copied."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator

from .models import LiveModels
from .scopes import (
    UNKNOWN,
    Scope,
    Site,
    Sources,
    arguments_of,
    callee,
    calls_in,
    name_of,
    nodes_in,
    targets_of,
)

LOADERS = ("load", "load_file", "get_tensor", "load_checkpoint", "load_state_dict_from_url")
WEIGHT_READERS = ("state_dict", "parameters", "named_parameters")
_ADDERS = ("add", "append", "extend", "insert", "setdefault", "update")
_DTYPE = re.compile(r"dtype|float|half|precision|copy=")
_MAX_STEPS = 200

# The calls that can build each kind of holder: those that surely do, and those that may.
_BUILDERS = {
    "tensors": (
        "astype bfloat16 cat clone concat deepcopy double empty_like half stack tensor zeros_like",
        "contiguous copy cpu float numpy pin_memory to type",
    ),
    "model": (
        "AveragedModel deepcopy from_pretrained from_single_file load_from_checkpoint",
        "load",
    ),
    "checkpoint": (" ".join(LOADERS), ""),
    "bytes": ("dumps getvalue save tobytes", ""),
    "trainer": ("", ""),
    "idle": ("", ""),
}


class Tracer:
    """`stack` has the user's running scopes, outermost first. `kind` is a key of `_BUILDERS`."""

    def __init__(self, sources: Sources, stack: list[Scope], kind: str, models: LiveModels) -> None:
        self._sources = sources
        self._stack = stack
        self._kind = kind
        self._sure, self._possible = (names.split() for names in _BUILDERS[kind])
        self._models = models
        self._visited: set[tuple[int, str]] = set()

    def of_variable(
        self, scopes: Iterable[Scope], name: str, prefer: Callable[[Site], bool] = lambda _: False
    ) -> Site | None:
        """If no call is seen to copy, the statement that last gave the variable a new value."""
        writes = [(scope, *write) for scope in scopes for write in _writes(scope, name)]
        sites = [site for write in writes for site in self._trace(*write)]
        sites.sort(key=lambda site: not prefer(site))
        fresh = (
            Site(scope, statement)
            for scope, statement, value in writes
            if name not in map(name_of, ast.walk(value)) and _makes_something(value)
        )
        return self._best(sites) or next(fresh, None)

    def of_statement(self, scope: Scope, statement: ast.stmt) -> Site | None:
        values = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr)]
        return self._best(site for value in values for site in self._trace(scope, statement, value))

    def of_parameter(self, scope: Scope, name: str) -> Site | None:
        return self._best(self._trace_argument(scope, name))

    def _best(self, sites: Iterable[Site]) -> Site | None:
        possible = None
        for site in sites:
            if site.call and self._is_sure(site.call):
                return site
            possible = possible or site
        return possible

    def _is_sure(self, call: ast.Call) -> bool:
        name = callee(call)
        if self._kind == "tensors" and name in ("to", "type"):
            return any(_DTYPE.search(ast.unparse(part)) for part in (*call.args, *call.keywords))
        return name.endswith("Trainer") if self._kind == "trainer" else name in self._sure

    def _trace(self, scope: Scope, statement: ast.stmt, value: ast.AST) -> Iterator[Site]:
        if len(self._visited) > _MAX_STEPS:
            return
        nodes = list(self._nodes_of_interest(scope, value))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        for call in reversed(calls):  # in `deepcopy(model).half()`, the inner call copies
            if self._is_sure(call) or callee(call) in self._possible:
                yield Site(scope, statement, call)
        for call in calls:
            yield from self._trace_result(scope, call)
        for node in nodes:
            if isinstance(node, (ast.Name, ast.Attribute)) and self._is_new(scope, name_of(node)):
                for earlier, written in _writes(scope, name_of(node), statement):
                    yield from self._trace(scope, earlier, written)
                yield from self._trace_argument(scope, name_of(node))

    def _nodes_of_interest(self, scope: Scope, value: ast.AST) -> Iterator[ast.AST]:
        """Leaves out what cannot be the copy, like the `loss.clone()` in a checkpoint's dict."""
        queue = [value]
        for node in queue:
            if self._models.is_live(scope.value_of(node)):
                continue
            yield node
            if isinstance(node, ast.Dict):
                queue += [item for item in node.values if not self._copies_little(scope, item)]
            elif not (isinstance(node, ast.Call) and self._reads_unknown_model(scope, node)):
                queue += ast.iter_child_nodes(node)

    def _copies_little(self, scope: Scope, item: ast.expr) -> bool:
        subject: ast.AST = item
        while isinstance(subject, ast.Call) and callee(subject) not in WEIGHT_READERS:
            is_deep_copy = callee(subject) == "deepcopy" and subject.args
            subject = (
                subject.args[0] if is_deep_copy else getattr(subject.func, "value", ast.Pass())
            )
        value = scope.value_of(subject)
        return value is not UNKNOWN and self._models.is_small(value)

    def _reads_unknown_model(self, scope: Scope, call: ast.Call) -> bool:
        """A model that a helper was given is most likely the live one."""
        if callee(call) not in WEIGHT_READERS or not isinstance(call.func, ast.Attribute):
            return False
        return scope.frame is None and name_of(call.func.value) in scope.parameters

    def _trace_result(self, scope: Scope, call: ast.Call) -> Iterator[Site]:
        helper = self._sources.of_function(scope.value_of(call.func))
        if helper is None or not self._is_new(helper, "return"):
            return
        if self._kind == "model" and is_called_elsewhere(scope, callee(call)):
            return  # it builds the live model too, so the line to change is this call's
        for statement in reversed(helper.statements):
            if isinstance(statement, ast.Return) and statement.value:
                yield from self._trace(helper, statement, statement.value)

    def _trace_argument(self, scope: Scope, name: str) -> Iterator[Site]:
        if name not in scope.parameters or scope not in self._stack[1:]:
            return
        caller = self._stack[self._stack.index(scope) - 1]
        if (statement := caller.running()) is None:
            return
        for call in calls_in(statement):
            if callee(call) == scope.name and (given := argument_for(call, scope, name)):
                yield from self._trace(caller, statement, given)

    def _is_new(self, scope: Scope, name: str) -> bool:
        key = id(scope.node), name
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new


def argument_for(call: ast.Call, function: Scope, name: str) -> ast.expr | None:
    parameters = [given for given in function.parameters if given not in ("self", "cls")]
    given = {**dict(zip(parameters, call.args)), **{k.arg: k.value for k in call.keywords if k.arg}}
    return given.get(name)


def is_called_elsewhere(scope: Scope, function: str) -> bool:
    return sum(callee(call) == function for call in calls_in(scope.tree)) > 1


def _writes(
    scope: Scope, name: str, before: ast.stmt | None = None
) -> list[tuple[ast.stmt, ast.expr]]:
    """The statements that assign the variable or add to it, with the values. The latest is first,
    and those that may have run in an earlier pass of a loop are last."""
    writes: list[tuple[ast.stmt, ast.expr]] = []
    for statement in scope.statements:
        if not isinstance(statement, ast.Delete) and name in map(name_of, targets_of(statement)):
            value = getattr(statement, "value", None) or getattr(statement, "iter", None)
            items = [item.context_expr for item in getattr(statement, "items", ())]
            writes += [(statement, written) for written in ([value] if value else items)]
        for call in calls_in(statement):
            adds = isinstance(call.func, ast.Attribute) and call.func.attr in _ADDERS
            if adds and name_of(getattr(call.func, "value", call)) == name:
                writes += [(statement, added) for added in arguments_of(call)]
    now = before or scope.running()
    if now is None:
        return writes[::-1]
    done = [write for write in writes if write[0].lineno <= now.lineno]
    loops = [s for s in scope.enclosing(now) if isinstance(s, (ast.For, ast.While))]
    end = (loops[0].end_lineno or 0) if loops else 0
    return done[::-1] + [write for write in writes if now.lineno < write[0].lineno <= end]


def _makes_something(value: ast.expr) -> bool:
    """False for `None`, `[]` and `{}`."""
    return any(isinstance(node, (ast.Name, ast.Call)) for node in nodes_in(value))
