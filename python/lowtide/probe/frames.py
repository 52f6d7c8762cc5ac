"""Inspects stack frames and exceptions, to tell the probe's code from the job's."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from os.path import normcase
from time import time

from .typedefs import CodeType, FrameType, TracebackType

PROBE_PACKAGE = __name__.partition(".")[0]
PROBE_START_TIME = time()
own_thread = get_ident  # the key in `sys._current_frames()`; gevent later replaces `get_ident`
_MAX_CHAIN_LENGTH = 8
_CO_OPTIMIZED, _CO_GENERATOR = 0x1, 0x20
_STANDARD_LIBRARY = (normcase(os.path.dirname(os.__file__)) + os.sep, "<frozen ")
_STANDARD_EXTENSIONS = normcase(os.path.join(sys.base_prefix, "DLLs", ""))  # as Windows keeps them
_CALLED_BY_PROBE = (
    *(PROBE_PACKAGE, "ast", "collections", "contextlib", "ctypes", "dis", "importlib", "json"),
    *("functools", "multiprocessing", "re", "torch", "typing", "weakref"),
)

_has_packages: dict[str, bool] = {}  # by folder
_targets: tuple[list[str], list[str]] = ([], [])  # `sys.path`, and its `_target_folders`


def module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def qualified_name(code: CodeType) -> str:
    """Such as "Trainer.fit". Before Python 3.11, only "fit"."""
    return str(getattr(code, "co_qualname", code.co_name))


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def is_in_probe(frame: FrameType) -> bool:
    return module_name(frame).startswith(PROBE_PACKAGE)


def is_function(frame: FrameType) -> bool:
    """False for the top level of a module, and for the body of a class."""
    return bool(frame.f_code.co_flags & _CO_OPTIMIZED)


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _CO_GENERATOR)


def is_standard_file(path: str) -> bool:
    path = normcase(path)
    is_extension = path.startswith(_STANDARD_EXTENSIONS) or os.sep + "lib-dynload" + os.sep in path
    return (is_extension or path.startswith(_STANDARD_LIBRARY)) and "-packages" + os.sep not in path


def is_library_file(path: str) -> bool:
    path = normcase(path)
    if path.startswith(_STANDARD_LIBRARY) or "-packages" + os.sep in path:
        return True
    targets = _target_folders()
    return bool(targets) and any(path.startswith(t) and os.sep in path[len(t) :] for t in targets)


def _target_folders() -> list[str]:
    """Where on `sys.path` `pip install --target` has put packages. Each ends in a separator."""
    global _targets
    entries = sys.path[1:]  # the first is the script's own folder, whatever else is in it
    seen, targets = _targets
    if [*map(id, entries)] != [*map(id, seen)]:  # `==` could be the job's
        folders = [normcase(entry) for entry in entries if type(entry) is str]
        targets = [os.path.join(folder, "") for folder in folders if _is_target(folder)]
        _targets = entries, targets
    return targets


def _is_target(folder: str) -> bool:
    if folder not in _has_packages:
        try:
            names = os.listdir(folder) if os.sep in folder else []
        except OSError:
            names = []
        _has_packages[folder] = any(name.endswith(".dist-info") for name in names)
    return _has_packages[folder]


def reraise_if_from_job(error: Exception) -> None:
    """Call this before suppressing `error`: the job's signal handlers can raise in the probe."""
    for entry in traceback_entries(error.__traceback__):
        if module_name(entry.tb_frame).partition(".")[0] not in _CALLED_BY_PROBE:
            raise error


def traceback_entries(traceback: TracebackType | None) -> list[TracebackType]:
    """Outermost first."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def exception_chain(error: object) -> list[BaseException]:
    """The exception, followed by the exceptions that led to it."""
    chain: list[BaseException] = []
    while isinstance(error, BaseException) and len(chain) < _MAX_CHAIN_LENGTH:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
