"""What an exception was, where it came from, and what its frames held on the GPU."""

from __future__ import annotations

import os

from .gpu_oom import chain_of
from .scene import Scene

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

_LONGEST_MESSAGE = 1500
_LONGEST_CAUSE = 400
_LONGEST_NAME = 200
_MOST_CAUSES = 3
_MOST_HOLDERS = 8
_SECONDS_FOR_A_CENSUS = 1.0
_PROBE = __name__.partition(".")[0]


def describe(error: BaseException) -> dict[str, object]:
    failure: dict[str, object] = {
        "class": _type_of(error),
        "message": _message_of(error, _LONGEST_MESSAGE),
        "causes": [
            f"{_type_of(cause)}: {_message_of(cause, _LONGEST_CAUSE)}"
            for cause in chain_of(error)[1:][-_MOST_CAUSES:]
        ],
    }
    entries = _entries_of(error)
    if entries := [entry for entry in entries if not _is_a_library_s(entry)] or entries:
        code = entries[-1].tb_frame.f_code
        failure["line"] = f"{code.co_filename[-_LONGEST_NAME:]}:{entries[-1].tb_lineno}"
        failure["function"] = None if code.co_name == "<module>" else code.co_name[:_LONGEST_NAME]
    return failure


def device_holders(error: BaseException) -> list[dict[str, Any]]:
    """The traceback keeps alive all that the failed step had in its variables."""
    scene = Scene("exit", 0, set())
    try:
        entries = [entry for link in chain_of(error) for entry in _entries_of(link)]
        for entry in sorted(entries, key=_is_a_library_s):
            frame = entry.tb_frame
            if frame.f_locals is not frame.f_globals:
                function = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
                module = str(frame.f_globals.get("__name__")).replace("__mp_main__", "__main__")
                scope = f"{module}.{function}.<locals>"
                scene.subjects += [(f"{scope}.{n}", value) for n, value in frame.f_locals.items()]

        from . import census

        holders = census.take(scene, seconds=_SECONDS_FOR_A_CENSUS)["holders"]
    except Exception:
        return []  # the figures alone are still worth telling
    on_device = [holder for holder in holders if holder.get("device")]
    return sorted(on_device, key=lambda holder: -holder["device"])[:_MOST_HOLDERS]


def _type_of(error: BaseException) -> str:
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return (module + kind.__qualname__)[-_LONGEST_NAME:]


def _message_of(error: BaseException, room: int) -> str:
    """Cut between words, since part of a secret would not be known for one."""
    try:
        text = str(error).strip()
    except Exception:
        return ""
    if len(text) <= room:
        return text
    head, tail = text[: room // 2].rpartition(" ")[0], text[-room // 2 :]
    tail = tail.partition("\n" if "\n" in tail else " ")[2]
    return f"{head} ...\n{tail}".strip()


def _entries_of(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith(_PROBE):
            entries.append(entry)
        entry = entry.tb_next
    return entries


def _is_a_library_s(entry: TracebackType) -> bool:
    file = entry.tb_frame.f_code.co_filename
    standard = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
    return file.startswith(standard) or "-packages" + os.sep in file
