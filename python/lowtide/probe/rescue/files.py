"""Writes a job's state as ordinary torch files."""

from __future__ import annotations

import os
import sys

from .. import package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_FILES = 200  # so that their list fits in a message


def write_state(
    parts: list[tuple[str, Any]], folder: str, subfolder: str, written: list[dict[str, object]]
) -> None:
    """Adds each file to `written` once it is whole, so that a failure leaves the list true."""
    if not parts:
        raise LookupError("no module or optimizer holds the trained weights")
    subfolder = _claim(folder, subfolder)
    for role, owner in parts[:_MOST_FILES]:
        number = 1 + sum(file["role"] == role for file in written)
        name = os.path.join(subfolder, f"{role}.pt" if number == 1 else f"{role}-{number}.pt")
        path = os.path.join(folder, name)
        _save(
            [weight.detach() for weight in owner] if role == "parameters" else owner.state_dict(),
            path,
        )
        size = os.path.getsize(path)
        written.append(
            {"name": name, "role": role, "class": type(owner).__name__[:80], "bytes": size}
        )


def _claim(folder: str, subfolder: str) -> str:
    """Trainers that are not ranks, as in a sweep, must not write over each other."""
    try:
        os.makedirs(os.path.join(folder, subfolder))
    except FileExistsError:
        subfolder = f"process-{os.getpid()}"
        os.makedirs(os.path.join(folder, subfolder))
    return subfolder


def _save(state: object, path: str) -> None:
    if package.is_importable():
        lowtide: Any = __import__("lowtide")
        try:
            lowtide.save(state, path)
        except lowtide.UnsupportedError:
            pass
        else:
            return
    unfinished = path + ".part"
    try:
        with open(unfinished, "wb") as file:
            sys.modules["torch"].save(state, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, path)
    finally:
        if os.path.exists(unfinished):
            os.remove(unfinished)
