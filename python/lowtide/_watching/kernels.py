"""Leaves word of a kernel's run for the next kernel of the same notebook.

The latest run in the working directory would not do: it may be another notebook's, and a cell may
have changed the directory. So a small file in IPython's profile names the run. There is one for
the kernel's id, which Jupyter keeps across a restart, and one for the notebook, since VS Code
starts a kernel with a new id.
"""

import atexit
import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple


class EarlierRun(NamedTuple):
    folder: Path
    has_same_id: bool  # so its kernel has certainly ended


def running_shell() -> Any:
    """IPython's shell, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


@cache
def earlier_run() -> EarlierRun | None:
    """That of the last watched kernel, unless a kernel has shut down normally since."""
    for key, note in _notes().items():
        with suppress(OSError):
            return EarlierRun(Path(os.fsdecode(note.read_bytes())), key == "id")
    return None


def remember(folder: Path) -> None:
    earlier_run()  # before its note is replaced
    for note in _notes().values():
        with suppress(OSError):  # without it, `report` still finds the directory's latest run
            note.parent.mkdir(exist_ok=True)
            note.write_bytes(os.fsencode(folder))


@cache
def _notes() -> dict[str, Path]:
    shell = running_shell()
    if shell is None:
        return {}
    name = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    keys = {
        "id": shell.config.IPKernelApp.get("connection_file"),
        "notebook": f"{shell.starting_dir}:{name}",
    }
    folder = Path(shell.profile_dir.location, "lowtide")
    notes = {
        kind: folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
        for kind, key in keys.items()
        if key
    }
    atexit.register(_remove, list(notes.values()), os.getpid())
    return notes


def _remove(notes: list[Path], kernel: int) -> None:
    for note in notes if os.getpid() == kernel else ():  # a fork runs exit handlers too
        with suppress(OSError):
            note.unlink()
