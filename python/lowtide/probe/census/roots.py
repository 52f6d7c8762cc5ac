"""Where the walk starts: the globals of modules, and the locals of running frames."""

from __future__ import annotations

import dis
import sys
from collections.abc import Collection, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..frames import PROBE_PACKAGE, is_library_file, own_thread
from ..stack import frames_of
from . import introspect

# Packages whose frames are skipped: their locals are only temporary names for the job's objects.
_INFRASTRUCTURE = ("torch", "safetensors", "lowtide", "contextlib", PROBE_PACKAGE)
# Packages whose globals are skipped: their tables of operators would take most of a deep census.
_SKIPPED_PACKAGES = (*_INFRASTRUCTURE, "cuda", "mpmath", "sympy", "torchgen", "triton", "typing")
_NOT_SKIPPED = ("torch.autograd", "torch.multiprocessing", "torch.nn.modules", "torch.profiler")
_DATALESS_TYPE_IDS = frozenset(
    map(id, (FunctionType, BuiltinFunctionType, ModuleType, str, int, float, bool, type(None)))
)
_CO_VARARGS, _CO_VARKEYWORDS = 4, 8
_CO_OPTIMIZED = 1  # set in the code of functions, and not of modules or class bodies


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
        module_frames = {id(f.f_globals): f for f in self._frames if not _is_function(f)}
        for key, namespace in self._user_namespaces.items():
            scope = _module_name(namespace)
            for name, value in _variables(namespace):
                yield Root(scope, name, value, module_frames.get(key))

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
        return f"{frames[-1].f_code.co_filename}:{frames[-1].f_lineno}" if frames else None


def local_roots(frame: FrameType) -> list[Root]:
    if not _is_function(frame):
        return []
    function = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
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


def _is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _CO_OPTIMIZED)


def running_frames() -> list[FrameType]:
    threads = sys._current_frames()
    frames = frames_of(threads.pop(own_thread()))
    # Before 3.13, a tracer in another thread may be about to copy `f_locals` back into its frame,
    # and `locals_of` empties that dict.
    if sys.version_info >= (3, 13) or not (sys.gettrace() or sys.getprofile()):
        frames += [frame for innermost in threads.values() for frame in frames_of(innermost)]
    return frames


def _reads_own_locals(code: CodeType) -> bool:
    if "locals" in code.co_names or "f_locals" in code.co_names:
        return True
    # Only `vars()` with no argument counts: `vars(args)` is common, and harmless.
    ops = list(dis.get_instructions(code)) if "vars" in code.co_names else []
    return any(op.argval == "vars" and "CALL" in after.opname for op, after in zip(ops, ops[1:]))


def _may_be_in_tracer(frame: FrameType) -> bool:
    """A tracer or a profiler that is written in Python copies `f_locals` back as it returns."""
    threads = sys._current_frames()
    threads.pop(own_thread(), None)
    for callee in threads.values():
        while callee.f_back is not None and callee.f_back is not frame:
            callee = callee.f_back
        if callee.f_back is frame:
            code = callee.f_code
            if code.co_argcount not in (3, 4):  # a frame, an event and its value, after any `self`
                return code.co_flags & (_CO_VARARGS | _CO_VARKEYWORDS) == _CO_VARARGS
            names = code.co_varnames[: code.co_argcount]
            is_named_so = names[-3] == "frame" or names[-2] in ("event", "why", "e")
            return bool(frame.f_trace) or is_named_so
    return False


def locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    """Before 3.13, `f_locals` is a snapshot that stays on the frame and keeps its values alive."""
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    code = frame.f_code
    if _reads_own_locals(code) or _may_be_in_tracer(frame):  # the job would see that dict change
        return []
    snapshot = frame.f_locals
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    found = [(name, snapshot[name]) for name in dict.fromkeys(names) if name in snapshot]
    # The references are the frame's, this function's and the argument. Another thread may have
    # entered a tracer by now.
    if sys.getrefcount(snapshot) <= 3 and not _may_be_in_tracer(frame):
        for name, _ in found:
            del snapshot[name]
    return found
