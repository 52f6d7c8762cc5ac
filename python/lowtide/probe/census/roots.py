"""Where the walk starts: the globals of modules, and the locals of running frames."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..cells import running_shell
from ..frames import (
    PROBE_PACKAGE,
    is_function,
    is_library_file,
    line_of,
    qualified_name,
)
from ..stack import frames_of
from . import introspect, notebook
from .frame_locals import locals_of

# Packages whose frames are skipped: their locals are only temporary names for the job's objects.
_INFRASTRUCTURE = (
    "torch",
    "safetensors",
    "lowtide",
    "contextlib",
    PROBE_PACKAGE,
    *notebook.MACHINERY,
)
# Packages whose globals are skipped: their tables of operators would take most of a deep census.
_SKIPPED_PACKAGES = (*_INFRASTRUCTURE, "cuda", "mpmath", "sympy", "torchgen", "triton", "typing")
_NOT_SKIPPED = ("torch.autograd", "torch.multiprocessing", "torch.nn.modules", "torch.profiler")
_DATALESS_TYPE_IDS = frozenset(
    map(id, (FunctionType, BuiltinFunctionType, ModuleType, str, int, float, bool, type(None)))
)


class Root(NamedTuple):
    scope: str
    name: str
    value: Any
    frame: FrameType | None = None  # the frame that assigned the variable, if it is still running

    def path(self) -> str:
        return f"{self.scope}.{self.name}" if self.scope else self.name

    def is_parameter(self) -> bool:
        code = self.frame.f_code if self.frame else None
        return code is not None and self.name in code.co_varnames[: code.co_argcount]


class Roots:
    """Separates user code from libraries, so that a holder can get the name that the user knows."""

    def __init__(self, frames: list[FrameType], extra_user_modules: Collection[str] = ()) -> None:
        self._frames = [frame for frame in frames if not is_infrastructure(frame.f_globals)]
        modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
        found = [*map(vars(ModuleType)["__dict__"].__get__, modules)]
        found += [frame.f_globals for frame in self._frames]
        self.namespaces: dict[int, dict[str, Any]] = {id(ns): ns for ns in found}
        user = [ns for ns in self.namespaces.values() if _is_user_code(ns, extra_user_modules)]
        user.sort(key=lambda ns: _module_name(ns) != "__main__")
        self._user_namespaces = {id(ns): ns for ns in user}
        self._user_modules = {str(ns.get("__name__")) for ns in user}
        self._shell = running_shell()
        # The ids of the objects at which a walk stops. Each leads to every variable of a module.
        self.boundaries = [*self.namespaces, *([id(self._shell)] if self._shell else [])]

    def is_user_class(self, kind: type) -> bool:
        return introspect.module_of(kind) in self._user_modules

    def is_user_frame(self, frame: FrameType) -> bool:
        return id(frame.f_globals) in self._user_namespaces

    def is_users(self, root: Root) -> bool:
        """Whether the user knows the variable by its name."""
        if root.frame is not None:
            return self.is_user_frame(root.frame) and root.name != "self"
        return not root.scope or bool(self.user_namespaces_named(root.scope))

    def user_frames(self) -> list[FrameType]:
        return [frame for frame in self._frames if self.is_user_frame(frame)]

    def user_namespaces(self) -> list[dict[str, Any]]:
        return list(self._user_namespaces.values())

    def is_user_namespace(self, namespace: dict[str, Any]) -> bool:
        return id(namespace) in self._user_namespaces

    def user_namespaces_named(self, module: str) -> list[dict[str, Any]]:
        return [ns for ns in self._user_namespaces.values() if _module_name(ns) == module]

    def user_globals(self) -> Iterator[Root]:
        module_frames = {id(f.f_globals): f for f in self._frames if not is_function(f)}
        for key, namespace in self._user_namespaces.items():
            scope = _module_name(namespace)
            is_notebook = namespace is self.notebook_namespace()
            for name, value in _variables(namespace):
                if not (is_notebook and notebook.is_shells_own(self._shell, name, value)):
                    yield Root(scope, name, value, module_frames.get(key))

    def notebook_namespace(self) -> dict[str, Any] | None:
        return self._shell.user_ns if self._shell else None

    def notebook_stores(self) -> list[notebook.Store]:
        """Walk these after the job's variables, so that they get only what nothing else holds."""
        return notebook.stores_of(self._shell) if self._shell else []

    def frame_locals(self, *, user: bool) -> Iterator[Root]:
        for frame in self._frames:
            if self.is_user_frame(frame) == user:
                yield from local_roots(frame)

    def library_state(self) -> Iterator[Root]:
        """The globals and class attributes of libraries, except code and scalars."""
        for key, namespace in self.namespaces.items():
            scope = _module_name(namespace)
            if key in self._user_namespaces or _is_skipped(scope):
                continue
            for name, value in _variables(namespace):
                if id(type(value)) in _DATALESS_TYPE_IDS:
                    continue
                if not issubclass(type(value), type):
                    yield Root(scope, name, value)
                elif introspect.module_of(value) == scope:
                    for member, held in list(introspect.members_of(value).items()):
                        if issubclass(type(held), (list, dict, set)) and _is_variable(member):
                            yield Root(f"{scope}.{name}", member, held)

    def open_figures(self) -> Iterator[Root]:
        """Of all that libraries keep, these pile up too often to be left to a deep census."""
        module = "matplotlib._pylab_helpers"
        registry: Any = introspect.dict_of(sys.modules.get(module)).get("Gcf")
        if issubclass(type(registry), type):
            yield Root(f"{module}.Gcf", "figs", introspect.class_attribute(registry, "figs"))

    def call_site(self) -> str | None:
        frames = [f for f in frames_of(sys._getframe()) if not is_infrastructure(f.f_globals)]
        return line_of(frames[-1]) if frames else None


def local_roots(frame: FrameType) -> list[Root]:
    if not is_function(frame):
        return []
    function = qualified_name(frame.f_code)
    scope = f"{_module_name(frame.f_globals)}.{function}.<locals>"
    return [Root(scope, name, value, frame) for name, value in locals_of(frame)]


def _module_name(namespace: dict[str, Any]) -> str:
    name = namespace.get("__name__")
    return name.replace("__mp_main__", "__main__") if type(name) is str else "?"


def is_infrastructure(namespace: dict[str, Any]) -> bool:
    return _module_name(namespace).partition(".")[0] in _INFRASTRUCTURE


def _is_user_code(namespace: dict[str, Any], extra_user_modules: Collection[str]) -> bool:
    name, file = _module_name(namespace), namespace.get("__file__")
    if type(file) is not str:
        return name == "__main__"
    is_library = is_library_file(file) and name not in extra_user_modules
    return not (is_library or is_infrastructure(namespace))


def _is_skipped(module: str) -> bool:
    return module.partition(".")[0] in _SKIPPED_PACKAGES and not module.startswith(_NOT_SKIPPED)


def _is_variable(name: object) -> bool:
    return type(name) is str and name[:2] != "__"


def _variables(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    return [item for item in list(namespace.items()) if _is_variable(item[0])]
