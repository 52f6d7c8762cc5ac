"""Tells which files make up one checkpoint, so that it counts as one save or one load."""

from __future__ import annotations

import os

_MOST_FILES = 4096


class Checkpoint:
    """Files in one folder and the folders directly in it, with none of them twice."""

    def __init__(self, path: str) -> None:
        self._paths = {path}
        self._folders = {os.path.dirname(path)}
        self._root = os.path.dirname(path)

    def takes(self, path: str) -> bool:
        """Adds the file if it belongs."""
        if path in self._paths or len(self._paths) >= _MOST_FILES:
            return False
        folders = {*self._folders, os.path.dirname(path)}
        root = os.path.commonpath(list(folders))
        # Once it has files at its top, a folder beside or above it holds another checkpoint.
        has_top = len(self._paths) > 1 and self._root in self._folders
        if has_top and root != self._root:
            return False
        if any(root not in (folder, os.path.dirname(folder)) for folder in folders):
            return False
        self._paths.add(path)
        self._folders, self._root = folders, root
        return True


class Checkpoints:
    def __init__(self) -> None:
        self._latest: Checkpoint | None = None
        self._progress: object = None

    def is_continued_by(self, path: str | None, progress: object) -> bool:
        """`progress` is whatever changes when the job has done something else in between."""
        latest, self._latest = self._latest, None
        if path is None:
            return False
        try:
            path = os.path.abspath(path)
        except OSError:  # the working directory is gone
            return False
        goes_on = latest is not None and progress == self._progress and latest.takes(path)
        self._latest = latest if goes_on else Checkpoint(path)
        self._progress = progress
        return goes_on
