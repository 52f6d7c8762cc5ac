"""Whether this Python has the lowtide package, which the probe itself does without."""

from __future__ import annotations

import sys


def is_importable() -> bool:
    """Imports none of it. A source tree with no compiled core does not count."""
    return "lowtide._core" in sys.modules or has_module("lowtide._core")


def has_module(name: str) -> bool:
    from importlib import machinery, util

    try:
        spec = util.find_spec("lowtide")
    except (ImportError, ValueError):
        return False
    folders = spec and spec.submodule_search_locations
    return bool(folders and machinery.PathFinder.find_spec(name, list(folders)))
