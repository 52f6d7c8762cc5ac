"""Stands in for safetensors' `save_file`."""

import contextlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowtide import _core, _safetensors, _tensors, _values, _writing
from lowtide._stand_ins import declining
from lowtide._stand_ins.declining import Attempt, decline_if
from lowtide._stand_ins.replacing import replaceable, replacing

_KNOWN_ARGUMENTS = {"tensors", "filename", "metadata"}
_LENGTH_BYTES = 8

Metadata = dict[str, str] | None


def prepare(
    original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], str | None]:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    decline_if(given.keys() - _KNOWN_ARGUMENTS, "an unknown option")
    tensors, metadata = given["tensors"], given.get("metadata")
    target = replaceable(given["filename"])
    # Some releases write through a link, and others replace it.
    decline_if(os.path.islink(given["filename"]), "a symbolic link")
    declining.decline_under_modes()
    _check(tensors)
    declining.decline_if_small_and_frequent(sum(tensor.nbytes for tensor in tensors.values()))

    def finish() -> str | None:
        with Attempt() as streaming:
            _stream(original, tensors, target, metadata)
        if streaming.failure is not None:
            original(*args, **kwargs)
        return streaming.failure

    return finish


def _check(tensors: Any) -> None:
    decline_if(not (isinstance(tensors, dict) and tensors), "not a dict of tensors")
    for name, tensor in tensors.items():
        is_plain = isinstance(name, str) and type(tensor) in (Tensor, torch.nn.Parameter)
        decline_if(not is_plain, "not a dict of plain tensors")
        _values.check_streamable(name, tensor)
        is_verbatim = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        decline_if(not is_verbatim or tensor.dtype == _safetensors.PAIRED, "an unusual layout")
    groups = sys.modules["safetensors.torch"]._find_shared_tensors(tensors)
    decline_if(any(len(names) > 1 for names in groups), "tensors that share memory")


def _stream(
    original: Callable[..., None], tensors: dict[str, Tensor], target: Path, metadata: Metadata
) -> None:
    items = {
        name: _writing.Item(name, tensors[name], tensors[name].dtype)
        for name in sorted(
            tensors, key=lambda name: (-_safetensors.rank_of(tensors[name].dtype), name)
        )
    }
    listing = [
        (name, item.size, *_safetensors.as_written(name, item.dtype, item.value.shape))
        for name, item in items.items()
    ]
    with contextlib.ExitStack() as until_renamed, replacing(target) as hidden:
        # A rehearsal: the installed release vets the dtypes and the metadata, and sets the mode.
        dtypes = {item.dtype for item in items.values()}
        samples = {str(dtype): torch.empty(1, dtype=dtype, device=_tensors.CPU) for dtype in dtypes}
        original(samples, str(hidden), metadata)

        ticker = _core.Ticker(lambda _done, _total: None)
        draft = _core.begin_safetensors(ticker, hidden, listing, metadata or {})
        until_renamed.callback(draft.close)  # it holds the file's lock
        _writing.commit(draft, items)
        _restore_metadata(hidden, metadata)
    _sync(target.parent)


def _restore_metadata(path: Path, metadata: Metadata) -> None:
    """The writer adds its checksums and a format, which the job's readers would see."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        header = {**json.loads(file.read(length)), "__metadata__": metadata}
        if metadata is None:
            del header["__metadata__"]
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        decline_if(len(text) > length, "metadata that lowtide reserves")
        file.seek(_LENGTH_BYTES)
        file.write(text.ljust(length))
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    with contextlib.suppress(OSError):  # the file is in place, which is all the original promises
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
