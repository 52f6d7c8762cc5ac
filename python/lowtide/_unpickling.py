"""Reads the state of a torch file, leaving its tensors in the file wherever it can."""

import contextlib
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._weights_only_unpickler

from lowtide import _core, _pickle_survey, _trees
from lowtide._errors import CorruptError, Error, FormatError, UnsupportedError
from lowtide._stored import Entry, Stored
from lowtide._transfers import Transfers, damage_error

# Gives the storage for a key, of so many bytes, that was saved from a device.
StorageSource = Callable[[Any, int, str], torch.UntypedStorage]


def unpickled(data: bytes, storage_for: StorageSource, *, weights_only: bool) -> Any:
    def persistent_load(pid: Any) -> torch.TypedStorage:
        _, storage_class, key, location, length = pid
        dtype = torch.uint8 if storage_class is torch.UntypedStorage else storage_class.dtype
        storage = storage_for(key, length * dtype.itemsize, location)
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

    kind: Any = torch._weights_only_unpickler.Unpickler if weights_only else _TrustingUnpickler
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
    """Late releases of torch keep a list for each thread."""
    of_this_thread = getattr(torch._utils, "_get_sparse_tensors_to_validate", None)
    tensors: list[torch.Tensor] = (
        of_this_thread() if of_this_thread else torch._utils._sparse_tensors_to_validate
    )
    return tensors


class _TrustingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> Any:
        if name in torch.storage._storage_type_to_dtype_map():  # the real classes warn
            return torch.serialization.StorageType(name)
        return super().find_class("torch._tensor" if module == "torch.tensor" else module, name)


def read_torch_file(
    records: dict[str, Entry], ticker: _core.Ticker, device: torch.device, *, weights_only: bool
) -> Any:
    """The state, with a `Stored` for each tensor that can wait. The others are put on `device`."""
    path = records["data.pkl"].file.path
    if "constants.pkl" in records:
        raise FormatError(f"{path} is a TorchScript archive; open it with torch.jit.load")
    data = records["data.pkl"].contents()
    storages: dict[Any, torch.UntypedStorage] = {}
    waiting: dict[int, tuple[Entry, str]] = {}

    def record_of(key: Any) -> Entry:
        if (record := records.get(f"data/{key}")) is None:
            raise CorruptError(f"{path} is damaged: its record 'data/{key}' is missing")
        return record

    def sized_record_of(key: Any, size: int) -> Entry:
        if (record := record_of(key)).size != size:
            raise CorruptError(f"{path} is damaged: {record.name!r} has the wrong size")
        return record

    def storage_for(key: Any, size: int, location: str) -> torch.UntypedStorage:
        record = sized_record_of(key, size)
        if key not in storages:
            storages[key] = torch.UntypedStorage(size, device="meta")
            waiting[storages[key]._cdata] = record, location
        return storages[key]

    def as_stored(leaf: Any) -> Any:
        if type(leaf) not in (torch.Tensor, torch.nn.Parameter) or not leaf.is_meta:
            return leaf
        if (source := waiting.get(leaf.untyped_storage()._cdata)) is None:
            return leaf  # it was saved as a meta tensor
        layout = tuple(leaf.shape), leaf.stride(), leaf.storage_offset()
        stored = Stored(source[0], leaf.dtype, *layout, source[1], None if _is_bare(leaf) else leaf)
        stored.check_bounds()
        return stored

    def from_sketch(sketch: _pickle_survey.TensorSketch) -> Stored:
        storage, dtype = sketch.storage, sketch.dtype
        record = sized_record_of(storage.key, storage.length * dtype.itemsize)
        stored = Stored(
            record, dtype, sketch.shape, sketch.strides, sketch.offset, storage.location
        )
        stored.check_bounds()
        return stored

    try:
        early, plain_state = _pickle_survey.survey(data)
    except Exception as error:
        raise _garbled(path, error) from error
    if plain_state is not None:
        with _explaining_errors(path, weights_only=True):
            return _trees.mapped(plain_state, from_sketch)
    storages.update(_read_storages({key: record_of(key) for key in early}, ticker, device))
    with _explaining_errors(path, weights_only=weights_only):
        return _trees.mapped(unpickled(data, storage_for, weights_only=weights_only), as_stored)


def _is_bare(tensor: torch.Tensor) -> bool:
    has_flags = tensor.requires_grad or tensor.is_conj() or tensor.is_neg()
    return type(tensor) is torch.Tensor and not has_flags


def _read_storages(
    records: dict[Any, Entry], ticker: _core.Ticker, device: torch.device
) -> dict[Any, torch.UntypedStorage]:
    transfers = Transfers(ticker)
    tensors = {
        key: transfers.new_tensor(Stored.whole(record, torch.uint8), device, torch.uint8)
        for key, record in records.items()
    }
    if damaged := transfers.run():
        raise damage_error(damaged, {})
    return {key: tensor.untyped_storage() for key, tensor in tensors.items()}


def read_with_torch(path: Path, device: torch.device, *, weights_only: bool) -> Any:
    """The slow route, for the old format and for files that were compressed or byte-swapped."""
    with _explaining_errors(path, weights_only=weights_only), open(path, "rb") as file:
        return torch.load(file, map_location=device, weights_only=weights_only, mmap=False)


@contextlib.contextmanager
def _explaining_errors(path: Path, *, weights_only: bool) -> Iterator[None]:
    """Without `weights_only` the file's own code runs, and its errors are left as they are."""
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
        raise _garbled(path, error) from error


def _garbled(path: Path, error: Exception) -> CorruptError:
    return CorruptError(f"{path} is damaged: it cannot be unpickled: {error!r}")
