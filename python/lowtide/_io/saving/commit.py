"""The last stage of a save: makes the streamed file durable, and puts it in place."""

import os
from pathlib import Path

from lowtide import _core
from lowtide._errors import warn


def commit(staged: _core.Save) -> None:
    """Closing a staged save without this call discards it, and leaves the target as it was."""
    warnings = staged.commit()
    staged.close()
    for warning in warnings:
        warn(warning)


def warn_of_older_index(path: Path) -> None:
    if os.path.exists(index := f"{path}.index.json"):
        warn(f"{index} is older than {path.name}, and some loaders would take it")
