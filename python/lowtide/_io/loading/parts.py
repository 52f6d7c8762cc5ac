"""Reads the parts of a checkpoint of several ranks. Each part is opened on first use."""

import functools
from dataclasses import replace
from typing import Any

from lowtide import _core
from lowtide._errors import CorruptError
from lowtide._io.loading.stored import FileEntry, Shard, StoredShards, StoredTensor, entries_of
from lowtide._io.loading.unpickling import read_torch_file
from lowtide._io.parts_format import ShardRow, TensorRow, rank_part, referenced_name, shards_part
from lowtide._state import key_paths, tensor_info, trees
from lowtide._state.tensor_info import CPU


class CheckpointParts:
    """`info` is the head's `INFO_KEY` value. The table of tensors is removed from it."""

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
        records = {entry.name: entry for entry in self._entries_of(rank_part(rank))}
        part = read_torch_file(records, self._progress, CPU, weights_only=True)
        for path in part["lacking"]:
            state = key_paths.without(state, path)
        for path, value in part["changes"]:
            state = key_paths.with_value(state, path, value)
        return state, part["generators"]

    def verify_rank_part(self, rank: int) -> None:
        entries = self._entries_of(rank_part(rank))
        file = entries[0].file
        if file.files.damaged(file.number, [entry.number for entry in entries]):
            raise CorruptError(f"{file.path} is damaged: a checksum fails")

    def _entries_of(self, part: str) -> list[FileEntry]:
        if part not in self._opened:
            self._opened[part] = entries_of(self._files, self._files.add_part(part))
        return self._opened[part]

    def _resolve_leaf(self, leaf: Any) -> Any:
        if (name := referenced_name(leaf)) is None or name not in self._rows:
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
        entries = self._entries_of(shards_part(shard.rank))
        # The record has only a number. Give it the tensor's name, for error messages.
        if (entry := entries[shard.record]).name != name:
            entry = entries[shard.record] = replace(entry, name=name)
        offset = shard.start // tensor.dtype.itemsize
        view = (
            tensor.dtype,
            shard.sizes,
            tensor_info.dense_strides(shard.sizes),
            offset,
            tensor.location,
        )
        stored = StoredTensor(entry, *view, is_embedded=True)
        stored.check_bounds()
        return stored
