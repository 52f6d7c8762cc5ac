"""`save` and `sha256`."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lowtide import _core, _errors, _pickling, _safetensors, _tensors, _trees, _values, _writing
from lowtide._arguments import NO_NESTED_CAST, StrPath, as_path, check_floating
from lowtide._errors import UnsupportedError, UsageError
from lowtide._phase import phase
from lowtide._progress import ticking
from lowtide._stateful import state_of
from lowtide._writing import Item

_INDEX_SUFFIX = ".safetensors.index.json"
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
_FORMATS = {"safetensors": "safetensors", "torch": "torch", "pt": "torch"}
_USUAL_SHARD_BYTES = 5 * 10**9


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
        state: A dict of tensors, or a module or the like for its `state_dict()`. A torch file also
            takes any nested state that `torch.save` does.
        path: Its suffix picks the format: `.safetensors`; `.pt`, `.pth`, `.ckpt` or `.bin`; or
            `.safetensors.index.json` for shards beside it.
        format: "safetensors" or "torch", whatever the suffix.
        dtype: Floating tensors are cast to it on the way. Not for nested state.
        metadata: Text for the header of a safetensors file.
        max_shard_size: Bytes, or text such as "2GB". The default is 5 GB.
    """
    path = as_path(path)
    format = _format_of(path, format)
    check_floating(dtype)
    if max_shard_size is not None and format != "shards":
        raise UsageError(f"max_shard_size needs a path that ends in {_INDEX_SUFFIX}")
    with phase("save"), ticking(f"saving {path.name}") as ticker:
        state = state_of(state)
        if format == "torch":
            if metadata:
                raise UnsupportedError("a torch file has no metadata; put it in the state")
            if dtype is not None:
                _flat_items(state, dtype, NO_NESTED_CAST)
            records = _writing.torch_records(_pickling.pickled(state, dtype))
            _writing.write(_core.begin_zip(ticker, path, _writing.zip_listing(records)), records)
            return
        items = _flat_items(state, dtype, "only a torch file (.pt) can hold nested state")
        listing = [
            (name, item.size, *_safetensors.as_written(item.key, item.dtype, item.value.shape))
            for name, item in items.items()
        ]
        texts = _checked_metadata(metadata or {})
        if format == "shards":
            draft = _core.begin_shards(ticker, path, listing, texts, _shard_bytes(max_shard_size))
        else:
            draft = _core.begin_safetensors(ticker, path, listing, texts)
        _writing.write(draft, items)
        if format != "shards" and os.path.exists(index := f"{path}.index.json"):
            _errors.warn(f"{index} is older than {path.name}, and some loaders would take it")


def sha256(state: Any, *, dtype: torch.dtype | None = None) -> str:
    """The hexadecimal SHA-256 of the bytes that `save` would write for each tensor, in the sorted
    order of their keys."""
    check_floating(dtype)
    items = _flat_items(state_of(state), dtype, "sha256 takes a flat dict of tensors")
    digest = hashlib.sha256()
    buffer = bytearray(2**18)
    with ticking("hashing") as ticker, torch.no_grad():

        def take(piece: torch.Tensor, dtype: torch.dtype) -> None:
            view, element = _tensors.view_of(piece), _tensors.element_of(dtype)
            for first in range(0, piece.numel(), len(buffer) // dtype.itemsize):
                size = view.gather(first, buffer, element)
                digest.update(memoryview(buffer)[:size])
                ticker.tick(size)

        ticker.expect(sum(item.size for item in items.values()))
        pourer = _values.Pourer(take)
        for name in sorted(items):
            pourer.pour(*items[name])
    return digest.hexdigest()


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


def _shard_bytes(size: int | str | None) -> int:
    if size is None:
        return _USUAL_SHARD_BYTES
    count = _core.parse_size(size) if isinstance(size, str) else int(size)
    if count < 1:
        raise UsageError(f"max_shard_size must be above zero, not {size!r}")
    return min(count, 2**62)


def _check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise UnsupportedError(f"{what} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnsupportedError(f"{what} is not valid Unicode") from None


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    for name, text in metadata.items():
        _check_text(f"the metadata key {name!r}", name)
        _check_text(f"metadata[{name!r}]", text)
    return dict(metadata)


def _flat_items(state: Any, dtype: torch.dtype | None, rule: str) -> dict[str, Item]:
    if not isinstance(state, Mapping):
        raise UnsupportedError(f"the state is a {type(state).__name__}, not a dict: {rule}")
    items = {}
    for name, value in state.items():
        key = _trees.child_key("state", name)
        if not isinstance(value, _values.Value):
            raise UnsupportedError(f"{key} is a {type(value).__name__}, not a tensor: {rule}")
        _check_text(f"the key {name!r}", name)
        _values.check_streamable(key, value)
        items[name] = Item(key, value, _written_dtype(key, value, dtype))
    return items


def _written_dtype(key: str, value: _values.Value, dtype: torch.dtype | None) -> torch.dtype:
    written = _tensors.cast_to(dtype, value.dtype)
    if written != value.dtype and _safetensors.PAIRED in (written, value.dtype):
        raise UnsupportedError(f"{key} cannot be cast from {value.dtype} to {dtype}")
    return written
