"""The `validation` block."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._errors import MismatchError
from lowtide._io.arguments import StrPath, as_path
from lowtide._phase import phase
from lowtide._state import dtensors, rng_state, slicing, storage_marks, tensor_info
from lowtide._validation import guards, parking
from lowtide._validation.ema import EMA
from lowtide._validation.parking import SpillFile, disk_folder
from lowtide._validation.undo import ModuleSnapshot, defer_signals

# The undo stack of the innermost open block.
_open_block: ContextVar[ExitStack | None] = ContextVar("open_block", default=None)


@contextlib.contextmanager
def validation(
    *modules: Any, ema: EMA | None = None, park: Any = (), park_to: StrPath | None = None
) -> Iterator[None]:
    """Eval mode and no gradients on the live modules. However the block ends, their modes, weights,
    devices and hooks and the random generators are as before.

    Args:
        modules: Modules, or diffusers pipelines, which stand for their modules.
        ema: An EMA whose averages replace its model's weights, with no backup in memory.
        park: What to move out of the way: optimizers (with their gradients), modules, tensors, an
            EMA, or "gradients".
        park_to: "cpu", or a folder on a real disk. By default GPU tensors go to the CPU, and CPU
            tensors to a temporary folder.
    """
    if ema is not None and not isinstance(ema, EMA):
        raise TypeError(f"ema must be a lowtide.EMA, not a {type(ema).__name__}")
    validated = [module for given in modules for module in _modules_in(given)]
    validated += [] if ema is None else [ema._model]
    is_single = isinstance(park, str | Tensor | nn.Module) or not isinstance(park, Iterable)
    parked = [park] if is_single else list(park)
    tensors = parking.tensors_to_park(parked, validated)
    folder = None if park_to in (None, "cpu") else disk_folder(as_path(park_to))

    undo = ExitStack()
    try:
        undo.enter_context(phase("validation"))
        undo.callback(rng_state.set_global_states, rng_state.global_states())
        if ema is not None:
            _swap_in_ema(undo, ema, folder)
        parking.park(undo, tensors, folder, only_to_cpu=park_to == "cpu")
        with defer_signals():
            live = validated + [item for item in parked if isinstance(item, nn.Module)]
            optimizers = [item for item in parked if isinstance(item, torch.optim.Optimizer)]
            guards.guard_marked_tensors(undo, live, optimizers)
            for module in live:
                _protect(undo, module)
            undo.callback(_open_block.reset, _open_block.set(undo))
            for given in modules:
                if not isinstance(given, nn.Module):
                    join_open_block(given.components.get("scheduler"))
            undo.enter_context(torch.no_grad())
            # Autocast's cache would hold a cast copy of each weight, which a swap makes stale.
            undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            undo.callback(torch.clear_autocast_cache)
            torch.set_autocast_cache_enabled(False)
            torch.clear_autocast_cache()
        yield
    finally:
        with defer_signals():
            undo.close()


def join_open_block(component: Any) -> None:
    """Has the open validation, if there is one, also protect a pipeline's live component."""
    if (undo := _open_block.get()) is None:
        return
    with defer_signals():
        if isinstance(component, nn.Module):
            _protect(undo, component)
        elif hasattr(component, "set_timesteps"):  # sampling overwrites a scheduler's tables
            undo.callback(setattr, component, "__dict__", dict(vars(component)))


def _protect(undo: ExitStack, module: nn.Module) -> None:
    # FSDP2's unsharded copies would outlast a swap, and the snapshot must see the shards.
    dtensors.reshard(module)
    undo.callback(ModuleSnapshot(module).restore)
    undo.callback(dtensors.reshard, module)
    guards.guard_against_casts(undo, module)
    module.eval()


def _modules_in(given: Any) -> list[nn.Module]:
    if isinstance(given, nn.Module):
        return [given]
    if isinstance(components := getattr(given, "components", None), Mapping):
        return [part for part in components.values() if isinstance(part, nn.Module)]
    raise TypeError(f"validation takes modules or pipelines, not a {type(given).__name__}")


def _swap_in_ema(undo: ExitStack, ema: EMA, folder: Path | None) -> None:
    """Swaps the averages with the model's weights, with no backup in memory. Writes go through
    `.data`: the values are restored later, so autograd need not know."""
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
