"""The parts of a checkpoint that is being read. Each is opened when it is first needed."""

import functools
from dataclasses import replace
from typing import Any

from lowtide import _core, _tensors, _trees, _unpickling
from lowtide._errors import CorruptError
from lowtide._ranks import layout, places
from lowtide._ranks.pieces import Piece, Pieces
from lowtide._stored import Entry, File, Stored


class Parts:
    """`own` is what the head holds beside the state. Its table of tensors is taken out."""

    def __init__(self, files: _core.OpenFiles, own: dict[str, Any], ticker: _core.Ticker) -> None:
        self._files = files
        self._ticker = ticker
        self._rows = own.pop("tensors", {})
        self._opened: dict[str, list[Entry]] = {}
        self._tensors: dict[Any, Stored | Pieces] = {}

    def resolved(self, tree: Any) -> Any:
        """With a tensor that is still in its files for each reference to one."""
        return _trees.mapped(tree, self._resolved) if self._rows else tree

    def state_of_rank(self, rank: int, first: Any) -> tuple[Any, Any]:
        """Its state, given rank 0's, and its generators."""
        records = {entry.name: entry for entry in self._entries_of(layout.own_part(rank))}
        own = _unpickling.read_torch_file(records, self._ticker, _tensors.CPU, weights_only=True)
        state = first
        for place in own["lacking"]:
            state = places.without(state, place)
        for place, value in own["changes"]:
            state = places.with_value(state, place, value)
        return state, own["generators"]

    def check_own_part(self, rank: int) -> None:
        entries = self._entries_of(layout.own_part(rank))
        file = entries[0].file
        if file.files.damaged(file.number, [entry.number for entry in entries]):
            raise CorruptError(f"{file.path} is damaged: a checksum fails")

    def _entries_of(self, part: str) -> list[Entry]:
        if part not in self._opened:
            number = self._files.add_part(part)
            ((path, _, listing),) = self._files.describe(number)
            file = File(self._files, number, path)
            self._opened[part] = [Entry(file, n, *row[:2], row[5]) for n, row in enumerate(listing)]
        return self._opened[part]

    def _resolved(self, leaf: Any) -> Any:
        if (name := layout.name_in(leaf)) is None or name not in self._rows:
            return leaf
        row = layout.TensorRow(*self._rows[name])
        if (same := tuple(row.pieces)) not in self._tensors:  # as for a tied weight
            rows = [layout.PieceRow(*piece) for piece in row.pieces]
            pieces = [Piece(*p[:2], functools.partial(self._stored, name, row, p)) for p in rows]
            self._tensors[same] = (
                Pieces(row.dtype, row.shape, row.location, pieces)
                if row.was_sharded
                else self._stored(name, row, rows[0])
            )
        return self._tensors[same]

    def _stored(self, name: str, tensor: layout.TensorRow, piece: layout.PieceRow) -> Stored:
        entries = self._entries_of(layout.shards_part(piece.rank))
        if (entry := entries[piece.record]).name != name:  # for messages; it has only a number
            entry = entries[piece.record] = replace(entry, name=name)
        strides, offset = _tensors.dense_strides(piece.sizes), piece.start // tensor.dtype.itemsize
        view = tensor.dtype, piece.sizes, strides, offset, tensor.location
        stored = Stored(entry, *view, is_enveloped=True)
        stored.check_bounds()
        return stored
