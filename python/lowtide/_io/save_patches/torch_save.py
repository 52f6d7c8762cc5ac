"""The patch for `torch.save`. torch does the pickling, once; lowtide writes only the zip file."""

import errno
import functools
import os
import pickle
import shutil
import types
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch import UntypedStorage, serialization

from lowtide import _core
from lowtide._io.progress import silent_progress
from lowtide._io.save_patches import declining
from lowtide._io.save_patches.declining import CatchFailure, decline_if
from lowtide._io.saving import plan
from lowtide._io.saving.collect import TensorRecord
from lowtide._io.saving.stream import stream
from lowtide._state import tensor_info

_KNOWN_ARGUMENTS = {"obj", "f", "pickle_protocol"}
_PLAIN_DEVICES = ("cpu", "cuda", "xpu")  # their storages are plain bytes
_ALIGNMENT = 64
_PADDING_RECORDS = (".format_version", ".storage_alignment")  # they describe torch's own padding
_DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_ROOM_FOR_HEADERS = 2**20

_TorchRecords = dict[str, bytes | UntypedStorage]


def prepare(
    original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], str | None]:
    """Declines as early as possible, before any of the job's objects has been pickled."""
    given = declining.given_arguments(original, args, kwargs)
    target = declining.replaceable_target(given["f"])
    decline_if(not given.pop("_use_new_zipfile_serialization", True), "the legacy format")
    decline_if("pickle_module" in given, "a custom pickle module")
    decline_if(given.keys() - _KNOWN_ARGUMENTS, "a private option")
    decline_if(serialization._serialization_tls.skip_data, "skip_data")
    alignment = getattr(serialization, "_get_storage_alignment", lambda: _ALIGNMENT)()
    decline_if(alignment != _ALIGNMENT, "a custom alignment")
    name = os.path.basename(given["f"])
    decline_if(name.rfind(".") == 0 or "\\" in name, "a name that torch may refuse")
    declining.check_no_dispatch_mode()
    _check_torch_internals()
    protocol = given.get("pickle_protocol", serialization.DEFAULT_PROTOCOL)
    return lambda: _write(_records_of(given["obj"], protocol), target, os.fspath(given["f"]))


@functools.cache
def _check_torch_internals() -> None:
    """`_records_of` relies on torch's internals. This fails first if they have changed."""
    storage = UntypedStorage(1)
    decline_if(_records_of(storage, 2).get("data/0") is not storage, "an unknown torch")


def _records_of(state: object, protocol: int) -> _TorchRecords:
    """The records that torch would write, with references to the storages instead of copies."""
    records: _TorchRecords = {}
    storages: dict[str, UntypedStorage] = {}

    class Pickler(pickle.Pickler):
        def __init_subclass__(cls) -> None:
            """Wraps `persistent_id` of torch's subclass, to learn the key of each storage."""
            identify = cls.persistent_id

            def persistent_id(self: Any, value: Any) -> Any:
                identity = identify(self, value)
                if identity is not None:
                    storages[f"data/{identity[2]}"] = getattr(value, "_untyped_storage", value)
                return identity

            cls.persistent_id = persistent_id  # type: ignore[method-assign]

    def write_record(name: str, data: bytes | str, _size: int) -> None:
        if not records:  # pickling is over; stop torch from copying storages to the CPU
            stack.enter_context(serialization.skip_data())
        records[name] = data.encode() if isinstance(data, str) else data

    def write_record_metadata(name: str, _size: int) -> None:
        records[name] = storages[name]

    archive = types.SimpleNamespace(
        write_record=write_record, write_record_metadata=write_record_metadata
    )
    with ExitStack() as stack:
        # `Pickler` is in a reference cycle, like any class, and would keep the storages alive.
        stack.callback(storages.clear)
        serialization._save(state, archive, types.SimpleNamespace(Pickler=Pickler), protocol, False)
    return records


def _write(records: _TorchRecords, target: Path, path: str) -> str | None:
    size = sum(map(_size_of, records.values()))
    with CatchFailure() as streaming:
        declining.rate_limit(size)
        _stream(records, target)
    if streaming.failure is None:
        return None

    if not _fits_only_in_place(size, target):
        try:
            # If the disk fails, the job gets torch's own error and keeps its old file.
            with closing(_core.StagedFile(target)) as hidden:
                _write_with_torch(records, str(hidden.path()))
                hidden.commit(sync=False)
        except OSError as error:
            if error.errno is None or error.errno in _DISK_FAILURES:
                raise
        else:
            return streaming.failure
    _write_with_torch(records, path)
    return streaming.failure


def _size_of(record: bytes | UntypedStorage) -> int:
    return len(record) if isinstance(record, bytes) else record.nbytes()


def _stream(records: _TorchRecords, target: Path) -> None:
    planned: plan.Records = {
        name: record if isinstance(record, bytes) else _tensor_record(name, record)
        for name, record in records.items()
        if name not in _PADDING_RECORDS
    }
    planned["version"] = b"3\n"
    progress = silent_progress()
    with closing(_core.begin_zip(progress, target, plan.zip_listing(planned))) as staged:
        stream(planned, staged)
        staged.commit()


def _tensor_record(name: str, storage: UntypedStorage) -> TensorRecord:
    device = storage.device
    decline_if(device.type not in _PLAIN_DEVICES, f"a storage on {device.type}")
    return TensorRecord(name, tensor_info.storage_bytes(storage), torch.uint8)


def _fits_only_in_place(size: int, target: Path) -> bool:
    try:
        free, old = shutil.disk_usage(target.parent).free, target.stat().st_size
    except OSError:
        return False
    return free - _ROOM_FOR_HEADERS < size <= free + old


def _write_with_torch(records: _TorchRecords, path: str) -> None:
    with serialization._open_zipfile_writer(path) as archive:
        for name, record in records.items():
            data = record if isinstance(record, bytes) else record.cpu()
            archive.write_record(name, data, _size_of(record))
