"""`validation`."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from lowtide import _dtensors, _generators, _guards, _parking, _swapping
from lowtide._arguments import StrPath, as_path
from lowtide._ema import EMA
from lowtide._module_snapshot import ModuleSnapshot
from lowtide._phase import phase
from lowtide._spill import disk_folder
from lowtide._undoing import uninterrupted

# What the innermost open block will undo.
_open_block: ContextVar[ExitStack | None] = ContextVar("open_block", default=None)


@contextlib.contextmanager
def validation(
    *modules: Any, ema: EMA | None = None, park: Any = (), park_to: StrPath | None = None
) -> Iterator[None]:
    """Eval mode and no gradients on the live modules. However the block ends, their modes, weights,
    devices and hooks and the random generators are as before.

    Args:
        modules: Modules, or diffusers pipelines for theirs.
        ema: Its averages take the place of its model's weights, with no backup in memory.
        park: What to move out of the way: optimizers (with their gradients), modules, tensors, an
            EMA, or "gradients".
        park_to: "cpu", or a folder on a real disk. By default a device's tensors go to the CPU, and
            the CPU's to a temporary folder.
    """
    if ema is not None and not isinstance(ema, EMA):
        raise TypeError(f"ema must be a lowtide.EMA, not a {type(ema).__name__}")
    validated = [module for given in modules for module in _modules_in(given)]
    validated += [] if ema is None else [ema._model]
    is_one = isinstance(park, str | Tensor | nn.Module) or not isinstance(park, Iterable)
    parked = [park] if is_one else list(park)
    tensors = _parking.tensors_to_park(parked, validated)
    folder = None if park_to in (None, "cpu") else disk_folder(as_path(park_to))

    undo = ExitStack()
    try:
        undo.enter_context(phase("validation"))
        undo.callback(_generators.set_global_states, _generators.global_states())
        if ema is not None:
            _swapping.swap_in(undo, ema, folder)
        _parking.park(undo, tensors, folder, only_to_cpu=park_to == "cpu")
        with uninterrupted():
            live = validated + [item for item in parked if isinstance(item, nn.Module)]
            optimizers = [item for item in parked if isinstance(item, torch.optim.Optimizer)]
            _guards.guard_displaced(undo, live, optimizers)
            for module in live:
                _take_in(undo, module)
            undo.callback(_open_block.reset, _open_block.set(undo))
            for given in modules:
                if not isinstance(given, nn.Module):
                    join_open_block(given.components.get("scheduler"))
            undo.enter_context(torch.no_grad())
            # Its cache would hold a cast copy of each weight, and stale ones around a swap.
            undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            undo.callback(torch.clear_autocast_cache)
            torch.set_autocast_cache_enabled(False)
            torch.clear_autocast_cache()
        yield
    finally:
        with uninterrupted():
            undo.close()


def join_open_block(component: Any) -> None:
    """Has the open validation, if there is one, look after a pipeline's live component too."""
    if (undo := _open_block.get()) is None:
        return
    with uninterrupted():
        if isinstance(component, nn.Module):
            _take_in(undo, component)
        elif hasattr(component, "set_timesteps"):  # sampling overwrites a scheduler's tables
            undo.callback(setattr, component, "__dict__", dict(vars(component)))


def _take_in(undo: ExitStack, module: nn.Module) -> None:
    # FSDP2's gathered copies would outlast a swap, and the snapshot must see its shards.
    _dtensors.reshard(module)
    undo.callback(ModuleSnapshot(module).restore)
    undo.callback(_dtensors.reshard, module)
    _guards.guard_against_casts(undo, module)
    module.eval()


def _modules_in(given: Any) -> list[nn.Module]:
    if isinstance(given, nn.Module):
        return [given]
    if isinstance(components := getattr(given, "components", None), Mapping):
        return [part for part in components.values() if isinstance(part, nn.Module)]
    raise TypeError(f"validation takes modules or pipelines, not a {type(given).__name__}")
