"""Where the walk starts: module globals and the locals of live frames."""

from __future__ import annotations

import _thread
import dis
import os
import sys
from collections.abc import Collection, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import peek

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PLUMBING = ("torch", "safetensors", "lowtide", "contextlib", __name__.partition(".")[0])
# What comes with torch is mostly tables of operators, which would take most of a deep census.
_TABLES = frozenset((*_PLUMBING, "cuda", "mpmath", "sympy", "torchgen", "triton", "typing"))
_STATE_OF_TORCH = ("torch.autograd", "torch.multiprocessing", "torch.nn.modules", "torch.profiler")
_HOLDS_NO_DATA = frozenset(
    map(id, (FunctionType, BuiltinFunctionType, ModuleType, str, int, float, bool, type(None)))
)
_IS_FUNCTION = 1  # CO_OPTIMIZED


class Root(NamedTuple):
    scope: str
    name: str
    value: Any
    frame: FrameType | None = None  # the code that assigned it, if that is still running

    def path(self) -> str:
        return f"{self.scope}.{self.name}" if self.scope else self.name

    def line(self) -> str | None:
        """Of its last assignment before the point that its frame has reached."""
        if self.frame is None:
            return None
        code, number, stored = self.frame.f_code, None, None
        starts = dict(dis.findlinestarts(code))
        for step in dis.get_instructions(code):
            if step.offset > self.frame.f_lasti:
                break
            number = starts.get(step.offset) or number
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            if step.opname.startswith("STORE_") and step.opname != "STORE_ATTR":
                stored = number if self.name in names else stored
        return f"{code.co_filename}:{stored}" if stored else None


class Roots:
    """The job's own code comes first, so that a holder has the name that its author knows."""

    def __init__(self, *, with_frames: bool, also_own: Collection[str]) -> None:
        self._frames = _live_frames() if with_frames else []
        modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
        found = [*map(vars(ModuleType)["__dict__"].__get__, modules)]
        found += [frame.f_globals for frame in self._frames]
        self.namespaces: dict[int, dict[str, Any]] = {id(names): names for names in found}
        own = [names for names in self.namespaces.values() if _is_own(names, also_own)]
        self._own = {id(names): names for names in sorted(own, key=_is_not_main)}
        self._own_names = {str(names.get("__name__")) for names in own}

    def is_own(self, kind: type) -> bool:
        return peek.module_of(kind) in self._own_names

    def own_globals(self) -> Iterator[Root]:
        running = {id(f.f_globals): f for f in self._frames if not _is_function(f)}
        for key, names in self._own.items():
            scope = _name_of(names)
            for name, value in _variables(names):
                yield Root(scope, name, value, running.get(key))

    def frame_locals(self, *, own: bool) -> Iterator[Root]:
        for frame in self._frames:
            if (id(frame.f_globals) in self._own) == own and _is_function(frame):
                function = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
                scope = f"{_name_of(frame.f_globals)}.{function}.<locals>"
                yield from (Root(scope, name, value, frame) for name, value in _locals_of(frame))

    def library_state(self) -> Iterator[Root]:
        """Libraries' globals and class attributes, other than code."""
        for key, names in self.namespaces.items():
            scope = _name_of(names)
            if key in self._own or _is_tables(scope):
                continue
            for name, value in _variables(names):
                if id(type(value)) in _HOLDS_NO_DATA:
                    continue
                if not issubclass(type(value), type):
                    yield Root(scope, name, value)
                elif peek.module_of(value) == scope:
                    for member, held in list(peek.members_of(value).items()):
                        if issubclass(type(held), (list, dict, set)) and _is_variable(member):
                            yield Root(f"{scope}.{name}", member, held)

    def call_site(self) -> str | None:
        frames = _frames_of(sys._getframe())
        return f"{frames[-1].f_code.co_filename}:{frames[-1].f_lineno}" if frames else None


def _name_of(names: dict[str, Any]) -> str:
    name = names.get("__name__")
    return name.replace("__mp_main__", "__main__") if type(name) is str else "?"


def _is_not_main(names: dict[str, Any]) -> bool:
    return _name_of(names) != "__main__"


def _is_plumbing(names: dict[str, Any]) -> bool:
    return _name_of(names).partition(".")[0] in _PLUMBING


def _is_own(names: dict[str, Any], also_own: Collection[str]) -> bool:
    file = names.get("__file__")
    if type(file) is not str:
        return not _is_not_main(names)
    is_library = file.startswith(_STANDARD_LIBRARY) or "-packages" + os.sep in file
    return (not is_library or _name_of(names) in also_own) and not _is_plumbing(names)


def _is_tables(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _TABLES and not module.startswith(_STATE_OF_TORCH)


def _is_variable(name: object) -> bool:
    return type(name) is str and name[:2] != "__"


def _variables(names: dict[str, Any]) -> list[tuple[str, Any]]:
    return [item for item in list(names.items()) if _is_variable(item[0])]


def _is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _IS_FUNCTION)


def _frames_of(innermost: FrameType | None) -> list[FrameType]:
    """Outermost first. torch's own hold only passing names for what their callers have."""
    frames = []
    while innermost is not None:
        if not _is_plumbing(innermost.f_globals):
            frames.append(innermost)
        innermost = innermost.f_back
    return frames[::-1]


def _live_frames() -> list[FrameType]:
    threads = sys._current_frames()
    frames = _frames_of(threads.pop(_thread.get_ident()))
    # A tracer in another thread may be about to write its snapshot of a frame's locals back.
    if sys.version_info >= (3, 13) or not (sys.gettrace() or sys.getprofile()):
        frames += [frame for innermost in threads.values() for frame in _frames_of(innermost)]
    return frames


def _asks_for_its_locals(code: CodeType) -> bool:
    if "locals" in code.co_names or "f_locals" in code.co_names:
        return True
    steps = list(dis.get_instructions(code)) if "vars" in code.co_names else []
    return any(  # vars(args) is common, and harmless
        step.argval == "vars" and "CALL" in following.opname
        for step, following in zip(steps, steps[1:])
    )


def _locals_of(frame: FrameType) -> list[tuple[str, Any]]:
    """Before 3.13, `f_locals` is a snapshot that stays on the frame and keeps its values alive."""
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    code = frame.f_code
    if _asks_for_its_locals(code):  # it may have kept that very snapshot, which would change
        return []
    snapshot = frame.f_locals
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    found = [(name, snapshot[name]) for name in dict.fromkeys(names) if name in snapshot]
    if sys.getrefcount(snapshot) <= 3:  # the frame's, ours and the argument
        for name, _ in found:
            del snapshot[name]
    return found
