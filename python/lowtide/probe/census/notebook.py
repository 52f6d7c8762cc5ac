"""What a notebook keeps beside the user's variables: cells' outputs, and the last traceback."""

from __future__ import annotations

import gc
import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from .. import cells
from ..frames import exception_chain, module_name
from ..stack import is_users

OUTPUTS, TRACEBACK = "outputs", "traceback"  # keepers, as the report knows them
MACHINERY = ("IPython", "ipykernel", "decorator")  # the last wraps IPython 7's own functions


class Part(NamedTuple):
    value: Any
    line: str | None  # that showed the output, or raised the error


class Store(NamedTuple):
    name: str
    keeper: str
    parts: list[Part]


def stores_of(shell: Any) -> list[Store]:
    """An output is in `Out`, and as `_7` and `_` too. `Out.clear()` leaves those, and even
    `%reset out` leaves some or all of them in `user_ns_hidden`."""
    typed, hidden = cells.typed_cells(), dict(shell.user_ns_hidden)

    def output(cell: int, value: Any) -> Part:
        return Part(value, cells.last_statement(cell, typed.get(cell, "")))

    outputs = [output(*item) for item in list(shell.history_manager.output_hist.items())]
    names = [name for name in hidden if name[:1] == "_" and name[1:].isdecimal()]
    aliases = [output(int(name[1:]), hidden[name]) for name in names]
    for keeper in (hidden, vars(shell.displayhook)):
        aliases += [Part(keeper.get(name), None) for name in ("_", "__", "___")]
    return [
        Store("Out", OUTPUTS, outputs),
        Store("_", OUTPUTS, aliases),
        Store("sys.last_traceback", TRACEBACK, _locals_of_last_error()),
    ]


def is_shells_own(shell: Any, name: str, value: object) -> bool:
    """Whether IPython has set this variable of the notebook, and not the user."""
    hidden = shell.user_ns_hidden
    return value is shell.history_manager.output_hist or (name in hidden and hidden[name] is value)


def _locals_of_last_error() -> list[Part]:
    """Not through `f_locals`, which would leave a second reference to each on its frame."""
    parts = []
    for error in exception_chain(getattr(sys, "last_value", None)):
        frames, line, entry = [], None, error.__traceback__
        while entry is not None:
            if module_name(entry.tb_frame).partition(".")[0] not in MACHINERY:
                frames.append(entry.tb_frame)
            if is_users(entry.tb_frame):
                line = f"{entry.tb_frame.f_code.co_filename}:{entry.tb_lineno}"
            entry = entry.tb_next
        held = gc.get_referents(*frames)
        parts += [Part(x, line) for x in held if type(x) not in (FrameType, CodeType, FunctionType)]
    return parts
