"""Folders that appear and vanish in one step, for a job that does not know of lowtide."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from lowtide import _core
from lowtide._io.progress import silent_progress
from lowtide._io.save_patches.declining import CatchFailure, decline_if
from lowtide.integrations._folder_writers import FolderWriters
from lowtide.integrations._staged_folder import superseded_weights

# `push_to_hub` uploads the run's folder in the background, except names that begin with _.
NOT_UPLOADED = "_lowtide"
_FAILING_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


class HiddenFolder:
    """Stands in for `target` while the ranks write, as a context manager. Without a `commit`, the
    target stays as it was.

    Attributes:
        path: Where this rank must write. It has the target's name, which some jobs parse.
        fallback: Why `path` is the target itself, if it is.
        seconds: The time that lowtide has added to the save.
    """

    refusal: str | None = None  # once set, no later save is tried either

    def __init__(self, target: Path, home: Path | None, grace: float) -> None:
        """The hidden folder goes in `home`, or else beside the target. For `grace`, see
        `FolderWriters.await_others`."""
        self.path = self.target = target
        self.fallback: str | None = None
        self.seconds = 0.0
        self.is_committed = False
        self.writers = FolderWriters(target)
        self._home = home
        self._grace = grace
        self._staged: _core.StagedFolder | None = None
        self._has_adopted = False

    def __enter__(self) -> "HiddenFolder":
        with self._timed():
            if not self.writers.is_leader:
                self.path = self.writers.join() or self.target
                return self
            with CatchFailure() as caught:
                self._stage()
            if caught.failure is not None:
                self.fallback = caught.failure
                self._close()
            self.writers.invite(None if self.fallback else self.path)
        return self

    def adopt_target(self) -> None:
        """Hides a target that the job has made ready for the save, and that a resume would pick."""
        is_in_use = self.target.is_symlink() or Path.cwd().is_relative_to(self.target.resolve())
        if self._staged and self.writers.is_alone and not is_in_use:
            with contextlib.suppress(OSError):  # the target may not exist
                self.target.rename(self.path)
                self._has_adopted = True

    def commit(self) -> None:
        if self.is_committed:
            return
        self.is_committed = True
        with self._timed():
            if self._staged is None:
                self.writers.leave(has_failed=False)
            else:
                self.writers.await_others(self._grace)
                self._put_in_place(self._staged)
                self._close()
        self.path = self.target

    def __exit__(self, *exception: object) -> None:
        if self._has_adopted and not self.is_committed:
            with contextlib.suppress(OSError):
                self.path.rename(self.target)
        self.writers.leave(has_failed=True)
        self._close()

    def _stage(self) -> None:
        decline_if(self.refusal, self.refusal or "")
        decline_if(not has_room_for_a_copy(self.target), "no room for the old and the new folder")
        place = next(filter(Path.is_dir, self.target.parents))
        decline_if(not _core.can_replace_in(place), "a file system that cannot rename")
        self._staged = _stage(self.target, self._home)
        path = self._staged.path().with_name("job") / self.target.name
        path.mkdir(parents=True)
        self.path = path

    def _put_in_place(self, staged: _core.StagedFolder) -> None:
        written, beside = self.path, self.path.parent
        try:
            staged.commit(list(superseded_weights(written, self.target)), written)
        except OSError as error:
            if error.errno in _FAILING_DISK or not written.exists():
                raise
            # Mounted object stores take new files, but may refuse to rename or sync them.
            HiddenFolder.refusal = self.fallback = "a file system that cannot rename folders"
            _move_files(written, self.target)
        _move_files(beside, self.target.parent)  # what the job wrote beside the folder

    def _close(self) -> None:
        staged, self._staged = self._staged, None
        if staged is not None:
            staged.close()
            self.writers.announce_end()

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds += time.monotonic() - started


def has_room_for_a_copy(folder: Path) -> bool:
    if not folder.is_dir():
        return True
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return shutil.disk_usage(folder).free > 1.05 * sum(os.lstat(path).st_size for path in paths)


def is_hidden(path: Path) -> bool:
    """Whether lowtide itself is staging the folder, as a rescue or `add_hooks` does."""
    return any(part.startswith(".lowtide-") for part in path.parts)


def remove_at_once(path: str) -> bool:
    """False, with nothing done, if the folder cannot be moved out of sight."""
    folder = Path(path).absolute()
    if is_hidden(folder) or folder.is_symlink() or not folder.is_dir():
        return False
    # accelerate's `load_state` takes anything in its `checkpoints` for a checkpoint.
    is_numbered_by_accelerate = folder.parent.name == "checkpoints" and "_" in folder.name
    home = folder.parent.parent if is_numbered_by_accelerate else folder.parent / NOT_UPLOADED
    with (
        CatchFailure() as caught,
        contextlib.closing(_stage(folder, home if home.is_dir() else None)) as staged,
    ):
        folder.rename(staged.path())
    return caught.failure is None


def merge_folder(source: str, target: str, home: str) -> None:
    """Commits a folder that a rescue has written. It is hidden in `home` meanwhile."""
    with contextlib.closing(_stage(Path(target), Path(home))) as staged:
        _move_files(Path(source), staged.path())
        staged.commit(list(superseded_weights(staged.path(), Path(target))), staged.path())


def clear_leftovers(home: Path) -> None:
    """Staging a folder removes those of killed jobs, which no longer hold their locks."""
    with CatchFailure():
        if any(home.glob(".lowtide-*.staging")):
            _stage(home / f"clearing-{os.getpid()}", None).close()


def _stage(target: Path, home: Path | None) -> _core.StagedFolder:
    return _core.StagedFolder(silent_progress(), target, home)


def _move_files(source: Path, target: Path) -> None:
    for path in list(source.iterdir()):
        target.mkdir(exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            _move_files(path, target / path.name)
        else:
            shutil.move(path, target / path.name, copy_function=shutil.copyfile)
