"""Commits what a framework writes to a folder as a whole."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lowtide import _core, _errors
from lowtide._errors import UnsupportedError
from lowtide._phase import phase
from lowtide._progress import ticking

_SHARD_NUMBER = re.compile(r"(-[0-9a-f]{8})?-\d{5,9}-of-\d{5,9}")
_INDEX = re.compile(r"(.*)\.safetensors\.index(\..+)?\.json")


@contextlib.contextmanager
def staged(
    target: Path,
    *,
    home: Path | None = None,
    is_stale: Callable[[str, Path], bool] = lambda name, fresh: False,
) -> Iterator[Path]:
    """Gives an empty folder, whose files join the target's if the block ends well.

    Earlier shards of the same weights go, as do the files that `is_stale` picks by name.
    """
    with (
        phase("save"),
        ticking(f"saving {target.name}") as ticker,
        contextlib.closing(_core.FolderDraft(ticker, target, home)) as draft,
    ):
        fresh = draft.path()
        yield fresh
        if any(path != fresh for path in fresh.parent.iterdir()):
            raise UnsupportedError(f"this save also writes beside {target}, so it cannot be atomic")
        stale = [Path(name) for name in _file_names(target) if is_stale(name, fresh)]
        warnings = draft.commit([*stale, *_superseded_weights(fresh, target)])
    for warning in warnings:
        _errors.warn(warning)


def _file_names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.is_dir()] if folder.is_dir() else []


def _superseded_weights(fresh: Path, target: Path) -> Iterable[Path]:
    """A loader would prefer an old single file to a new index, or the other way round."""
    for folder in {path.parent.relative_to(fresh) for path in fresh.rglob("*.safetensors")}:
        written = set(map(_weights_named_by, _file_names(fresh / folder))) - {None}
        old = _file_names(target / folder)
        yield from (folder / name for name in old if _weights_named_by(name) in written)


def _weights_named_by(file_name: str) -> str | None:
    """Such as "model.fp16", for a single file, a shard or an index."""
    if index := _INDEX.fullmatch(file_name):
        return index[1] + (index[2] or "")
    if file_name.endswith(".safetensors"):
        return _SHARD_NUMBER.sub("", file_name.removesuffix(".safetensors"))
    return None
