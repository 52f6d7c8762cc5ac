"""Puts an EMA's averages in the place of the weights, with no backup in memory."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

from lowtide import _displaced, _tensors
from lowtide._ema import EMA
from lowtide._errors import MismatchError
from lowtide._spill import Spill, disk_folder
from lowtide._undoing import uninterrupted

# Writes go through `.data`: the values come back, so autograd need not hear of them.


def swap_in(undo: ExitStack, ema: EMA, folder: Path | None) -> None:
    pairs = ema._pairs()
    _displaced.refuse("swap the EMA in", (tensor for pair in pairs for tensor in pair))
    if any(shadow.shape != live.shape for shadow, live in pairs):
        raise MismatchError("a buffer has changed its shape since the last update of the EMA")
    # A cast would round one side or the other, so those weights wait on disk instead.
    unlike = [(shadow, live) for shadow, live in pairs if shadow.dtype != live.dtype]
    spill = Spill([live.data for _, live in unlike], disk_folder(folder)) if unlike else None
    staging: dict[torch.device, _tensors.Staging] = {}

    def exchange(shadow: Tensor, live: Tensor, box: _tensors.Box) -> None:
        one, other = _tensors.cut(shadow, box), _tensors.cut(live.data, box)
        buffer = staging.setdefault(one.device, _tensors.Staging(one.device))
        held = buffer.tensor(one.shape, one.dtype).copy_(other)
        other.copy_(one)
        one.copy_(held)

    with uninterrupted():
        if spill:
            undo.callback(lambda: spill.read_back([live.data for _, live in unlike]))
        for shadow, live in pairs:
            if shadow.dtype != live.dtype:
                for part, values in _tensors.slices(live.data, shadow):
                    part.copy_(values)
                continue
            for axis in _tensors.expanded_axes(live.shape, live.stride()):
                shadow, live = shadow.narrow(axis, 0, 1), live.data.narrow(axis, 0, 1)
            for box in _tensors.boxes(live.shape, _tensors.SLICE_BYTES // live.itemsize):
                exchange(shadow, live, box)
                undo.callback(exchange, shadow, live, box)
        for tensor in (tensor for pair in pairs for tensor in pair):
            _displaced.mark(tensor, _displaced.SWAPPED)
            undo.callback(_displaced.mark, tensor, None)
