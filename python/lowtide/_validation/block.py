"""The `validation` block."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from lowtide._errors import warn
from lowtide._io.arguments import StrPath, as_path
from lowtide._io.loading.spill_file import disk_folder
from lowtide._phase import phase
from lowtide._signals import defer_signals
from lowtide._state import dtensors, rng_state
from lowtide._validation import conversions, guards, parking, recovery, writers
from lowtide._validation.ema import EMA
from lowtide._validation.swapping import Swap
from lowtide._validation.undo import ModuleSnapshot

# The undo stack of the innermost open block.
_open_block: ContextVar[ExitStack | None] = ContextVar("open_block", default=None)


@contextlib.contextmanager
def validation(
    *modules: Any,
    ema: EMA | None = None,
    park: Any = (),
    park_to: StrPath | None = None,
    export: bool = False,
) -> Iterator[None]:
    """A `with` block that validates the live modules, in eval mode and with no gradients.

    However it ends, their modes, weights, devices and hooks and the random generators are as
    before.

    Args:
        modules: Modules, or diffusers pipelines, which stand for their modules.
        ema: An EMA whose averages replace its model's weights, with no backup in memory.
        park: What to move out of the way: optimizers (with their gradients), modules, tensors, an
            EMA, or "gradients".
        park_to: "cpu", or a folder on a real disk. By default GPU tensors go to the CPU, and CPU
            tensors to a temporary folder.
        export: Let the model be saved while it has the averages. Otherwise that is refused, since
            a checkpoint would lose the trained weights.
    """
    if ema is not None and not isinstance(ema, EMA):
        raise TypeError(f"ema must be a lowtide.EMA, not a {type(ema).__name__}")
    validated = [module for given in modules for module in _modules_in(given)]
    validated += [] if ema is None else [ema._model]
    is_single = isinstance(park, str | Tensor | nn.Module) or not isinstance(park, Iterable)
    parked = [park] if is_single else list(park)
    tensors = parking.tensors_to_park(parked, validated)
    folder = None if park_to in (None, "cpu") else disk_folder(as_path(park_to).absolute())

    tensors = [tensor for tensor in tensors if not (park_to == "cpu" and tensor.is_cpu)]
    live = validated + [item for item in parked if isinstance(item, nn.Module)]
    optimizers = [item for item in parked if isinstance(item, torch.optim.Optimizer)]
    recovery.bring_back(t for m in validated for t in (*m.parameters(), *m.buffers()))

    undo = ExitStack()
    lasting_guards = ExitStack()  # outlast the block if something cannot be put back
    failures: list[BaseException] = []

    def park_now(tensors: list[Tensor]) -> None:
        undo.callback(recovery.put_back, place := parking.Parking(), failures)
        place.park(tensors, folder)

    def end() -> None:
        with defer_signals(), lasting_guards:
            try:
                undo.close()
            finally:
                if failures:
                    guards.guard_waiting_tensors(lasting_guards, live, optimizers)
                    recovery.keep_until_recovered(lasting_guards)

    try:
        try:
            with defer_signals():
                undo.enter_context(phase("validation"))
                undo.callback(rng_state.set_global_states, rng_state.global_states())
                guards.guard_optimizers(lasting_guards, optimizers)
                if ema is not None or tensors:
                    guards.guard_module_state(lasting_guards, live, is_export=export)
                    writers.spare_previous_files(lasting_guards)
            # Parking comes first since it makes room, except for what the swap has to touch.
            swapped = {id(t) for pair in ema._pairs() for t in pair} if ema is not None else set()
            swapped |= {id(t) for t in tensors if id(dtensors.local_shard(t)) in swapped}
            park_now([tensor for tensor in tensors if id(tensor) not in swapped])
            if ema is not None:
                undo.callback(recovery.put_back, swap := Swap(ema, is_export=export), failures)
                swap.apply(live, folder)
                with defer_signals():
                    if export:
                        guards.export_averages(undo, ema._model, swap.averages())
                    else:
                        writers.guard(lasting_guards, ema._model)
                    if swap.has_moved_cuda_weights:
                        guards.guard_cuda_graphs(undo)
                park_now([tensor for tensor in tensors if id(tensor) in swapped])
            with defer_signals():
                guards.guard_parked_modules(undo, live)
                _evaluate(undo, live, modules)
            yield
        finally:
            end()
    except BaseException:
        end()  # again, in case a signal came just before `end` could defer it
        if failures:
            warn(str(recovery.error_for(failures)))
        raise
    if failures:
        recovery.raise_interruption(failures)
        raise recovery.error_for(failures) from failures[0]


def _evaluate(undo: ExitStack, live: list[nn.Module], given: tuple[Any, ...]) -> None:
    for module in dict.fromkeys(live):
        _protect(undo, module)
    undo.callback(_open_block.reset, _open_block.set(undo))
    for pipe in given:
        if not isinstance(pipe, nn.Module):
            join_open_block(pipe.components.get("scheduler"))
    undo.enter_context(torch.no_grad())
    # Autocast's cache would hold a cast copy of each weight, which a swap makes stale.
    undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    undo.callback(torch.clear_autocast_cache)
    torch.set_autocast_cache_enabled(False)
    torch.clear_autocast_cache()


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
    conversions.guard(undo, module)
    module.eval()


def _modules_in(given: Any) -> list[nn.Module]:
    if isinstance(given, nn.Module):
        return [given]
    if isinstance(components := getattr(given, "components", None), Mapping):
        return [part for part in components.values() if isinstance(part, nn.Module)]
    raise TypeError(f"validation takes modules or pipelines, not a {type(given).__name__}")
