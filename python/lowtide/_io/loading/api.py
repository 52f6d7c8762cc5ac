"""`load`, and the parsing of saved files into a state whose tensors are not read yet."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from lowtide import _core
from lowtide._errors import CorruptError, FormatError, UnsupportedError
from lowtide._io import parts_format, safetensors_dtypes
from lowtide._io.arguments import NO_NESTED_CAST, StrPath, as_path, check_floating
from lowtide._io.loading import stored
from lowtide._io.loading.into_any import plan_load
from lowtide._io.loading.load_plan import LoadPlan
from lowtide._io.loading.stored import FileEntry, Shard, StoredFile, StoredShards, StoredTensor
from lowtide._io.loading.unpickling import read_torch_file, read_with_torch
from lowtide._io.parts_format import INFO_KEY, ShardRow, TensorRow
from lowtide._io.pickling import TWIN_RECORD
from lowtide._io.progress import progress_bar
from lowtide._phase import phase
from lowtide._state import CPU, tensor_info, trees
from lowtide._state.from_plain import from_plain


class _PlainTwin(NamedTuple):
    """What `TWIN_RECORD` holds."""

    state: Any
    types: Any


def load(
    path: StrPath,
    *,
    into: Any = None,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    strict: bool = True,
    weights_only: bool = True,
    verify_first: bool = True,
) -> Any:
    """Reads a safetensors or `torch.save` file, a shard index, or a model's folder.

    Args:
        path: The file or folder, which any tool may have written.
        into: A module, optimizer, EMA or dict of them to fill in place, through a few MiB of
            buffers. If the load fails, it is left as it was.
        device: Where new tensors go, such as those of a module on `meta`. The default is the CPU.
        dtype: The dtype of new floating-point tensors. Not for nested state.
        strict: If false, names that only one side has are skipped, and listed in a warning.
        weights_only: If false, the file may run any code, as with `torch.load`.
        verify_first: If false, the file is read once, and a failure may leave `into` overwritten.

    Returns:
        `into`, or else what the file holds.

    Raises:
        MismatchError: Names or shapes differ between the file and `into`.
        CorruptError: The file is damaged.
        FormatError: The file is of another kind.
        UnsupportedError: The file is past a limit, or holds more than `weights_only` allows.
    """
    path = as_path(path)
    check_floating(dtype)
    device = None if device is None else torch.device(device)
    with (
        phase("load"),
        progress_bar(f"loading {path.name}") as progress,
        contextlib.closing(_core.open_saved(progress, path)) as files,
    ):
        early_device = device if into is None and device else CPU
        saved = read_state(files, progress, early_device, weights_only=weights_only)
        if files.has_parts():
            saved = CheckpointParts(files, saved[INFO_KEY], progress).resolve(saved)
        saved, types = saved if isinstance(saved, _PlainTwin) else (saved, None)
        if into is None:
            if isinstance(saved, dict) and isinstance(info := saved.get(INFO_KEY), dict):
                types = info.pop("types", None)
            saved = from_plain(saved, types)
            if dtype is not None:
                _check_flat(saved)
            plan = LoadPlan(path, saved, progress, device or CPU, dtype)
            state = plan.new_state(saved, dtype=dtype)
            plan.execute()
            return state
        plan = LoadPlan(path, saved, progress, device, dtype, strict=strict)
        plan_load(plan, into, saved, types)
        plan.execute(verify_first=verify_first)
        return into


def read_state(
    files: _core.OpenFiles,
    progress: _core.ProgressMeter,
    device: torch.device,
    *,
    weights_only: bool,
) -> Any:
    """Parses the files into a state, with a `StoredTensor` for each tensor not yet read."""
    states: list[Any] = []
    for number, (path, container, listing) in enumerate(files.describe()):
        file = StoredFile(files, number, path)
        entries = {
            row[0]: FileEntry(file, n, row[0], row[1], row[5]) for n, row in enumerate(listing)
        }
        if container is _core.Container.safetensors:
            states.append(
                {row[0]: _stored_tensor(entries[row[0]], row[2], row[3]) for row in listing}
            )
        elif (
            container is _core.Container.legacy
            or any(is_compressed for *_, is_compressed, _ in listing)
            or not _is_little_endian(entries)
        ) and "constants.pkl" not in entries:
            states.append(read_with_torch(path, device, weights_only=weights_only))
        elif weights_only and TWIN_RECORD in entries:
            options: dict[str, Any] = {"weights_only": True, "pickle_name": TWIN_RECORD}
            states.append(_PlainTwin(**read_torch_file(entries, progress, device, **options)))
        else:
            states.append(read_torch_file(entries, progress, device, weights_only=weights_only))
        if number > 0 and not all(isinstance(state, Mapping) for state in (states[0], states[-1])):
            raise FormatError(f"{path} is listed among shards, which must be dicts of tensors")
    if len(states) == 1:
        return states[0]
    return {name: value for state in states for name, value in state.items()}


def _is_little_endian(records: dict[str, FileEntry]) -> bool:
    """Files from before torch 2.1 do not say, and then the program's setting decides."""
    if "byteorder" in records:
        return records["byteorder"].contents() == b"little"
    default = torch.serialization.get_default_load_endianness()
    return default is not torch.serialization.LoadEndianness.BIG


def _stored_tensor(
    entry: FileEntry, dtype_name: str, header_shape: tuple[int, ...]
) -> StoredTensor:
    dtype, shape = safetensors_dtypes.from_header(entry.name, dtype_name, header_shape)
    return StoredTensor(entry, dtype, shape, tensor_info.dense_strides(shape))


def _check_flat(saved: Any) -> None:
    for name, value in saved.items() if isinstance(saved, Mapping) else [(None, saved)]:
        if not isinstance(value, StoredTensor | torch.Tensor):
            key = "state" if name is None else trees.child_key("state", name)
            raise UnsupportedError(f"{key} is not a tensor: {NO_NESTED_CAST}")


class CheckpointParts:
    """Reads the parts of a checkpoint of several ranks, and opens each on first use.

    `info` is the head's `INFO_KEY` value. The table of tensors is removed from it.
    """

    def __init__(
        self, files: _core.OpenFiles, info: dict[str, Any], progress: _core.ProgressMeter
    ) -> None:
        self._files = files
        self._progress = progress
        self._rows = info.pop("tensors", {})
        self._opened: dict[str, list[FileEntry]] = {}
        self._tensors: dict[Any, StoredTensor | StoredShards] = {}

    def resolve(self, tree: Any) -> Any:
        """Replaces each reference to a tensor in the shards with a description of that tensor."""
        return trees.map_leaves(tree, self._resolve_leaf) if self._rows else tree

    def state_of_rank(self, rank: int, state: Any) -> tuple[Any, Any]:
        """Returns a rank's state and generators, by applying its differences to rank 0's state."""
        records = {entry.name: entry for entry in self._entries_of(parts_format.rank_part(rank))}
        part = read_torch_file(records, self._progress, CPU, weights_only=True)
        for path in part["lacking"]:
            state = trees.without(state, path)
        for path, value in part["changes"]:
            state = trees.with_value(state, path, value)
        return state, part["generators"]

    def verify_rank_part(self, rank: int) -> None:
        entries = self._entries_of(parts_format.rank_part(rank))
        file = entries[0].file
        if file.files.damaged(file.number, [entry.number for entry in entries]):
            raise CorruptError(f"{file.path} is damaged: a checksum fails")

    def _entries_of(self, part: str) -> list[FileEntry]:
        if part not in self._opened:
            self._opened[part] = stored.entries_of(self._files, self._files.add_part(part))
        return self._opened[part]

    def _resolve_leaf(self, leaf: Any) -> Any:
        if (name := parts_format.referenced_name(leaf)) is None or name not in self._rows:
            return leaf
        row = TensorRow(*self._rows[name])
        # Tied weights have the same shards.
        if (key := tuple(row.shards)) not in self._tensors:
            rows = [ShardRow(*shard) for shard in row.shards]
            shards = [Shard(*p[:2], functools.partial(self._stored, name, row, p)) for p in rows]
            self._tensors[key] = (
                StoredShards(row.dtype, row.shape, row.location, shards)
                if row.was_sharded
                else self._stored(name, row, rows[0])
            )
        return self._tensors[key]

    def _stored(self, name: str, tensor: TensorRow, shard: ShardRow) -> StoredTensor:
        entries = self._entries_of(parts_format.shards_part(shard.rank))
        # The record has only a number. Give it the tensor's name, for error messages.
        if (entry := entries[shard.record]).name != name:
            entry = entries[shard.record] = replace(entry, name=name)
        offset = shard.start // tensor.dtype.itemsize
        layout = tensor.dtype, shard.sizes, tensor_info.dense_strides(shard.sizes), offset
        return StoredTensor(entry, *layout, tensor.location, is_embedded=True).checked()
