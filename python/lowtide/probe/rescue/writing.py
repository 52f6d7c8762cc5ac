"""Writes a rescue's files and folders, so that each is whole or absent."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from shutil import copyfile, rmtree  # by name: save_site replaces shutil.rmtree
from time import time
from typing import Any

from ..environment import has_lowtide_package
from ..system import exchange_paths, replace_path, sync_path

_STAGING_PREFIX = ".lowtide-rescue-"
_MAX_SAVE_SECONDS = 3600
_MERGE_FOLDER = "integrations._hidden_folder", "merge_folder"
# gcsfuse gives EMFILE for a folder with more files than it will rename.
_REFUSALS = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EXDEV, errno.EEXIST, errno.EMFILE)


def import_from_package(module: str, name: str) -> Any:
    """None if the package is missing or broken: it may have been built for another machine."""
    try:
        return getattr(import_module(f"lowtide.{module}"), name) if has_lowtide_package() else None
    except Exception:
        return None


def save_file(state: object, path: str) -> None:
    """Prefers `lowtide.save`, whose memory use is bounded."""
    if (save := import_from_package("_io.saving.api", "save")) is not None:
        try:
            save(state, path)
        except sys.modules["lowtide"].UnsupportedError:
            pass
        else:
            return
    temporary = path + ".part"
    try:
        with open(temporary, "wb") as file:
            sys.modules["torch"].save(state, file)
        commit(temporary, path)
    finally:
        remove(temporary)


def commit(new: str, target: str) -> None:
    """Puts a file or a folder in the place of `target`, once all of it is on the disk."""
    for path in (*_files_in(new), *(folder for folder, _, _ in os.walk(new))):
        sync_path(path)
    parent = os.path.dirname(os.path.abspath(target))
    os.makedirs(parent, exist_ok=True)
    if os.path.isdir(new) and os.path.islink(target):
        os.remove(target)
    is_in_use = os.path.isdir(target) and not os.path.islink(target) and os.listdir(target)
    if is_in_use or not _try_rename(new, target):
        merge = os.path.isdir(new) and import_from_package(*_MERGE_FOLDER)
        if merge:
            merge(new, target, os.path.dirname(os.path.dirname(new)))
        elif is_in_use:
            _replace_folder(new, target)
        else:
            _replace_in_steps(new, target)
    sync_path(parent)


def _try_rename(new: str, target: str) -> bool:
    """False if the file system refuses, as a mounted object store may."""
    try:
        replace_path(new, target)
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        return False
    return True


def _move(source: str, target: str) -> None:
    """`target` must not exist. A loader looks for JSON files first, so they are moved last."""
    if _try_rename(source, target):
        return
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        for name in sorted(os.listdir(source), key=lambda name: name.endswith(".json")):
            _move(os.path.join(source, name), os.path.join(target, name))
    else:
        copyfile(source, target)
    with suppress(OSError):
        remove(source)


def _replace_in_steps(new: str, target: str) -> None:
    """Moves the old target aside first, so that a kill or a failure leaves it there."""
    old = target + ".replaced"
    if os.path.lexists(target):
        remove(old)
        _move(target, old)
    _move(new, target)
    remove(old)


def _replace_folder(new: str, target: str) -> None:
    """Keeps the target's other files: a job may save its state into its output folder."""
    names = set(os.listdir(target)) - set(os.listdir(new))
    if any(os.path.isdir(os.path.join(target, name)) for name in names):
        for name in os.listdir(new):  # too much to move, so each file is replaced in one step
            commit(os.path.join(new, name), os.path.join(target, name))
        return
    for name in names:
        try:
            os.link(os.path.join(target, name), os.path.join(new, name), follow_symlinks=False)
        except OSError:
            copyfile(os.path.join(target, name), os.path.join(new, name), follow_symlinks=False)
    swap_folders(new, target)


def swap_folders(new: str, target: str) -> None:
    if not exchange_paths(new, target):
        _replace_in_steps(new, target)
    remove(new)


@contextmanager
def staging_in(parent: str, name: str, *, is_owner: bool = True) -> Iterator[str]:
    """A hidden folder for the checkpoint `name`, the same on every rank. Its owner removes it.

    The jobs of a sweep may share `parent`, and all get SIGTERM at once."""
    folder = os.path.join(parent, _STAGING_PREFIX + name)
    if is_owner:
        _clear_leftovers(parent)
    os.makedirs(folder, exist_ok=True)
    try:
        yield folder
    finally:
        if is_owner:
            remove(folder)


def _clear_leftovers(parent: str) -> None:
    """Removes the staging folders of rescues that were killed."""
    with suppress(OSError):
        for name in os.listdir(parent):
            path = os.path.join(parent, name)
            is_staging = name.startswith(_STAGING_PREFIX)
            if is_staging and os.path.getmtime(path) < time() - _MAX_SAVE_SECONDS:
                remove(path)


def remove(path: str) -> None:
    if os.path.isdir(path):
        rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.remove(path)


def size_of(path: str) -> int:
    return sum(map(os.path.getsize, _files_in(path)))


def _files_in(path: str) -> list[str]:
    found = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    return [file for file in (*found, path) if os.path.isfile(file)]
