"""The functions that save and load, wrapped as phases."""

from __future__ import annotations

import _io
import os
import sys

from .checkpoints import Checkpoints
from .passes import Passes
from .tracker import Span, Tracker
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .tracker import Subjects
    from .wrapping import Function

_PATH_KEYWORDS = ("f", "filename", "checkpoint_id")
_FILE_TYPES = (_io.BufferedReader, _io.BufferedWriter, _io.BufferedRandom, _io.FileIO)
_NAMES_OF_TORCH = ("pt", "torch", "pytorch")
_MOST_UNREAD = 1024


class FileHooks:
    def __init__(self, tracker: Tracker, passes: Passes) -> None:
        self._tracker = tracker
        self._passes = passes
        self._checkpoints = {"save": Checkpoints(), "load": Checkpoints()}
        self._files = {"save": 0, "load": 0}
        self._own_counts = {"save": 0, "load": 0}
        self._unread: dict[int, str | None] = {}  # the paths of safe_open's handles, by id
        self._reading: tuple[int, Span] | None = None
        passes.on_batch = self._end_reading
        tracker.on_step.append(self._end_reading)

    def by_module(self) -> dict[str, Callable[[Any], None]]:
        return {
            "torch.serialization": self._hook(save="save", load="load"),
            "torch.jit._serialization": self._hook(save="save", load="load"),
            "safetensors": self._hook_handles,
            "safetensors.torch": self._hook(
                save_file="save", save="save", load_file="load", load="load"
            ),
            "torch.distributed.checkpoint.state_dict_saver": self._hook(save="save"),
            "torch.distributed.checkpoint.state_dict_loader": self._hook(load="load"),
        }

    def _hook(self, **phases: str) -> Callable[[Any], None]:
        def hook(module: Any) -> None:
            for function, phase in phases.items():
                wrap(module, function, self._in_phase(phase))

        return hook

    def _in_phase(self, name: str) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if not self._passes.is_watching() or _is_pickling_a_tensor():
                return original(*args, **kwargs)
            self._end_reading()
            if self._tracker.is_in(name):
                return original(*args, **kwargs)
            span = Span(name, counted=True)
            subjects = [("", part) for part in (*args, *kwargs.values()) if name == "save"]
            try:
                self._begin(span, _path_among(args[name == "save" :], kwargs), subjects)
                result = original(*args, **kwargs)
                subjects.append(("", result))
                if name == "load":
                    self._tracker.module_calls.expect_validation()
                return result
            finally:
                self._tracker.end(span, subjects)

        return around

    def _begin(self, span: Span, path: str | None, subjects: Subjects = ()) -> None:
        tracker, name = self._tracker, span.name
        with tracker:
            self._passes.note_file(name)
            progress = (
                tracker.steps,
                tracker.phases_besides(name),
                self._files["load" if name == "save" else "save"],
                tracker.count_of(name) - self._own_counts[name],  # those that the job marks
            )
            goes_on = self._checkpoints[name].is_continued_by(path, progress)
            self._files[name] += 1
            self._own_counts[name] += not goes_on
            tracker.begin(span, path, subjects, is_another=not goes_on)

    def _hook_handles(self, safetensors: Any) -> None:
        """`safe_open` is a load from its first tensor on: a look at the header is none."""

        def note_path(handle: Any, /, *args: Any, **kwargs: Any) -> None:
            framework = args[1] if len(args) > 1 else kwargs.get("framework")
            self._unread.pop(id(handle), None)
            if framework in _NAMES_OF_TORCH and self._passes.is_watching():
                if len(self._unread) >= _MOST_UNREAD:
                    self._unread.clear()
                self._unread[id(handle)] = _path_among(args, kwargs)

        def read(original: Function, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(handle) in self._unread and self._passes.is_watching():
                self._begin_reading(id(handle))
            return original(handle, *args, **kwargs)

        def close(original: Function, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._unread.pop(id(handle), None)
            reading = self._reading
            if reading is not None and reading[0] == id(handle):
                self._end_reading()
            return original(handle, *args, **kwargs)

        # The class itself stays, for isinstance and for those who have imported it by name.
        handles: Any = getattr(safetensors, "safe_open", None)
        if not isinstance(handles, type) or "__init__" in vars(handles):
            return
        try:
            handles.__init__ = note_path  # type: ignore[misc]
        except TypeError:  # a release whose classes are sealed
            return
        for method in ("get_tensor", "get_tensors", "get_slice"):
            wrap(handles, method, read)
        wrap(handles, "__exit__", close)

    def _begin_reading(self, handle: int) -> None:
        path = self._unread.pop(handle, None)
        self._end_reading()
        if not self._tracker.is_in("load"):
            span = Span("load", counted=True)
            self._reading = handle, span
            self._begin(span, path)

    def _end_reading(self) -> None:
        """A handle need not be closed, so whatever the job does next ends its load too."""
        reading, self._reading = self._reading, None
        if reading is not None:
            self._tracker.end(reading[1])
            self._tracker.module_calls.expect_validation()


def _is_pickling_a_tensor() -> bool:
    """pickle calls torch.save and torch.load for each storage, perhaps through other wrappers."""
    frame = sys._getframe(2).f_back
    for _ in range(3):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == "torch.storage":
            return True
        frame = frame.f_back
    return False


def _path_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    for candidate in (*args[:1], *map(kwargs.get, _PATH_KEYWORDS)):
        path = getattr(candidate, "name", None) if type(candidate) in _FILE_TYPES else candidate
        if isinstance(path, (str, os.PathLike)):
            return str(path)[:1024]
    return None
