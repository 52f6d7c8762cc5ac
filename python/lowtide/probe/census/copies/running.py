"""What the user's code is doing at a census: which statement runs, and what it is building."""

from __future__ import annotations

import _thread
import ast
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from types import FrameType, FunctionType
from typing import Any

from ...frames import is_library_file, module_name, qualified_name
from ...stack import frames_of, working_stack
from .. import introspect
from ..frame_locals import locals_of
from ..roots import Root, Roots
from ..walk import Node
from .models import LiveModels
from .scopes import Scope, Site, Sources, callee, calls_in, name_of, names_read, targets_of
from .tracing import is_called_elsewhere

_MODEL_LOADERS = ("from_pretrained", "from_single_file", "load_from_checkpoint")
_MODEL_METHODS = ("forward", "generate", "predict", "encode", "decode")


class RunningCode:
    def __init__(self, sources: Sources, roots: Roots, models: LiveModels) -> None:
        self._sources = sources
        self._roots = roots
        self._models = models
        self._frames = frames_of(sys._getframe()) or _stack_of_other_thread()

    @cached_property
    def stack(self) -> list[Scope]:
        """The user's scopes, outermost first."""
        frames = filter(self._roots.is_user_frame, self._frames)
        return [scope for frame in frames if (scope := self._sources.of_frame(frame))]

    def innermost(self) -> Site | None:
        return next(self._sites_outwards(), None)

    def is_running(self, site: Site) -> bool:
        return site.statement is site.scope.running()

    def is_inside(self, frame: FrameType | None, site: Site) -> bool:
        """Whether the statement has called that frame."""
        frames = self._frames
        is_known = frame in frames and site.scope.frame in frames
        return is_known and frames.index(frame) > frames.index(site.scope.frame)  # type: ignore[arg-type]

    def is_to_come(self, scope: Scope, statement: ast.stmt) -> bool:
        """Whether the statement is running, or may run later."""
        if (now := scope.running()) is None:
            return False
        loops = [s for s in scope.enclosing(now) if isinstance(s, (ast.For, ast.While))]
        return statement.lineno >= (loops[0] if loops else now).lineno

    def variable_of(self, site: Site) -> str | None:
        """The path that the statement's result will have."""
        targets, frame = targets_of(site.statement), site.scope.frame
        if frame is None or len(targets) != 1 or not isinstance(site.statement, ast.Assign):
            return None
        function = qualified_name(frame.f_code)
        scope = "" if site.scope.node is site.scope.tree else f".{function}.<locals>"
        return f"{module_name(frame)}{scope}.{ast.unparse(targets[0])}"

    def scopes_with(self, root: Root) -> list[Scope]:
        """The scopes that can assign the variable, beginning with the variable's own."""
        own = [scope for scope in self.stack if scope.frame is root.frame]
        if not own and root.frame is not None and (other := self._sources.of_frame(root.frame)):
            own = [other]  # in another thread
        if not own:
            return []
        return own + [
            scope
            for scope in own[0].whole_file()
            if scope.node is not own[0].node and _shares(scope, own[0], root.name)
        ]

    def scopes_of(self, owner: Any) -> list[Scope]:
        """The scopes that may set an attribute of `owner`: running ones, and then its methods."""
        methods = (
            self._sources.of_function(member)
            for base in introspect.mro_of(type(owner))
            if self._roots.is_user_class(base)
            for member in introspect.members_of(base).values()
        )
        running = {id(scope.node) for scope in self.stack}
        others = [scope for scope in methods if scope and id(scope.node) not in running]
        return self.stack[::-1] + sorted(others, key=lambda scope: scope.name == "__init__")

    def call_of(self, scopes: list[Scope], methods: Collection[str]) -> Site | None:
        sites = (Site(s, t, call) for s in scopes for t in s.statements for call in calls_in(t))
        return next((site for site in sites if callee(site.call) in methods), None)

    def library_object(self, class_name: str) -> Any:
        """The `self` of a running method of that class."""
        for value in map(_first_argument, self._frames):
            if introspect.is_a(value, class_name):
                return value
        return None

    @cached_property
    def model_being_built(self) -> Site | None:
        """The user's statement that is constructing, loading or copying a model."""
        builder = next(filter(self._builds_a_model, self._frames), None)
        if builder is None:
            return None
        outside = self._frames[: self._frames.index(builder)]
        sites = [site for site in self._sites_outwards() if site.scope.frame in outside]
        site = next(
            (s for s in sites if not _is_in_shared_factory(s)), sites[-1] if sites else None
        )
        if site is None:
            return None
        calls = (c for c in calls_in(site.statement) if callee(c) in (*_MODEL_LOADERS, "deepcopy"))
        return site._replace(call=next(calls, None))

    def builds_a_live_model(self) -> bool:
        """Whether what is being built has a live model's class, or a layer with its weights."""
        for frame in filter(self._builds_a_model, self._frames):
            if self._models.is_like_live(_first_argument(frame)):
                return True
        return False

    def twin_being_built(self, site: Site) -> Node | None:
        """The live model that is being copied, that came from the same helper, or that alone has
        the class."""
        models = self._models
        built = _first_argument(next(filter(self._builds_a_model, self._frames)))
        if models.is_live(built):
            return models.node_of(built)
        helpers = {c.func.id for c in calls_in(site.statement) if isinstance(c.func, ast.Name)}
        for scope in self.stack:
            for target, value in (pair for s in scope.statements for pair in _assignments_in(s)):
                is_from_helper = any(callee(call) in helpers for call in calls_in(value))
                if is_from_helper and models.is_live(live := scope.value_of(target)):
                    return models.node_of(live)
        kind = built if issubclass(type(built), type) else type(built)
        is_layer = introspect.module_of(kind).startswith("torch.nn")
        alike = [] if is_layer else models.live_of_class(introspect.name_of(kind))
        return alike[0] if len(alike) == 1 else None

    def _builds_a_model(self, frame: FrameType) -> bool:
        name = frame.f_code.co_name
        if name in ("__init__", "deepcopy"):
            return self._models.is_module(_first_argument(frame))
        return name in _MODEL_LOADERS

    def model_call(self) -> Site | None:
        """The statement that calls the model: the running one, or one in the running loop."""
        calls = [
            f for f in self._frames if f.f_code.co_name in ("_wrapped_call_impl", "_call_impl")
        ]
        outside = self._frames[: self._frames.index(calls[0])] if calls else self._frames
        site = next((s for s in self._sites_outwards() if s.scope.frame in outside), None)
        if site is None or calls or not isinstance(site.statement, ast.For):
            return site
        scope, loop = site.scope, site.statement
        for statement in (s for s in scope.statements if loop in scope.enclosing(s)):
            for call in calls_in(statement):
                is_method = callee(call) in _MODEL_METHODS and isinstance(call.func, ast.Attribute)
                called = scope.value_of(
                    getattr(call.func, "value", call) if is_method else call.func
                )
                if self._models.is_live(called):
                    return Site(scope, statement)
        return site

    def _sites_outwards(self) -> Iterator[Site]:
        for scope in reversed(self.stack):
            if statement := scope.running():
                yield Site(scope, statement)


def _stack_of_other_thread() -> list[FrameType]:
    """For a census that the probe's own thread takes."""
    threads = sys._current_frames()
    del threads[_thread.get_ident()]  # this frame would be in a cycle with the dict
    return working_stack([*map(frames_of, threads.values()), []])


def _assignments_in(statement: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(statement, ast.Assign):
        targets, values = targets_of(statement), getattr(statement.value, "elts", ())
        yield from zip(targets, values or [statement.value] * len(targets))


def _is_in_shared_factory(site: Site) -> bool:
    """A helper that returns a model, and has other callers, builds the live model too."""
    scope = site.scope
    if isinstance(scope.node, ast.Lambda):
        return True
    results = {name_of(target) for target in targets_of(site.statement)}
    returns = [statement for statement in scope.statements if isinstance(statement, ast.Return)]
    is_returned = any(
        statement is site.statement
        or (statement.value and results & {name_of(part) for part in _parts_of(statement.value)})
        or (results and not any(calls_in(statement)) and results & names_read(statement))
        for statement in returns
    )
    return is_returned and is_called_elsewhere(scope, scope.name)


def _parts_of(value: ast.expr) -> list[ast.expr]:
    """For `model.eval()`, that is `model`, and for `Sequential(*layers)`, `layers`."""
    if isinstance(value, ast.Call):
        starred = [given.value for given in value.args if isinstance(given, ast.Starred)]
        return starred + _parts_of(getattr(value.func, "value", value.func))
    return [value]


def _shares(scope: Scope, owner: Scope, name: str) -> bool:
    """Whether `name` in `scope` is the variable of `owner`."""
    if owner.node is not owner.tree and scope.node not in ast.walk(owner.node):
        return False
    if any(name in getattr(s, "names", ()) for s in scope.statements):  # global or nonlocal
        return True
    assigned = (t for s in scope.statements for t in targets_of(s) if isinstance(t, ast.Name))
    return name not in scope.parameters and name not in map(name_of, assigned)


def _first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return dict(locals_of(frame)).get(code.co_varnames[0]) if code.co_argcount else None


def library_methods(owner: Any, attribute: str, calls: Collection[str]) -> set[str]:
    """The public methods, from libraries, that use the attribute and one of `calls`."""
    found = set()
    for base in introspect.mro_of(type(owner)):
        for name, member in introspect.members_of(base).items():
            member = introspect.dict_of(member).get("__wrapped__", member)
            if type(member) is not FunctionType or name.startswith("_"):
                continue
            code = member.__code__
            nested = introspect.nested_codes(code)
            names = {used for part in (code, *nested) for used in part.co_names}
            if attribute in names and names & {*calls} and is_library_file(code.co_filename):
                found.add(name)
    return found - {"load_state_dict", "state_dict"}
