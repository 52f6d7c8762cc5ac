"""Inside a validation, refuses to use parked or swapped tensors."""

import sys
import traceback
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from lowtide._errors import UsageError
from lowtide._state import dtensors, storage_marks
from lowtide._state.stateful import optimizer_weights
from lowtide._validation import parked_tensors, recovery, writers
from lowtide._validation.holders import direct_tensors, gathered_for_others
from lowtide._validation.parking import optimizer_tensors
from lowtide._validation.private_hooks import PrivateHook
from lowtide._validation.shadows import identity_of


def guard_optimizers(undo: ExitStack, optimizers: list[Any]) -> None:
    undo.enter_context(register_optimizer_step_pre_hook(_before_step))
    for optimizer in optimizers:
        # A wrapper such as accelerate's has no hooks of its own.
        while not hasattr(optimizer, "_optimizer_state_dict_pre_hooks"):
            optimizer = optimizer.optimizer
        undo.enter_context(optimizer.register_state_dict_pre_hook(_before_optimizer_state))
        undo.enter_context(optimizer.register_load_state_dict_pre_hook(_before_optimizer_state))


def guard_module_state(undo: ExitStack, roots: list[nn.Module], *, is_export: bool) -> None:
    # Called through the class, since a ScriptModule refuses these methods but runs the hooks.
    for module in _modules_of(roots):
        before = _BeforeModuleState(is_export)
        _add(undo, nn.Module.register_state_dict_pre_hook(module, before))
        _add(undo, nn.Module._register_load_state_dict_pre_hook(module, _before_module_load, True))


def guard_parked_modules(undo: ExitStack, roots: list[nn.Module]) -> None:
    for module in _modules_of(roots):
        if _needs_parked(module):
            _add(undo, nn.Module.register_forward_pre_hook(module, _before_forward, prepend=True))


def export_averages(undo: ExitStack, model: nn.Module, shadows: dict[Hashable, Tensor]) -> None:
    """Has `state_dict()` give the shadows, which are still the averages after the block."""
    given: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()  # for ties

    def after(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
        for name, live in (*module._parameters.items(), *module._buffers.items()):
            value = state.get(prefix + name)
            is_view = isinstance(value, Tensor) and value is not live  # not with `keep_vars`
            if is_view and (key := identity_of(state[prefix + name])) in shadows:
                average = shadows[key].detach().to(state[prefix + name].dtype)
                state[prefix + name] = given.setdefault(key, average)

    for module in model.modules():
        _add(undo, nn.Module._register_state_dict_hook(module, after))


def guard_cuda_graphs(undo: ExitStack) -> None:
    """For when the averages are not at the weights' addresses, which is where a graph reads."""

    def checked(original: Callable[..., Any]) -> Callable[..., Any]:
        def method(*arguments: Any, **options: Any) -> Any:
            if not _is_called_from("torch._inductor"):  # torch.compile notices a new address
                raise UsageError(
                    "a CUDA graph would not see the averages: something else holds the weights or "
                    "the EMA, such as a kept state_dict(), so they could not be swapped in place. "
                    "Delete that before the lowtide.validation block"
                )
            return original(*arguments, **options)

        return method

    for name in ("capture_begin", "replay"):
        original = getattr(torch.cuda.CUDAGraph, name)
        undo.callback(setattr, torch.cuda.CUDAGraph, name, original)
        setattr(torch.cuda.CUDAGraph, name, checked(original))


def guard_waiting_tensors(undo: ExitStack, roots: list[nn.Module], optimizers: list[Any]) -> None:
    """After the block: a forward pass brings back its weights, and a backward its gradients."""
    waiting = recovery.waiting_ids()
    for module in _modules_of(roots):
        if not waiting.isdisjoint(map(id, _all_tensors(module))):
            _add(
                undo, nn.Module.register_forward_pre_hook(module, _bring_back_weights, prepend=True)
            )
    weights: list[Tensor] = [weight for root in roots for weight in root.parameters()]
    weights += [weight for optimizer in optimizers for weight in optimizer_weights(optimizer)]
    for weight in weights:
        if weight.requires_grad and id(weight.grad) in waiting:
            undo.enter_context(weight.register_hook(_bringing_back_gradient(weight)))


def _bring_back_weights(module: nn.Module, *_: Any) -> None:
    recovery.bring_back(_all_tensors(module))


def _bringing_back_gradient(weight: Tensor) -> Callable[[Tensor], None]:
    def hook(_: Tensor) -> None:
        recovery.bring_back([] if weight.grad is None else [weight.grad])

    torch.utils.hooks.unserializable_hook(hook)  # or pickling the weight would warn
    return hook


def _before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    recovery.bring_back(needed := [*optimizer_weights(optimizer), *optimizer_tensors(optimizer)])
    recovery.try_again()  # for tensors whose next use no hook would see
    storage_marks.check_unmarked("step the optimizer", map(dtensors.local_shard, needed))


def _before_optimizer_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    recovery.restore_values(optimizer_tensors(optimizer))
    storage_marks.check_unmarked("save or load the optimizer", optimizer_tensors(optimizer))


@dataclass
class _BeforeModuleState:
    is_export: bool = False

    def __call__(self, module: nn.Module, prefix: str, keep_vars: bool) -> None:
        recovery.restore_values(direct_tensors(module))
        reasons = set(map(_mark_of, direct_tensors(module)))
        if storage_marks.PARKED in reasons:
            raise UsageError(f"cannot save {type(module).__name__}: it is {storage_marks.PARKED}")
        # With `keep_vars`, as when tracing, it gives the weights themselves, which writers refuse.
        if storage_marks.SWAPPED in reasons and not (self.is_export or keep_vars):
            writers.check_state_dict(module)


def _before_module_load(module: nn.Module, *_: Any) -> None:
    recovery.restore_values(direct_tensors(module))
    tensors = map(dtensors.local_shard, direct_tensors(module))
    storage_marks.check_unmarked(f"load into {type(module).__name__}", tensors)


def _needs_parked(module: nn.Module) -> bool:
    return any(map(parked_tensors.is_parked, direct_tensors(module) + gathered_for_others(module)))


def _before_forward(module: nn.Module, *_: Any) -> None:
    if _needs_parked(module):
        raise UsageError(f"cannot call {type(module).__name__}: it is {storage_marks.PARKED}")


def _add(undo: ExitStack, handle: RemovableHandle) -> None:
    undo.enter_context(PrivateHook(handle))


def _modules_of(roots: list[nn.Module]) -> list[nn.Module]:
    return list(dict.fromkeys(module for root in roots for module in root.modules()))


def _all_tensors(module: nn.Module) -> Iterator[Tensor]:
    yield from module.parameters()
    yield from module.buffers()


def _mark_of(tensor: Tensor) -> str | None:
    return storage_marks.mark_of(dtensors.local_shard(tensor))


def _is_called_from(package: str) -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__", "").startswith(package) for frame, _ in frames)
