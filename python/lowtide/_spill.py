"""Tensors' values that wait on disk."""

import contextlib
import os
import tempfile
from pathlib import Path

from torch import Tensor

from lowtide import _core, _tensors, _writing
from lowtide._errors import UsageError
from lowtide._progress import Bar, ticking
from lowtide._stored import Entry, File, Stored
from lowtide._transfers import Transfers, damage_error


def disk_folder(wanted: Path | None) -> Path:
    if wanted is not None:
        if _core.is_in_memory(wanted):
            raise UsageError(f"{wanted} is kept in memory, so parking there would free none")
        return wanted
    for folder in map(Path, (tempfile.gettempdir(), "/var/tmp", ".")):
        if os.access(folder, os.W_OK) and not _core.is_in_memory(folder):
            return folder
    raise UsageError("the temporary folders are kept in memory; set park_to to one on a real disk")


class Spill:
    """Holds no reference to the tensors."""

    def __init__(self, tensors: list[Tensor], folder: Path) -> None:
        entries = {}
        self._layouts = []
        for number, tensor in enumerate(tensors):
            in_order = tensor.permute(_tensors.memory_order(tensor.stride()))
            entries[str(number)] = _writing.Item("a tensor to park", in_order, tensor.dtype)
            strides = _tensors.compact_strides(tensor.shape, tensor.stride())
            self._layouts.append((tensor.dtype, tuple(tensor.shape), strides))
        self._bar = Bar(f"fetching from {folder}")
        self._ticker = _core.Ticker(self._bar)
        with ticking(f"parking in {folder}") as ticker:
            draft = _core.begin_spill(ticker, folder, _writing.zip_listing(entries))
            with contextlib.closing(draft):
                _writing.commit(draft, entries)
                self._files = _core.open_spill(self._ticker, draft)

    def read_back(self, tensors: list[Tensor]) -> None:
        """Once only. `tensors` have the shapes and dtypes of those that were written."""
        with contextlib.closing(self._files) as files, contextlib.closing(self._bar):
            ((path, _, listing),) = files.describe()
            file = File(files, 0, path)
            transfers = Transfers(self._ticker)
            for number, (row, tensor) in enumerate(zip(listing, tensors, strict=True)):
                entry = Entry(file, number, row[0], row[1])
                transfers.add(Stored(entry, *self._layouts[number]), tensor)
            if damaged := transfers.run():
                raise damage_error(damaged, {}, "; resume from a checkpoint")
