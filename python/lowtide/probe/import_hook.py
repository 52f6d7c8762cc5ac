"""Waits for the job to import a library, so that the probe can attach to it."""

from __future__ import annotations

import sys
from _thread import get_ident

from .frames import is_standard_file
from .patching import hide_current_frame
from .typedefs import TYPE_CHECKING, Any, ModulePatch, ModuleType, Sequence

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from importlib.machinery import ModuleSpec

_standard_only_threads: list[int] = []


class ImportHook:
    """Applies a patch to each named module right after the job imports it, inside `with guard:`.

    As a finder on `sys.meta_path`, it lets the other finders find the module and wraps its loader.
    """

    def __init__(
        self, guard: AbstractContextManager[None], patches: dict[str, ModulePatch]
    ) -> None:
        self._guard = guard
        self._patches = patches
        self._searching: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._patches:
            if name in sys.modules:
                self._patch(name, sys.modules[name])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _standard_only_threads and path is None and get_ident() in _standard_only_threads:
            _refuse_unless_standard(name)
        if name not in self._patches or name in self._searching:
            return None
        self._searching.add(name)  # other import hooks delegate too, which would recurse forever
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _PatchingLoader(spec, lambda module: self._patch(name, module))
            spec.loader = loader
        return spec

    def _patch(self, name: str, module: ModuleType) -> None:
        with self._guard:
            self._patches[name](module)


def import_unlisted(name: str) -> Any:
    """Imports a module at start-up, so that a script can still have its own of that name."""
    was_listed, module = name in sys.modules, __import__(name)
    if not was_listed:
        del sys.modules[name]
    return module


class StandardImportsOnly:
    """Within it, the calling thread refuses to import a job's own `token.py` or `json.py` in the
    place of Python's. A job without torch may not have imported those yet."""

    def __enter__(self) -> None:
        _standard_only_threads.append(get_ident())

    def __exit__(self, *_: object) -> None:
        _standard_only_threads.remove(get_ident())


def _refuse_unless_standard(name: str) -> None:
    if name not in sys.builtin_module_names:
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)
        if spec is not None and spec.origin and not is_standard_file(spec.origin):
            raise ImportError(f"the job has its own module named {name}")


class _PatchingLoader:
    def __init__(self, spec: ModuleSpec, patch: ModulePatch) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._patch = patch

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`, in code that finds a module's spec without importing the module."""
        return type(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            hide_current_frame(error)
            raise
        self._patch(module)
