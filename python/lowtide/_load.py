"""`load`."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from lowtide import _core, _safetensors, _tensors, _trees, _unpickling
from lowtide._arguments import NO_NESTED_CAST, StrPath, as_path, check_floating
from lowtide._errors import FormatError, UnsupportedError
from lowtide._filling import Filling
from lowtide._phase import phase
from lowtide._progress import ticking
from lowtide._ranks.parts import Parts
from lowtide._stored import Entry, File, Stored
from lowtide._targets import fill

# Where a checkpoint keeps its step and the random generators.
OWN_KEY = "__lowtide__"


def load(
    path: StrPath,
    *,
    into: Any = None,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    strict: bool = True,
    weights_only: bool = True,
    verify_first: bool = False,
) -> Any:
    """Reads a safetensors or `torch.save` file, a shard index, or a model's folder.

    Args:
        into: A module, optimizer, EMA or dict of them to fill in place, through a few MiB of
            buffers. Names and shapes are checked before anything changes.
        device: Where new tensors go, such as those of a module on `meta`. The default is the CPU.
        dtype: What new floating tensors are cast to. Not for nested state.
        strict: If false, names that only one side has are passed over.
        weights_only: If false, the file may run any code, as with `torch.load`.
        verify_first: Read twice, so that damage is found before `into` is overwritten.

    Returns:
        `into`, or else what the file holds.
    """
    path = as_path(path)
    check_floating(dtype)
    device = None if device is None else torch.device(device)
    with (
        phase("load"),
        ticking(f"loading {path.name}") as ticker,
        contextlib.closing(_core.open_saved(ticker, path)) as files,
    ):
        early_device = device if into is None and device else _tensors.CPU
        saved = read_state(files, ticker, early_device, weights_only=weights_only)
        if files.has_parts():
            saved = Parts(files, saved[OWN_KEY], ticker).resolved(saved)
        if into is None:
            if dtype is not None:
                _check_flat(saved)
            filling = Filling(path, saved, ticker, device or _tensors.CPU, dtype)
            state = filling.new(saved, dtype=dtype)
            filling.finish()
            return state
        if isinstance(saved, dict):
            saved.pop(OWN_KEY, None)
        filling = Filling(path, saved, ticker, device, dtype, strict=strict)
        fill(filling, into, saved)
        filling.finish(verify_first=verify_first)
        return into


def read_state(
    files: _core.OpenFiles, ticker: _core.Ticker, device: torch.device, *, weights_only: bool
) -> Any:
    """What the files hold, with a `Stored` for each tensor that has not been read."""
    states = []
    for number, (path, container, listing) in enumerate(files.describe()):
        file = File(files, number, path)
        entries = {row[0]: Entry(file, n, *row[:2], row[5]) for n, row in enumerate(listing)}
        if container is _core.Container.safetensors:
            states.append({row[0]: _tensor(entries[row[0]], row[2], row[3]) for row in listing})
        elif (
            container is _core.Container.legacy
            or any(is_compressed for *_, is_compressed, _ in listing)
            or ("byteorder" in entries and entries["byteorder"].contents() != b"little")
        ) and "constants.pkl" not in entries:
            states.append(_unpickling.read_with_torch(path, device, weights_only=weights_only))
        else:
            states.append(
                _unpickling.read_torch_file(entries, ticker, device, weights_only=weights_only)
            )
        if number > 0 and not all(isinstance(state, Mapping) for state in (states[0], states[-1])):
            raise FormatError(f"{path} is listed among shards, which must be dicts of tensors")
    if len(states) == 1:
        return states[0]
    return {name: value for state in states for name, value in state.items()}


def _tensor(entry: Entry, written_dtype: str, written_shape: list[int]) -> Stored:
    dtype, shape = _safetensors.as_read(entry.name, written_dtype, written_shape)
    return Stored(entry, dtype, shape, _tensors.dense_strides(shape))


def _check_flat(saved: Any) -> None:
    for name, value in saved.items() if isinstance(saved, Mapping) else [(None, saved)]:
        if not isinstance(value, Stored | torch.Tensor):
            key = "state" if name is None else _trees.child_key("state", name)
            raise UnsupportedError(f"{key} is not a tensor: {NO_NESTED_CAST}")
