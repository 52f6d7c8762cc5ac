"""Reports the exception that ends a process, without replacing `sys.excepthook`."""

from __future__ import annotations

import atexit
import os
import sys

from ..frames import (
    exception_chain,
    is_in_probe,
    is_library_file,
    module_name,
    qualified_name,
    traceback_entries,
)
from ..gpu.oom import read_gpu_oom
from ..import_hook import ImportHook, StandardImportsOnly
from ..patching import call_around, call_before, hide_current_frame
from ..system import ensure_free_descriptor
from ..tracker import Tracker
from ..typedefs import Any, Callable, TracebackType
from .stack_fields import describe_stack

_MAX_MESSAGE_LENGTH = 1500
_MAX_CAUSE_LENGTH = 400
_MAX_NAME_LENGTH = 200
_MAX_CAUSES = 3
_MAX_HOLDERS = 8
_CENSUS_TIMEOUT = 1.0  # seconds
_REFUSALS = (  # in an error's text
    "t allocate memory",  # "can't" or "cannot"
    *("defaultcpuallocator: not enough memory", "bad allocation"),  # torch's words on Windows
    *("[winerror 1455]", "os error 1455", "error code: <1455>"),  # the commit limit
)


def install(tracker: Tracker) -> None:
    def at_exit() -> None:
        if not tracker.follows_cells:
            _report(tracker, getattr(sys, "last_value", None))

    atexit.register(at_exit)
    ImportHook(tracker, {"multiprocessing.process": lambda m: _hook_children(tracker, m)}).install()


def _hook_children(tracker: Tracker, module: Any) -> None:
    """multiprocessing catches a child's exception itself, and skips atexit."""
    plain_run = module.BaseProcess.run

    def on_plain_run(_: object) -> Callable[[object], None] | None:
        caller = sys._getframe(1).f_back  # the job may call `run` too, and catch its exception
        is_outermost = caller is not None and caller.f_code.co_name == "_bootstrap"
        return (lambda outcome: _report(tracker, outcome)) if is_outermost else None

    def on_bootstrap(process: Any, /, *_: object, **__: object) -> None:
        """The job's own `run` is not hooked, so it needs a wrapper."""
        if getattr(process.run, "__func__", None) is plain_run:
            return
        original_run, is_attribute = process.run, "run" in vars(process)

        def run() -> None:
            vars(process)["run"] = original_run
            if not is_attribute:  # the job may pickle its Process object
                del vars(process)["run"]
            try:
                original_run()
            except BaseException as error:
                hide_current_frame(error)
                _report(tracker, error)
                raise

        vars(process)["run"] = run

    if os.path.isfile(module.__file__) and module.__file__.endswith(".py"):  # it may be in a zip
        call_around(plain_run, on_plain_run)
        call_before(module.BaseProcess._bootstrap, on_bootstrap)


def _report(tracker: Tracker, error: object) -> None:
    if isinstance(error, SystemExit) and error.code:  # torch's `spawn` exits while handling it
        error = error.__context__
    if isinstance(error, Exception) and tracker.enabled:
        send_failure(tracker, error)
        tracker.on_fatal_error(error)


def send_failure(tracker: Tracker, error: Exception, *, in_cell: bool = False) -> None:
    try:
        if not in_cell:  # it may close stdin, which only a process that is ending can spare
            ensure_free_descriptor()  # for the socket, and for the census's imports
        failure, gpu_oom = {**_describe_exception(error), "in_cell": in_cell}, read_gpu_oom(error)
        if gpu_oom and not tracker.account_for_oom(error):  # only CUDA devices have accounts
            failure["holders"] = _gpu_holders(error)
        tracker.send_now(failure=failure, gpu_oom=gpu_oom)
        if not gpu_oom and (refusal := refused_allocation(error)) and tracker.role != "worker":
            tracker.send_census(_census_of_refusal(refusal, tracker.steps))
    except Exception:
        pass  # a second traceback would only obscure the job's own


def _describe_exception(error: BaseException) -> dict[str, object]:
    failure: dict[str, object] = {
        "class": _type_name(error),
        "message": _shortened_message(error, _MAX_MESSAGE_LENGTH),
        "causes": [
            f"{_type_name(cause)}: {_shortened_message(cause, _MAX_CAUSE_LENGTH)}"
            for cause in exception_chain(error)[1:][-_MAX_CAUSES:]
        ],
    }
    entries = _entries_of_job(error)
    if entries := [entry for entry in entries if not _is_in_library(entry)] or entries:
        code = entries[-1].tb_frame.f_code
        file, function = code.co_filename, code.co_name
        failure["line"] = f"{file[-_MAX_NAME_LENGTH:]}:{entries[-1].tb_lineno}"
        failure["function"] = None if function == "<module>" else function[:_MAX_NAME_LENGTH]
    return failure


def refused_allocation(error: BaseException) -> BaseException | None:
    for cause in reversed(exception_chain(error)):
        text = _shortened_message(cause, _MAX_MESSAGE_LENGTH).lower()
        if isinstance(cause, MemoryError) or any(words in text for words in _REFUSALS):
            return cause
    return None


def _take_census(error: BaseException) -> dict[str, Any]:
    """Includes the locals of the calls that failed, which the traceback keeps alive."""
    roots: list[tuple[str, object]] = []
    entries = [entry for cause in exception_chain(error) for entry in _entries_of_job(cause)]
    for entry in sorted(entries, key=_is_in_library):
        frame = entry.tb_frame
        if frame.f_locals is not frame.f_globals:
            function = qualified_name(frame.f_code)
            scope = f"{module_name(frame).replace('__mp_main__', '__main__')}.{function}"
            roots += [(f"{scope}.<locals>.{n}", value) for n, value in frame.f_locals.items()]
    with StandardImportsOnly():
        from ..census.runner import CensusContext, take_census

        return take_census(CensusContext("exit", 0, set(), roots), seconds=_CENSUS_TIMEOUT)


def _census_of_refusal(error: BaseException, steps: int) -> dict[str, object]:
    frames = [entry.tb_frame for entry in _entries_of_job(error)]
    census: dict[str, object] = {
        "stack": describe_stack(frames, error.__traceback__, in_detail=False)
    }
    try:
        census.update(_take_census(error), stack=describe_stack(frames, error.__traceback__))
    except Exception:
        pass  # memory may be too short for more than the stack
    return {**census, "moment": "failure", "steps": steps}


def _gpu_holders(error: BaseException) -> list[dict[str, Any]]:
    try:
        holders = _take_census(error)["holders"]
    except Exception:
        return []  # the error is still worth reporting without holders
    on_gpu = [holder for holder in holders if holder.get("device")]
    return sorted(on_gpu, key=lambda holder: -holder["device"])[:_MAX_HOLDERS]


def _type_name(error: BaseException) -> str:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return (module + kind.__qualname__)[-_MAX_NAME_LENGTH:]


def _shortened_message(error: BaseException, max_length: int) -> str:
    """Cuts only between words, because the watcher cannot recognise and mask half a secret."""
    try:
        text = str(error).strip()
    except Exception:
        return ""
    if len(text) <= max_length:
        return text
    head, tail = text[: max_length // 2].rpartition(" ")[0], text[-max_length // 2 :]
    tail = tail.partition("\n" if "\n" in tail else " ")[2]
    return f"{head} ...\n{tail}".strip()


def _entries_of_job(error: BaseException) -> list[TracebackType]:
    """Outermost first, without the probe's frames."""
    return [x for x in traceback_entries(error.__traceback__) if not is_in_probe(x.tb_frame)]


def _is_in_library(entry: TracebackType) -> bool:
    return is_library_file(entry.tb_frame.f_code.co_filename)
