"""Lists what the running job's variables hold, under the names that the job has for them."""

from __future__ import annotations

import dis
import sys
from collections import deque
from types import FrameType
from typing import Any

from ..attributes import attributes_of
from ..census.frame_locals import locals_of
from ..frames import PROBE_PACKAGE, is_library_file, module_name

_MAX_VARIABLES = 20_000
_MAX_ITEMS = 16  # a larger container holds data
_LIBRARIES = {PROBE_PACKAGE, "lowtide", "torch", "numpy", "tqdm", "logging", "threading"}
_LIBRARIES |= {"multiprocessing", "runpy", "contextlib", "importlib", "pathlib", "re"}
_FRAMEWORKS = {"transformers", "accelerate", "lightning", "pytorch_lightning", "ultralytics"}


def package_of(frame: FrameType) -> str:
    return module_name(frame).partition(".")[0]


def frames_of_job(frames: list[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if package_of(frame) not in _LIBRARIES | _FRAMEWORKS]


def names_in(frame: FrameType, *, unnoticed: bool = False) -> dict[str, Any]:
    """A frame's locals, and then its globals unless it is a library's.

    Before Python 3.13, a function that calls `locals()` can notice that its variables are read."""
    is_function = frame.f_code.co_flags & 1  # CO_OPTIMIZED
    found = dict(locals_of(frame)) if is_function else dict(frame.f_locals)
    found = found or ({} if unnoticed else dict(frame.f_locals))
    if module_name(frame) == "__main__" or not is_library_file(frame.f_code.co_filename):
        found.update((k, v) for k, v in list(frame.f_globals.items()) if k not in found)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def find_variables(
    frames: list[FrameType], *, max_depth: int = 3, unnoticed: bool = False
) -> list[tuple[str, Any]]:
    """Each object once, under its shortest name. The outermost frame's names come first."""
    queue = deque(
        (name, value, 0)
        for frame in frames
        if package_of(frame) not in _LIBRARIES
        for name, value in names_in(frame, unnoticed=unnoticed).items()
        if name.isidentifier()
    )
    found: list[tuple[str, Any]] = []
    seen: set[int] = set()
    while queue and len(found) < _MAX_VARIABLES:
        name, value, depth = queue.popleft()
        if id(value) in seen and type(value) not in (int, float):
            continue
        seen.add(id(value))
        found.append((name, value))
        if depth < max_depth:
            queue.extend((name + end, part, depth + 1) for end, part in _parts_of(value))
    return found


def _parts_of(value: Any) -> list[tuple[str, Any]]:
    kind, torch = type(value), sys.modules["torch"]
    if kind in (list, tuple):
        return (
            [(f"[{n}]", item) for n, item in enumerate(value)] if len(value) <= _MAX_ITEMS else []
        )
    if kind is dict:
        items = value.items() if len(value) <= _MAX_ITEMS else ()
        return [
            (f"[{key!r}]", item) for key, item in items if type(key) is str and key.isidentifier()
        ]
    is_from_library = str(kind.__module__).partition(".")[0] in _LIBRARIES
    if is_from_library or issubclass(kind, (torch.optim.Optimizer, torch.Tensor)):
        return []
    attributes = attributes_of(value)
    if issubclass(kind, torch.nn.Module):  # what it has registered is in its state_dict
        attributes = {k: v for k, v in attributes.items() if not k.startswith("_")}
    return [(f".{key}", item) for key, item in list(attributes.items()) if type(key) is str]


def values_on_line(frame: FrameType, line: int) -> list[Any]:
    """The variables that a line names, and the attributes of those that it names."""
    words: set[str] = set()
    current = None
    starts = dict(dis.findlinestarts(frame.f_code))
    for instruction in dis.get_instructions(frame.f_code):
        current = starts.get(instruction.offset, current)
        if current == line and instruction.opname.startswith("LOAD_"):
            argument = instruction.argval
            names = argument if type(argument) is tuple else [argument]
            words.update(name for name in names if type(name) is str)
    values = [value for name, value in names_in(frame).items() if name in words]
    return values + [v for owner in values for k, v in attributes_of(owner).items() if k in words]
