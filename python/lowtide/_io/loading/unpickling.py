"""Unpickles a torch file, leaving its tensors in the file wherever possible."""

import contextlib
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._weights_only_unpickler
from torch import Tensor

from lowtide import _core
from lowtide._errors import CorruptError, Error, FormatError, UnsupportedError
from lowtide._io.loading.pickle_scan import PickledTensor, scan_pickle
from lowtide._io.loading.stored import FileEntry, ReadQueue, StoredTensor, crc_error
from lowtide._io.pickling import pickle_state
from lowtide._state import CPU, dtensors, tensor_info, trees
from lowtide._state.lazy_values import DTENSOR_REASON, Concat, Deferred
from lowtide._state.scalars import MAX_INT_BITS

# Returns the storage for a key, a size in bytes and the device that it was saved from.
_StorageSource = Callable[[Any, int, str], torch.UntypedStorage]


def _unpickle(data: bytes, storage_for: _StorageSource, *, weights_only: bool) -> Any:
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


def _unvalidated_sparse_tensors() -> list[Tensor]:
    """Recent releases of torch keep one list per thread."""
    of_this_thread = getattr(torch._utils, "_get_sparse_tensors_to_validate", None)
    tensors: list[Tensor] = (
        of_this_thread() if of_this_thread else torch._utils._sparse_tensors_to_validate
    )
    return tensors


class _UnrestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        if name in torch.storage._storage_type_to_dtype_map():  # typed storages are deprecated
            return torch.serialization.StorageType(name)
        if module.partition(".")[0] == "pathlib" and name in ("PosixPath", "WindowsPath"):
            return Path  # each class exists only on its own system
        return super().find_class("torch._tensor" if module == "torch.tensor" else module, name)


def read_torch_file(
    records: dict[str, FileEntry],
    progress: _core.ProgressMeter,
    device: torch.device,
    *,
    weights_only: bool,
    pickle_name: str = "data.pkl",
) -> Any:
    """Returns the state, with a `StoredTensor` for each tensor that can be read later.

    Tensors that unpickling itself needs are read now, onto `device`.
    """
    path = records["data.pkl"].file.path
    if "constants.pkl" in records:
        raise FormatError(f"{path} is a TorchScript archive; open it with torch.jit.load")
    data = records[pickle_name].contents()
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
        if type(leaf) not in tensor_info.PLAIN_CLASSES or not leaf.is_meta:
            return leaf
        if (source := unread.get(leaf.untyped_storage()._cdata)) is None:
            return leaf  # it was saved as a meta tensor
        layout = tuple(leaf.shape), leaf.stride(), leaf.storage_offset()
        has_flags = leaf.requires_grad or leaf.is_conj() or leaf.is_neg()
        template = leaf if has_flags or type(leaf) is torch.nn.Parameter else None
        return StoredTensor(source[0], leaf.dtype, *layout, source[1], template).checked()

    def from_scan(pickled: PickledTensor) -> StoredTensor:
        storage, dtype = pickled.storage, pickled.storage.kind.dtype
        record = sized_record_of(storage.key, storage.length * dtype.itemsize)
        layout = pickled.shape, pickled.strides, pickled.offset
        return StoredTensor(record, dtype, *layout, storage.location).checked()

    try:
        early, plain_state = scan_pickle(data)
    except Exception as error:
        raise _unpickling_error(path, error) from error
    if plain_state is not None:
        with _explaining_errors(path, weights_only=True):
            return trees.map_leaves(plain_state, from_scan)
    storages.update(_read_storages({key: record_of(key) for key in early}, progress, device))
    with _explaining_errors(path, weights_only=weights_only):
        return trees.map_leaves(_unpickle(data, storage_for, weights_only=weights_only), as_stored)


def _read_storages(
    records: dict[Any, FileEntry], progress: _core.ProgressMeter, device: torch.device
) -> dict[Any, torch.UntypedStorage]:
    reads = ReadQueue(progress)
    tensors = {
        key: reads.new_tensor(StoredTensor.whole(record, torch.uint8), device, torch.uint8)
        for key, record in records.items()
    }
    if damaged := reads.run():
        raise crc_error(damaged, {})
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


def check_resumable(state: dict[str, Any]) -> None:
    """Checks, before a checkpoint is saved, that `weights_only` will be able to unpickle it."""
    for key, value in _unusual_values(state, "state", 0, set()):
        if isinstance(value, Tensor) and value.is_meta:
            raise UnsupportedError(f"{key} is on the meta device, which holds no data")
        if dtensors.is_dtensor(value):
            raise UnsupportedError(f"{key} is {DTENSOR_REASON}")
        try:
            _round_trip(value)
        except Exception as error:
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            raise UnsupportedError(
                f"{key} is a {kind}, which a checkpoint cannot hold. Leave it out, or put it in "
                "an object whose state_dict() and load_state_dict() keep only its data"
            ) from error


def _unusual_values(value: Any, key: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yields the keys and values that need a trial round trip."""
    if type(value) not in trees.CONTAINERS:
        yield key, value
        return
    if depth > trees.MAX_DEPTH:
        raise trees.too_deep_error(key)
    if id(value) in seen:
        return
    seen.add(id(value))
    for name, child in trees.children(value):
        if not _is_surely_readable(name):
            yield f"a key of {key}", name
        if not _is_surely_readable(child):
            yield from _unusual_values(child, trees.child_key(key, name), depth + 1, seen)
    if attributes := getattr(value, "__dict__", None):
        yield from _unusual_values(attributes, f"vars({key})", depth + 1, seen)


def _is_surely_readable(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() <= MAX_INT_BITS
    if tensor_info.is_strided(value) and not value.is_meta:
        is_bare = type(value) in tensor_info.PLAIN_CLASSES and not vars(value)
        return is_bare or tensor_info.has_opaque_storage(value)
    return type(value) in trees.PRIMITIVES or isinstance(value, Concat | Deferred)


def _round_trip(value: Any) -> None:
    pickled = pickle_state(value)

    def storage_for(key: str, size: int, location: str) -> torch.UntypedStorage:
        source, dtype = pickled.storages[int(key)]
        if not isinstance(source, Tensor):
            return torch.empty(size, dtype=torch.uint8, device=CPU).untyped_storage()
        data = source.detach().resolve_conj().resolve_neg().contiguous()
        start = int(data.storage_offset()) * dtype.itemsize
        storage: torch.UntypedStorage = data.untyped_storage()[start : start + size]
        return storage

    _unpickle(pickled.data, storage_for, weights_only=True)
