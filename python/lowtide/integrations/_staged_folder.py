"""Commits the files that a framework writes to a folder atomically."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lowtide import _core
from lowtide._errors import UnsupportedError, warn
from lowtide._io.progress import progress_bar
from lowtide._phase import phase

_SHARD_NUMBER = re.compile(r"(-[0-9a-f]{8})?-\d{5,9}-of-\d{5,9}")
_INDEX = re.compile(r"(.*)\.safetensors\.index(\..+)?\.json")


@contextlib.contextmanager
def staged_folder(
    target: Path,
    *,
    home: Path | None = None,
    is_stale: Callable[[str, Path], bool] = lambda name, staging: False,
) -> Iterator[Path]:
    """Yields an empty folder, whose files are merged into `target` if the block succeeds.

    The commit removes earlier shards of the same weights, and the files that `is_stale` picks.
    """
    with (
        phase("save"),
        progress_bar(f"saving {target.name}") as progress,
        contextlib.closing(_core.StagedFolder(progress, target, home)) as staged,
    ):
        staging = staged.path()
        yield staging
        if any(path != staging for path in staging.parent.iterdir()):
            raise UnsupportedError(f"this save also writes beside {target}, so it cannot be atomic")
        stale = [Path(name) for name in _file_names(target) if is_stale(name, staging)]
        warnings = staged.commit([*stale, *superseded_weights(staging, target)], staging)
    for warning in warnings:
        warn(warning)


def has_visible_files(folder: Path) -> bool:
    """Where folders cannot be renamed, a kill may leave one with only subfolders and lock files."""
    return any(path.is_file() for path in folder.rglob("[!.]*"))


def _file_names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.is_dir()] if folder.is_dir() else []


def superseded_weights(staging: Path, target: Path) -> Iterable[Path]:
    """Old files and indexes of the same weights, which a loader could prefer to the new ones."""
    for folder in {path.parent.relative_to(staging) for path in staging.rglob("*.safetensors")}:
        written = set(map(_weights_named_by, _file_names(staging / folder))) - {None}
        old = _file_names(target / folder)
        yield from (folder / name for name in old if _weights_named_by(name) in written)


def _weights_named_by(file_name: str) -> str | None:
    """The weights that a single file, shard or index belongs to, such as "model.fp16"."""
    if index := _INDEX.fullmatch(file_name):
        return index[1] + (index[2] or "")
    if file_name.endswith(".safetensors"):
        return _SHARD_NUMBER.sub("", file_name.removesuffix(".safetensors"))
    return None
