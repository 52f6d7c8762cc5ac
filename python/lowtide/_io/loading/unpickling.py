"""Unpickles a torch file, leaving its tensors in the file wherever possible."""

import contextlib
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._weights_only_unpickler

from lowtide import _core
from lowtide._errors import CorruptError, Error, FormatError, UnsupportedError
from lowtide._io.loading.pickle_scan import PickledTensor, scan_pickle
from lowtide._io.loading.read_queue import ReadQueue, damage_error
from lowtide._io.loading.stored import FileEntry, StoredTensor
from lowtide._state import trees

# Returns the storage for a key, a size in bytes and the device that it was saved from.
StorageSource = Callable[[Any, int, str], torch.UntypedStorage]


def unpickle(data: bytes, storage_for: StorageSource, *, weights_only: bool) -> Any:
    def persistent_load(persistent_id: Any) -> torch.TypedStorage:
        _, storage_class, key, location, length = persistent_id
        dtype = torch.uint8 if storage_class is torch.UntypedStorage else storage_class.dtype
        storage = storage_for(key, length * dtype.itemsize, location)
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

    kind: Any = torch._weights_only_unpickler.Unpickler if weights_only else _UnrestrictedUnpickler
    unpickler = kind(io.BytesIO(data), encoding="utf-8")
    unpickler.persistent_load = persistent_load
    try:
        state = unpickler.load()
        with torch.sparse.check_sparse_tensor_invariants():
            torch._utils._validate_loaded_sparse_tensors()
        return state
    finally:
        _unvalidated_sparse_tensors().clear()


def _unvalidated_sparse_tensors() -> list[torch.Tensor]:
    """Recent releases of torch keep one list per thread."""
    of_this_thread = getattr(torch._utils, "_get_sparse_tensors_to_validate", None)
    tensors: list[torch.Tensor] = (
        of_this_thread() if of_this_thread else torch._utils._sparse_tensors_to_validate
    )
    return tensors


class _UnrestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        if name in torch.storage._storage_type_to_dtype_map():  # typed storages are deprecated
            return torch.serialization.StorageType(name)
        return super().find_class("torch._tensor" if module == "torch.tensor" else module, name)


def read_torch_file(
    records: dict[str, FileEntry],
    progress: _core.ProgressMeter,
    device: torch.device,
    *,
    weights_only: bool,
) -> Any:
    """Returns the state, with a `StoredTensor` for each tensor that can be read later.

    Tensors that unpickling itself needs are read now, onto `device`.
    """
    path = records["data.pkl"].file.path
    if "constants.pkl" in records:
        raise FormatError(f"{path} is a TorchScript archive; open it with torch.jit.load")
    data = records["data.pkl"].contents()
    storages: dict[Any, torch.UntypedStorage] = {}
    unread: dict[int, tuple[FileEntry, str]] = {}

    def record_of(key: Any) -> FileEntry:
        if (record := records.get(f"data/{key}")) is None:
            raise CorruptError(f"{path} is damaged: its record 'data/{key}' is missing")
        return record

    def sized_record_of(key: Any, size: int) -> FileEntry:
        if (record := record_of(key)).size != size:
            raise CorruptError(f"{path} is damaged: {record.name!r} has the wrong size")
        return record

    def storage_for(key: Any, size: int, location: str) -> torch.UntypedStorage:
        record = sized_record_of(key, size)
        if key not in storages:
            storages[key] = torch.UntypedStorage(size, device="meta")
            unread[storages[key]._cdata] = record, location
        return storages[key]

    def as_stored(leaf: Any) -> Any:
        if type(leaf) not in (torch.Tensor, torch.nn.Parameter) or not leaf.is_meta:
            return leaf
        if (source := unread.get(leaf.untyped_storage()._cdata)) is None:
            return leaf  # it was saved as a meta tensor
        layout = tuple(leaf.shape), leaf.stride(), leaf.storage_offset()
        template = None if _is_bare(leaf) else leaf
        stored = StoredTensor(source[0], leaf.dtype, *layout, source[1], template)
        stored.check_bounds()
        return stored

    def from_scan(pickled: PickledTensor) -> StoredTensor:
        storage, dtype = pickled.storage, pickled.dtype
        record = sized_record_of(storage.key, storage.length * dtype.itemsize)
        layout = pickled.shape, pickled.strides, pickled.offset
        stored = StoredTensor(record, dtype, *layout, storage.location)
        stored.check_bounds()
        return stored

    try:
        early, plain_state = scan_pickle(data)
    except Exception as error:
        raise _unpickling_error(path, error) from error
    if plain_state is not None:
        with _explaining_errors(path, weights_only=True):
            return trees.map_leaves(plain_state, from_scan)
    storages.update(_read_storages({key: record_of(key) for key in early}, progress, device))
    with _explaining_errors(path, weights_only=weights_only):
        return trees.map_leaves(unpickle(data, storage_for, weights_only=weights_only), as_stored)


def _is_bare(tensor: torch.Tensor) -> bool:
    has_flags = tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    return type(tensor) is torch.Tensor and not has_flags


def _read_storages(
    records: dict[Any, FileEntry], progress: _core.ProgressMeter, device: torch.device
) -> dict[Any, torch.UntypedStorage]:
    reads = ReadQueue(progress)
    tensors = {
        key: reads.new_tensor(StoredTensor.whole(record, torch.uint8), device, torch.uint8)
        for key, record in records.items()
    }
    if damaged := reads.run():
        raise damage_error(damaged, {})
    return {key: tensor.untyped_storage() for key, tensor in tensors.items()}


def read_with_torch(path: Path, device: torch.device, *, weights_only: bool) -> Any:
    """The slow path, for the legacy format and for compressed or big-endian files."""
    with _explaining_errors(path, weights_only=weights_only), open(path, "rb") as file:
        return torch.load(file, map_location=device, weights_only=weights_only, mmap=False)


@contextlib.contextmanager
def _explaining_errors(path: Path, *, weights_only: bool) -> Iterator[None]:
    """Without `weights_only` the file's own code runs, so its errors pass through unchanged."""
    try:
        yield
    except (Error, OSError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if not weights_only:
            raise
        if isinstance(error, pickle.UnpicklingError):
            raise UnsupportedError(
                f"{path} holds more than weights_only allows. If you trust it, allow what "
                f"it names, or give lowtide.load weights_only=False. {error}"
            ) from error
        raise _unpickling_error(path, error) from error


def _unpickling_error(path: Path, error: Exception) -> CorruptError:
    return CorruptError(f"{path} is damaged: it cannot be unpickled: {error!r}")
