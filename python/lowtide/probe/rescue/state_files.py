"""Writes a job's training state as ordinary torch files."""

from __future__ import annotations

import os
import sys

from ..environment import has_lowtide_package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_FILES = 200  # so that the list of files fits in one message


def write_state(
    parts: list[tuple[str, Any]], folder: str, subfolder: str, written: list[dict[str, object]]
) -> None:
    """Appends each finished file to `written`, so that the list is accurate after a failure too."""
    if not parts:
        raise LookupError("no module or optimizer holds the trained weights")
    try:
        os.makedirs(os.path.join(folder, subfolder))
    except FileExistsError:  # another trainer has it, as in a hyperparameter search
        subfolder = f"process-{os.getpid()}"
        os.makedirs(os.path.join(folder, subfolder))
    for role, part in parts[:_MAX_FILES]:
        number = 1 + sum(file["role"] == role for file in written)
        name = os.path.join(subfolder, f"{role}.pt" if number == 1 else f"{role}-{number}.pt")
        path = os.path.join(folder, name)
        _save([w.detach() for w in part] if role == "parameters" else part.state_dict(), path)
        size = os.path.getsize(path)
        written.append(
            {"name": name, "role": role, "class": type(part).__name__[:80], "bytes": size}
        )


def _save(state: object, path: str) -> None:
    """Prefers `lowtide.save`, whose memory use is bounded. Either way the write is atomic."""
    if has_lowtide_package():
        lowtide: Any = __import__("lowtide")
        try:
            lowtide.save(state, path)
        except lowtide.UnsupportedError:
            pass
        else:
            return
    temporary = path + ".part"
    try:
        with open(temporary, "wb") as file:
            sys.modules["torch"].save(state, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.remove(temporary)
