"""Checks that the job cannot tell an atomic rename over a file from a write into that file."""

import contextlib
import os
import stat
from pathlib import Path

from lowtide import _core
from lowtide._io.save_patches.declining import DeclinedError, decline_if

_MAX_BYTES_IN_MEMORY_TWICE = 256 * 2**20


def replaceable_target(destination: object) -> Path:
    """The file that a write to `destination` would change. Declines if it cannot be replaced."""
    path = os.fspath(destination) if isinstance(destination, os.PathLike) else destination
    if not isinstance(path, str):
        raise DeclinedError("a file object, not a path")
    folder, name = os.path.split(path)
    decline_if(not (name and os.path.isdir(folder or ".")), "no such folder")
    target = Path(os.path.realpath(path))
    decline_if(not _is_writable(target.parent), "a folder that cannot be written")
    with contextlib.suppress(FileNotFoundError):
        _check_existing(target, os.stat(path))
    return target


def _check_existing(target: Path, old: os.stat_result) -> None:
    decline_if(not stat.S_ISREG(old.st_mode), "not a regular file")
    decline_if(old.st_nlink != 1, "a file with hard links")
    # An empty file, such as one from `tempfile`, may be open in the process that made it.
    decline_if(old.st_size == 0 or _is_open(old), "a file that may be open")
    decline_if(not _is_writable(target), "a file that cannot be written")
    folder = target.parent.stat()
    new_group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    has_default_owner = (old.st_uid, old.st_gid) == (os.geteuid(), new_group)
    decline_if(not has_default_owner or _has_attributes(target), "an owner or attributes to keep")
    is_too_large = old.st_size > _MAX_BYTES_IN_MEMORY_TWICE and _core.is_in_memory(target.parent)
    decline_if(is_too_large, "the old and the new file would both be in memory")


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _is_open(file: os.stat_result) -> bool:
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # closed since the listing
            if os.path.samestat(os.fstat(int(descriptor)), file):
                return True
    return False


def _has_attributes(path: Path) -> bool:
    """Looks for user attributes and ACLs. A new file gets the system's other attributes anyway."""
    try:
        names = os.listxattr(path)
    except OSError:
        return False
    return any(name.startswith(("user.", "system.posix_acl")) for name in names)
