"""Swaps an EMA's averages with the model's weights, with no backup in memory."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from lowtide._errors import MismatchError
from lowtide._state import slicing, storage_marks, tensor_info
from lowtide._validation.ema import EMA
from lowtide._validation.spill import SpillFile, disk_folder
from lowtide._validation.undo import defer_signals

# Writes go through `.data`: the values are restored later, so autograd need not know.


def swap_in_ema(undo: ExitStack, ema: EMA, folder: Path | None) -> None:
    pairs = ema._pairs()
    storage_marks.check_unmarked("swap the EMA in", (tensor for pair in pairs for tensor in pair))
    if any(shadow.shape != live.shape for shadow, live in pairs):
        raise MismatchError("a buffer has changed its shape since the last update of the EMA")
    # Swapping between dtypes would round the values, so those weights are spilled to disk.
    mixed = [(shadow, live) for shadow, live in pairs if shadow.dtype != live.dtype]
    spill = SpillFile([live.data for _, live in mixed], disk_folder(folder)) if mixed else None
    staging: dict[torch.device, slicing.Staging] = {}

    def exchange(shadow: Tensor, live: Tensor, box: slicing.Box) -> None:
        one, other = slicing.select_box(shadow, box), slicing.select_box(live.data, box)
        buffer = staging.setdefault(one.device, slicing.Staging(one.device))
        saved = buffer.tensor(one.shape, one.dtype).copy_(other)
        other.copy_(one)
        one.copy_(saved)

    with defer_signals():
        if spill:
            undo.callback(lambda: spill.read_back([live.data for _, live in mixed]))
        for shadow, live in pairs:
            if shadow.dtype != live.dtype:
                for part, values in slicing.slices(live.data, shadow):
                    part.copy_(values)
                continue
            for axis in tensor_info.expanded_axes(live.shape, live.stride()):
                shadow, live = shadow.narrow(axis, 0, 1), live.data.narrow(axis, 0, 1)
            for box in slicing.boxes(live.shape, slicing.SLICE_BYTES // live.itemsize):
                exchange(shadow, live, box)
                undo.callback(exchange, shadow, live, box)
        for tensor in (tensor for pair in pairs for tensor in pair):
            storage_marks.set_mark(tensor, storage_marks.SWAPPED)
            undo.callback(storage_marks.set_mark, tensor, None)
