"""accelerate's `checkpoint_N` folders, of which a job prunes only its own."""

import re
import shutil
from pathlib import Path

from lowtide import _core
from lowtide._errors import UsageError
from lowtide._io.progress import silent_progress
from lowtide.integrations._staged_folder import has_visible_files

NUMBERED = re.compile(r"checkpoint_(\d+)")


class NumberedFolders:
    """A job's own folders are those that it saved, and those beside the one that it loaded."""

    def __init__(self) -> None:
        self._own: set[Path] = set()
        self._claimed: _core.CheckpointFolder | None = None

    def note_loaded(self, folder: Path) -> None:
        self._own.update(_numbered_in(folder.parent))

    def claim(self, target: Path) -> None:
        """Raises if another job is saving beside `target`, or has got as far."""
        for other, number in _numbered_in(target.parent).items():
            is_taken = other.name == target.name and _holds_a_save(other)
            if is_taken or (other not in self._own and number > _number(target)):
                raise UsageError(
                    f"{other} exists: resume first, or give each job its own project_dir"
                )
        if self._claimed is None:  # only once: a kill may leave its lock file among the folders
            folder = _core.CheckpointFolder(target.parent.absolute(), None)
            folder.claim(silent_progress())
            self._claimed = folder

    def prune(self, newest: Path, limit: int | None) -> None:
        newest = newest.resolve()
        if limit is not None:
            others = [folder for folder in _numbered_in(newest.parent) if folder in self._own]
            for folder in sorted(others, key=_number, reverse=True)[max(limit - 1, 0) :]:
                if folder != newest and not folder.is_symlink():
                    # Mountpoint refuses to remove a folder, which goes with its last file.
                    shutil.rmtree(folder, ignore_errors=True)
                    if any(path.is_file() for path in folder.rglob("*")):
                        shutil.rmtree(folder)  # for its error
                    self._own.remove(folder)
        self._own.add(newest)


def newest_in(parent: Path) -> str | None:
    newest_first = sorted(_numbered_in(parent), key=_number, reverse=True)
    return next(map(str, filter(_holds_a_save, newest_first)), None)


def _holds_a_save(folder: Path) -> bool:
    return has_visible_files(folder) or _core.whole_copy_of(folder) is not None


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("_")[2])


def _numbered_in(parent: Path) -> dict[Path, int]:
    paths = parent.resolve().glob("checkpoint_*")
    return {path: _number(path) for path in paths if NUMBERED.fullmatch(path.name)}
