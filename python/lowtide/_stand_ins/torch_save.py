"""Stands in for `torch.save`. torch itself pickles, once, so only the container is lowtide's."""

import contextlib
import errno
import functools
import inspect
import os
import pickle
import shutil
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import UntypedStorage, serialization

from lowtide import _core, _writing
from lowtide._stand_ins import declining
from lowtide._stand_ins.declining import Attempt, decline_if
from lowtide._stand_ins.replacing import replaceable, replacing

_KNOWN_ARGUMENTS = {"obj", "f", "pickle_module", "pickle_protocol"}
_PLAIN_DEVICES = ("cpu", "cuda", "xpu")  # whose storages are simply their bytes
_ALIGNMENT = 64
_PROMISES_OF_PADDING = (".format_version", ".storage_alignment")
_DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_ROOM_FOR_HEADERS = 2**20

Records = dict[str, bytes | UntypedStorage]

_signature_of = functools.cache(inspect.signature)


def prepare(
    original: Callable[..., None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], str | None]:
    """Declines what it can before any of the job's objects is asked to pickle itself."""
    signature = _signature_of(original)
    given = signature.bind(*args, **kwargs).arguments
    target = replaceable(given["f"])
    decline_if(not given.pop("_use_new_zipfile_serialization", True), "the legacy format")
    decline_if(given.get("pickle_module", pickle) is not pickle, "a custom pickle module")
    decline_if(given.keys() - _KNOWN_ARGUMENTS, "a private option")
    decline_if(serialization._serialization_tls.skip_data, "skip_data")
    alignment = getattr(serialization, "_get_storage_alignment", lambda: _ALIGNMENT)()
    decline_if(alignment != _ALIGNMENT, "a custom alignment")
    name = os.path.basename(given["f"])
    decline_if(name.rfind(".") == 0 or "\\" in name, "a name that torch may refuse")
    declining.decline_under_modes()
    _rehearse()
    protocol = given.get("pickle_protocol", signature.parameters["pickle_protocol"].default)
    return lambda: _write(_records_of(given["obj"], protocol), target, os.fspath(given["f"]))


@functools.cache
def _rehearse() -> None:
    """`_records_of` leans on torch's insides. If they have changed, this is where it fails."""
    storage = UntypedStorage(1)
    decline_if(_records_of(storage, 2).get("data/0") is not storage, "an unknown torch")


def _records_of(state: object, protocol: int) -> Records:
    """What torch would write, with each storage still where it is."""
    records: Records = {}
    storages: dict[str, UntypedStorage] = {}

    class Pickler(pickle.Pickler):
        def __init_subclass__(cls) -> None:
            """torch's subclass gives each storage its key."""
            identify = cls.persistent_id

            def persistent_id(self: Any, value: Any) -> Any:
                identity = identify(self, value)
                if identity is not None:
                    storages[f"data/{identity[2]}"] = getattr(value, "_untyped_storage", value)
                return identity

            cls.persistent_id = persistent_id  # type: ignore[method-assign]

    def write_record(name: str, data: bytes | str, _size: int) -> None:
        if not records:  # the pickle is done; from here on torch would copy storages to the CPU
            stack.enter_context(serialization.skip_data())
        records[name] = data.encode() if isinstance(data, str) else data

    def write_record_metadata(name: str, _size: int) -> None:
        records[name] = storages[name]

    archive = types.SimpleNamespace(
        write_record=write_record, write_record_metadata=write_record_metadata
    )
    with contextlib.ExitStack() as stack:
        stack.callback(storages.clear)  # a class is a cycle, and would keep them alive
        serialization._save(state, archive, types.SimpleNamespace(Pickler=Pickler), protocol, False)
    return records


def _write(records: Records, target: Path, path: str) -> str | None:
    size = sum(map(_size_of, records.values()))
    with Attempt() as streaming:
        declining.decline_if_small_and_frequent(size)
        _stream(records, target)
    if streaming.failure is None:
        return None

    if not _fits_only_in_place(size, target):
        try:
            with replacing(target) as hidden:  # if the disk fails, it does so with torch's error
                _write_with_torch(records, str(hidden))
        except OSError as error:
            if error.errno is None or error.errno in _DISK_FAILURES:
                raise
        else:
            return streaming.failure
    _write_with_torch(records, path)
    return streaming.failure


def _size_of(record: bytes | UntypedStorage) -> int:
    return len(record) if isinstance(record, bytes) else record.nbytes()


def _stream(records: Records, target: Path) -> None:
    entries: dict[str, _writing.Item | bytes] = {
        name: record if isinstance(record, bytes) else _item_of(name, record)
        for name, record in records.items()
        if name not in _PROMISES_OF_PADDING
    }
    entries["version"] = b"3\n"
    ticker = _core.Ticker(lambda _done, _total: None)
    draft = _core.begin_zip(ticker, target, _writing.zip_listing(entries))
    with contextlib.closing(draft):
        _writing.commit(draft, entries)


def _item_of(name: str, storage: UntypedStorage) -> _writing.Item:
    device = storage.device
    decline_if(device.type not in _PLAIN_DEVICES, f"a storage on {device.type}")
    whole = torch.empty(0, dtype=torch.uint8, device=device).set_(storage)
    return _writing.Item(name, whole, torch.uint8)


def _fits_only_in_place(size: int, target: Path) -> bool:
    try:
        free, old = shutil.disk_usage(target.parent).free, target.stat().st_size
    except OSError:
        return False
    return free - _ROOM_FOR_HEADERS < size <= free + old


def _write_with_torch(records: Records, path: str) -> None:
    with serialization._open_zipfile_writer(path) as archive:
        for name, record in records.items():
            data = record if isinstance(record, bytes) else record.cpu()
            archive.write_record(name, data, _size_of(record))
