"""Facts about the job's Python and libraries, read without importing any of those libraries."""

from __future__ import annotations

import os
import sys

_LIBRARIES = (
    "torchvision",
    "numpy",
    "cv2",
    "ultralytics",
    "transformers",
    "diffusers",
    "accelerate",
    "lightning",
    "safetensors",
)
_VERSION_SOURCES = (  # the name to report, the module, and its attribute
    ("torch", "torch.version", "__version__"),
    ("cuda", "torch.version", "cuda"),
    *((name, name, "__version__") for name in _LIBRARIES),
)


def read_rank(last_known: int | None = None) -> int | None:
    """Prefers torch.distributed, since an inherited RANK variable may be the rank of the node."""
    distributed = sys.modules.get("torch.distributed")
    if hasattr(distributed, "get_rank") and distributed and distributed.is_initialized():
        return int(distributed.get_rank())
    if last_known is not None:
        return last_known
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and len(rank) < 10 else None


def read_versions() -> dict[str, str]:
    """Covers only imported libraries. Reads `__dict__`, so that a lazy module loads nothing."""
    versions = {"python": sys.version.split()[0]}
    for name, module, attribute in _VERSION_SOURCES:
        version = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
        if isinstance(version, str):
            versions[name] = version[:64]
    return versions


def has_lowtide_package() -> bool:
    """The job's Python need not have it. A source tree with no compiled core does not count."""
    if "lowtide._core" in sys.modules:
        return True
    from importlib import machinery, util

    try:
        spec = util.find_spec("lowtide")
    except (ImportError, ValueError):
        return False
    folders = spec and spec.submodule_search_locations
    return bool(folders and machinery.PathFinder.find_spec("lowtide._core", list(folders)))
