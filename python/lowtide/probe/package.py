"""Whether this Python has the lowtide package, which the probe itself does without."""

from __future__ import annotations

import sys


def is_importable() -> bool:
    """Imports none of it. A source tree with no compiled core does not count."""
    from importlib import machinery, util

    if "lowtide._core" in sys.modules:
        return True
    try:
        spec = util.find_spec("lowtide")
    except (ImportError, ValueError):
        return False
    folders = spec and spec.submodule_search_locations
    return bool(folders and machinery.PathFinder.find_spec("lowtide._core", list(folders)))
