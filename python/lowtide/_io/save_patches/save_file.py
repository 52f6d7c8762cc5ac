"""The patch for safetensors' `save_file`."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowtide import _core
from lowtide._io.progress import silent_progress
from lowtide._io.safetensors_dtypes import PACKED_FLOAT4, sort_order
from lowtide._io.save_patches import declining
from lowtide._io.save_patches.declining import CatchFailure, decline_if
from lowtide._io.saving import plan
from lowtide._io.saving.collect import TensorRecord
from lowtide._io.saving.stream import stream
from lowtide._state import CPU, lazy_values, tensor_info

_KNOWN_ARGUMENTS = {"tensors", "filename", "metadata"}
_LENGTH_BYTES = 8

Metadata = dict[str, str] | None


def prepare(
    original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], str | None]:
    arguments = declining.given_arguments(original, args, kwargs)
    decline_if(arguments.keys() - _KNOWN_ARGUMENTS, "an unknown option")
    tensors, metadata = arguments["tensors"], arguments.get("metadata")
    target = declining.replaceable_target(arguments["filename"])
    # Some releases of safetensors write through a link, and others replace it.
    decline_if(os.path.islink(arguments["filename"]), "a symbolic link")
    declining.check_no_dispatch_mode()
    _check_tensors(tensors)
    declining.rate_limit(sum(tensor.nbytes for tensor in tensors.values()))

    def write() -> str | None:
        with CatchFailure() as streaming:
            _stream(original, tensors, target, metadata)
        if streaming.failure is not None:
            original(*args, **kwargs)
        return streaming.failure

    return write


def _check_tensors(tensors: Any) -> None:
    decline_if(not (isinstance(tensors, dict) and tensors), "not a dict of tensors")
    for name, tensor in tensors.items():
        is_plain = isinstance(name, str) and type(tensor) in tensor_info.PLAIN_CLASSES
        decline_if(not is_plain, "not a dict of plain tensors")
        lazy_values.check_streamable(name, tensor)
        is_verbatim = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        decline_if(not is_verbatim or tensor.dtype == PACKED_FLOAT4, "an unusual layout")
    groups = sys.modules["safetensors.torch"]._find_shared_tensors(tensors)
    decline_if(any(len(names) > 1 for names in groups), "tensors that share memory")


def _stream(
    original: Callable[..., None], tensors: dict[str, Tensor], target: Path, metadata: Metadata
) -> None:
    names = sorted(tensors, key=lambda name: (-sort_order(tensors[name].dtype), name))
    records = {name: TensorRecord(name, tensors[name], tensors[name].dtype) for name in names}
    listing = plan.safetensors_listing(records)
    # The header is edited after the writer's commit, so that commit goes to a second hidden file.
    with closing(_core.StagedFile(target)) as hidden:
        # A tiny save lets the original check the dtypes and metadata, and set the file's mode.
        dtypes = {record.dtype for record in records.values()}
        samples = {str(dtype): torch.empty(1, dtype=dtype, device=CPU) for dtype in dtypes}
        original(samples, str(hidden.path()), metadata)

        progress = silent_progress()
        staged = _core.begin_safetensors(progress, hidden.path(), listing, metadata or {}, False)
        with closing(staged):  # holds the file's lock until the last rename
            stream(records, staged)
            staged.commit()
            _restore_metadata(hidden.path(), metadata)
            hidden.commit(sync=True)


def _restore_metadata(path: Path, metadata: Metadata) -> None:
    """Removes the checksums and format that lowtide's writer adds, which the job would see."""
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
