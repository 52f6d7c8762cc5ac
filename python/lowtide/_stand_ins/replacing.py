"""Whether a file can be replaced by a new one without anyone noticing, and doing so."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from lowtide import _core
from lowtide._stand_ins.declining import decline_if

_MOST_TO_HOLD_TWICE = 256 * 2**20


def replaceable(destination: object) -> Path:
    """The file that a write to `destination` would reach. Declines if a new one would not do."""
    path = os.fspath(destination) if isinstance(destination, os.PathLike) else destination
    decline_if(not isinstance(path, str), "a file object, not a path")
    assert isinstance(path, str)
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
    # Whoever made an empty file, as `tempfile` does, may hold it open in another process.
    decline_if(old.st_size == 0 or _is_open(old), "a file that may be open")
    decline_if(not _is_writable(target), "a file that cannot be written")
    folder = target.parent.stat()
    new_group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
    is_ordinary = (old.st_uid, old.st_gid) == (os.geteuid(), new_group)
    decline_if(not is_ordinary or _has_attributes(target), "an owner or attributes to keep")
    is_dear = old.st_size > _MOST_TO_HOLD_TWICE and _core.is_in_memory(target.parent)
    decline_if(is_dear, "the old and the new file would both be in memory")


def _is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=True)


def _is_open(file: os.stat_result) -> bool:
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # closed since
            if os.path.samestat(os.fstat(int(descriptor)), file):
                return True
    return False


def _has_attributes(path: Path) -> bool:
    """Such as an access list. Those of the system's own, every new file gets."""
    try:
        names = os.listxattr(path)
    except OSError:
        return False
    return any(name.startswith(("user.", "system.posix_acl")) for name in names)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """An empty hidden file, which takes the place of `target` if the block ends well.

    It is named and locked like the writer's own, so the next save removes one that a kill leaves.
    """
    hidden = target.with_name(f".lowtide-{os.urandom(4).hex()}.partial")
    try:
        with hidden.open("xb") as file:
            with contextlib.suppress(OSError):  # no locks here
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with contextlib.suppress(OSError):  # no old file, or no permissions here
                hidden.chmod(stat.S_IMODE(target.stat().st_mode))
            yield hidden
            hidden.replace(target)
    finally:
        with contextlib.suppress(OSError):
            hidden.unlink()
