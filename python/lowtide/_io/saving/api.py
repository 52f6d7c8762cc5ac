"""`save` and `sha256`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from lowtide import _core
from lowtide._errors import UnsupportedError, UsageError
from lowtide._io.arguments import StrPath, as_path, check_floating
from lowtide._io.progress import progress_bar
from lowtide._io.saving import collect, plan
from lowtide._io.saving.commit import commit, warn_of_older_index
from lowtide._io.saving.stream import sha256_of, stream
from lowtide._phase import phase
from lowtide._state.stateful import state_of

_INDEX_SUFFIX = ".safetensors.index.json"
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
_FORMATS = {"safetensors": "safetensors", "torch": "torch", "pt": "torch"}


def save(
    state: Any,
    path: StrPath,
    *,
    format: str | None = None,
    dtype: torch.dtype | None = None,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
) -> None:
    """Saves `state` atomically and durably, through a few MiB of buffers.

    Args:
        state: A dict of tensors, or an object with a `state_dict()`, such as a module. A torch
            file also takes any nested state that `torch.save` does.
        path: Its suffix picks the format: `.safetensors`; `.pt`, `.pth`, `.ckpt` or `.bin`; or
            `.safetensors.index.json` for shards next to that index.
        format: "safetensors" or "torch", whatever the suffix.
        dtype: Floating-point tensors are cast to it as they are written. Not for nested state.
        metadata: Text for the header of a safetensors file.
        max_shard_size: Bytes, or text such as "2GB". The default is 5 GB.

    Raises:
        UnsupportedError: The format cannot hold one of the values.
    """
    path = as_path(path)
    format = _format_of(path, format)
    check_floating(dtype)
    if max_shard_size is not None and format != "shards":
        raise UsageError(f"max_shard_size needs a path that ends in {_INDEX_SUFFIX}")
    with phase("save"), progress_bar(f"saving {path.name}") as progress:
        state = state_of(state)
        if format == "torch":
            if metadata:
                raise UnsupportedError("a torch file has no metadata; put it in the state")
            pickled = collect.nested_state(state, dtype, collect.plain_twin(state))
            records = plan.torch_records(pickled)
            stream_and_commit(records, _core.begin_zip(progress, path, plan.zip_listing(records)))
            return

        tensors = collect.flat_state(state, dtype, "only a torch file (.pt) can hold nested state")
        listing = plan.safetensors_listing(tensors)
        metadata = collect.metadata(metadata or {})
        repeatable = plan.is_repeatable(tensors)
        if format == "shards":
            max_bytes = plan.max_shard_bytes(max_shard_size)
            staged = _core.begin_shards(progress, path, listing, metadata, max_bytes, repeatable)
            stream_and_commit(tensors, staged)
        else:
            staged = _core.begin_safetensors(progress, path, listing, metadata, repeatable)
            stream_and_commit(tensors, staged)
            warn_of_older_index(path)


def stream_and_commit(records: Mapping[str, plan.Record], staged: _core.Save) -> None:
    """The last two stages of a save. `staged` is closed, whether or not they succeed."""
    with closing(staged):
        stream(records, staged)
        commit(staged)


def sha256(state: Any, *, dtype: torch.dtype | None = None) -> str:
    """The hexadecimal SHA-256 of the tensors' bytes, in the sorted order of their keys.

    Args:
        state: A flat dict of tensors, or an object whose `state_dict()` is one.
        dtype: Floating-point tensors are hashed as `save` would cast them.
    """
    check_floating(dtype)
    tensors = collect.flat_state(state_of(state), dtype, "sha256 takes a flat dict of tensors")
    with progress_bar("hashing") as progress:
        progress.add_total(sum(record.size for record in tensors.values()))
        return sha256_of((tensors[name] for name in sorted(tensors)), progress)


def _format_of(path: Path, format: str | None) -> str:
    name = path.name.lower()
    if format is not None and format not in _FORMATS:
        raise UsageError(f"format must be 'safetensors' or 'torch', not {format!r}")
    if name.endswith(_INDEX_SUFFIX):
        if format not in (None, "safetensors"):
            raise UsageError(f"{path.name} names safetensors shards, but format is {format!r}")
        return "shards"
    if format is not None:
        return _FORMATS[format]
    if name.endswith(".safetensors"):
        return "safetensors"
    if name.endswith(_TORCH_SUFFIXES):
        return "torch"
    raise UsageError(
        f"cannot tell the format of {path.name!r}: end it in .safetensors, {_INDEX_SUFFIX}, "
        f"{', '.join(_TORCH_SUFFIXES)}, or pass format='safetensors' or format='torch'"
    )
