"""What the job's code does with a copy: saves it, changes it, or writes it back to the weights.

A remedy may drop a copy only if nothing but a save reads it, so any other use counts against that.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import introspect
from .scopes import (
    UNKNOWN,
    Scope,
    Site,
    Sources,
    arguments_of,
    callee,
    calls_in,
    name_of,
    names_read,
    targets_of,
)
from .tracing import WEIGHT_READERS, argument_for

# Calls that pass values on as they are, but for their dtype or device.
_KEEP_VALUES = frozenset(
    """OrderedDict append bfloat16 clone contiguous cpu deepcopy detach dict eval float half items
    keys len list named_parameters parameters print state_dict to type update
    values""".split()  # noqa: SIM905
)
_OVERWRITERS = ("copy_", "_foreach_copy_", "load_state_dict", "vector_to_parameters")
_CHANGES_WEIGHTS = re.compile(r"_$|apply|copy_to|fit|load|merge|restore|step|swap|train")
_MAX_KEYS = 16


def is_save(call: ast.Call) -> bool:
    return "save" in callee(call).lower() or callee(call) == "dump"


class Uses:
    """The statements of `scopes` that read the variable, or a variable that was made from it."""

    def __init__(self, sources: Sources, scopes: list[Scope], name: str, made: Site) -> None:
        self.saves: list[Site] = []
        self.restores: list[Site] = []
        self.others: list[Site] = []
        self._sources = sources
        self._made = made
        for scope in scopes:
            self._follow(scope, {name}, depth=0)
        if not name:
            calls = calls_in(made.statement)
            self.saves += [Site(made.scope, made.statement, c) for c in calls if is_save(c)]

    def _follow(self, scope: Scope, names: set[str], depth: int) -> None:
        starts_here = scope.node is self._made.scope.node and not names - _locals_in(scope)
        for statement in scope.statements:
            is_made_here = statement is self._made.statement
            is_earlier = starts_here and statement.lineno < self._made.statement.lineno
            if is_made_here or is_earlier or names.isdisjoint(names_read(statement)):
                continue
            self._classify(scope, statement, names, depth)
            if not (_rebinds_weight(statement) or isinstance(statement, ast.Delete)):
                names = names | _made_from(statement, names)

    def _classify(self, scope: Scope, statement: ast.stmt, names: set[str], depth: int) -> None:
        site = Site(scope, statement)
        if _rebinds_weight(statement) and names & names_read(
            getattr(statement, "value", statement)
        ):
            self.restores.append(site)
        elif isinstance(statement, ast.AugAssign) or _computes(statement, names):
            self.others.append(site)
        for call in calls_in(statement):
            given = [value for value in arguments_of(call) if names & names_read(value)]
            if not (given or names & names_read(call.func)) or callee(call) in _KEEP_VALUES:
                continue
            helper = self._sources.of_function(scope.value_of(call.func)) if depth < 2 else None
            if given and helper is not None:
                passed = {p for p in helper.parameters if argument_for(call, helper, p) in given}
                self._follow(helper, passed, depth + 1)
            elif given and (callee(call) in _OVERWRITERS or "restore" in callee(call)):
                self.restores.append(Site(scope, statement, call))
            else:
                (self.saves if is_save(call) else self.others).append(Site(scope, statement, call))


def _locals_in(scope: Scope) -> set[str]:
    targets = (target for statement in scope.statements for target in targets_of(statement))
    return {target.id for target in targets if isinstance(target, ast.Name)}


def _made_from(statement: ast.stmt, names: set[str]) -> set[str]:
    """The variables made from `names`. In `for w, kept in zip(weights, backup)`, only `kept`."""
    source, target = getattr(statement, "iter", None), getattr(statement, "target", None)
    if isinstance(source, ast.Call) and callee(source) == "zip" and isinstance(target, ast.Tuple):
        pairs = zip(target.elts, source.args)
        return {name_of(part) for part, given in pairs if names & names_read(given)} - {""}
    return {name_of(target) for target in targets_of(statement)} - {""}


def _rebinds_weight(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and name_of(statement.targets[0]) == ".data"


def _computes(statement: ast.stmt, names: set[str]) -> bool:
    value = getattr(statement, "value", None)
    operations = (node for node in ast.walk(value) if isinstance(node, ast.BinOp)) if value else ()
    return any(names & names_read(operation) for operation in operations)


def only_copies(site: Site) -> bool:
    """Whether the statement's copy has the values of its source, unlike `cat` or a quantiser's."""
    return site.call is not None and callee(site.call) in _KEEP_VALUES


def swaps_by_assignment(site: Site) -> bool:
    """Whether the code after a backup gives the weights other memory, and overwrites nothing."""
    later = [s for s in site.scope.statements if s.lineno >= site.statement.lineno]
    overwrites = (
        callee(call).endswith("_") or callee(call) in (*_OVERWRITERS, "copy_to")
        for statement in later
        for call in calls_in(statement)
    )
    return any(map(_rebinds_weight, later)) and not any(overwrites)


def saves_between(made: Site, restored: Site, stack: list[Scope]) -> bool:
    """Whether a backup is there for the sake of a save."""
    same = made.scope.node is restored.scope.node
    for scope in [made.scope] if same else stack[-1:]:
        first, last = (made.statement.lineno, restored.statement.lineno) if same else (0, 10**9)
        between = (s for s in scope.statements if first <= s.lineno <= last)
        if any(is_save(call) for statement in between for call in calls_in(statement)):
            return True
    return False


def weights_may_change(made: Site, saved: Site) -> bool:
    """Between the copy and its save, as when averages are swapped in only while they are copied."""
    if made.statement is saved.statement:
        return False
    is_near = made.scope.node is saved.scope.node
    last = saved.statement.lineno if is_near else sys.maxsize
    between = [s for s in made.scope.statements if made.statement.lineno < s.lineno < last]
    still_open = made.scope.enclosing(saved.statement) if is_near else []
    blocks = [b for b in made.scope.enclosing(made.statement) if b not in still_open]
    left = (callee(call) for b in blocks if isinstance(b, ast.With) for call in calls_in(b))
    called = (callee(call) for statement in between for call in calls_in(statement))
    return (
        any(map(_rebinds_weight, between))
        or any(map(_CHANGES_WEIGHTS.search, called))
        or any(name not in ("inference_mode", "no_grad", "open") for name in left)
    )


def keeps_the_best(site: Site, is_restored: bool = False) -> bool:
    """Whether it is under a test like `if loss < best:`, and is not made just to be saved there."""
    made = {name_of(target) for target in targets_of(site.statement)}
    for block in (s for s in site.scope.enclosing(site.statement) if isinstance(s, ast.If)):
        saves = filter(is_save, calls_in(ast.Module(block.body, [])))
        if not is_restored and any(
            site.call in [*ast.walk(s)] or made & names_read(s) for s in saves
        ):
            return False
        signs = (sign for node in ast.walk(block.test) for sign in getattr(node, "ops", ()))
        ranks = any(isinstance(sign, (ast.Lt, ast.LtE, ast.Gt, ast.GtE)) for sign in signs)
        tested = names_read(block.test)
        assigned = {name_of(t) for s in block.body + block.orelse for t in targets_of(s)}
        if (ranks and assigned & tested) or (made and "best" in " ".join(tested | made).lower()):
            return True
    return False


def source_of(site: Site) -> ast.expr | None:
    """The model that the statement, or a loop around it, copies from."""
    for statement in (site.statement, *site.scope.enclosing(site.statement)[::-1]):
        calls = list(calls_in(statement))
        sources: list[ast.expr | None] = [
            getattr(c.func, "value", None) for c in calls if callee(c) in WEIGHT_READERS
        ]
        sources += [c.args[0] for c in calls if callee(c) == "deepcopy" and c.args]
        for source in filter(None, sources):
            if name_of(source) and not any(calls_in(source)):
                return source
    return None


def path_argument(site: Site, index: int) -> str | None:
    """The call's argument as code, unless it is an open file or a buffer."""
    if site.call is None or len(site.call.args) <= index:
        return None
    argument = site.call.args[index]
    value = site.scope.value_of(argument)
    is_path = type(value) is str or introspect.module_of(type(value)).startswith("pathlib")
    blocks = (s for s in site.scope.enclosing(site.statement) if isinstance(s, ast.With))
    is_opened = any(name_of(argument) in map(name_of, targets_of(block)) for block in blocks)
    return ast.unparse(argument) if is_path or (value is UNKNOWN and not is_opened) else None


def load_targets(loads: list[Site], checkpoint: object) -> dict[str, str]:
    """The object that takes each key of the checkpoint, or under "" the whole of it. Empty if the
    job does anything but `target.load_state_dict(checkpoint[key])`."""
    targets: dict[str, str] = {}
    for site in loads:
        call = site.call
        if call is None or callee(call) != "load_state_dict" or len(arguments_of(call)) != 1:
            return {}
        given = arguments_of(call)[0]
        key = getattr(given.slice, "value", None) if isinstance(given, ast.Subscript) else ""
        whole = given.value if isinstance(given, ast.Subscript) else given
        is_direct = isinstance(whole, (ast.Name, ast.Attribute)) or "load" in name_of(
            getattr(whole, "func", whole)
        )
        if type(key) is not str or key in targets or not is_direct:
            return {}
        targets[key] = ast.unparse(getattr(call.func, "value", call.func))
    if "" in targets or not targets:
        return targets if len(targets) == 1 else {}
    if not issubclass(type(checkpoint), dict):
        return {}
    keys: list[Any] = list(dict.keys(checkpoint))  # type: ignore[arg-type]
    fits = (
        len(keys) <= _MAX_KEYS and all(type(key) is str for key in keys) and {*targets} <= {*keys}
    )
    return {key: targets.get(key, "None") for key in keys} if fits else {}


def reads_of(scope: Scope, names: set[str]) -> Iterator[ast.stmt]:
    """The statements that read one of the variables, or call a function of the file that does."""
    functions = (
        other for other in scope.whole_file() if other.name and other.node is not scope.node
    )
    readers = {
        dot + function.name
        for function in functions
        for dot in ("", ".")
        for statement in function.statements
        if (names & names_read(statement)) - {*function.parameters} - _locals_in(function)
    }
    return (s for s in scope.statements if names_read(s) & (names | readers))
