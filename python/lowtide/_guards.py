"""Stops, inside a validation, what would round the live weights or use displaced ones."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from lowtide import _displaced, _errors, _tensors
from lowtide._errors import UsageError
from lowtide._parking import optimizer_tensors, own_tensors

# The modules that are guarded against casts, once for each validation that has them.
_live: list[nn.Module] = []
_apply: Callable[..., Any] = nn.Module._apply


def guard_against_casts(undo: ExitStack, root: nn.Module) -> None:
    """`to`, `half` and their kin all go through `_apply`. It is replaced on the class, so that a
    cast of a parent is caught before it reaches any child, and a copy takes no guard along."""
    _live.append(root)
    undo.callback(_release, root)
    nn.Module._apply = _checked_apply  # type: ignore[method-assign]


def _release(root: nn.Module) -> None:
    _live.remove(root)
    if not _live:
        nn.Module._apply = _apply  # type: ignore[method-assign]


def _checked_apply(
    module: nn.Module, change: Callable[[Tensor], Tensor], recurse: bool = True
) -> Any:
    if not getattr(change, "is_checked", False):
        guarded = {id(part) for root in _live for part in root.modules()}
        for part in module.modules():
            for tensor in own_tensors(part) if id(part) in guarded else ():
                _check_change(module, change, tensor)
        change = functools.partial(_keeping_marks, change)
        vars(change)["is_checked"] = True  # for the children, which come through here again
    return _apply(module, change, recurse)


def _keeping_marks(change: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    result = change(tensor)
    if reason := _displaced.why(tensor):
        _displaced.mark(result, reason)
    return result


def _check_change(module: nn.Module, change: Callable[[Tensor], Tensor], tensor: Tensor) -> None:
    if _tensors.odd_kind(tensor):
        return
    result = change(torch.empty((0,) * tensor.dim(), dtype=tensor.dtype, device=tensor.device))
    if result.dtype != tensor.dtype:
        raise UsageError(
            f"cannot cast {type(module).__name__} from {tensor.dtype} to {result.dtype} inside "
            "lowtide.validation, since training goes on with these weights; use torch.autocast"
        )


def guard_displaced(undo: ExitStack, modules: list[nn.Module], optimizers: list[Any]) -> None:
    undo.enter_context(register_optimizer_step_pre_hook(_before_step))
    for optimizer in optimizers:
        # A wrapper, as accelerate's, has no hooks of its own.
        while not hasattr(optimizer, "_optimizer_state_dict_pre_hooks"):
            optimizer = optimizer.optimizer
        undo.enter_context(optimizer.register_state_dict_pre_hook(_before_optimizer_state))
        undo.enter_context(optimizer.register_load_state_dict_pre_hook(_before_optimizer_state))
    for part in {id(part): part for module in modules for part in module.modules()}.values():
        reasons = set(map(_displaced.why, own_tensors(part))) - {None}
        if reasons and not isinstance(part, torch.jit.ScriptModule):
            undo.enter_context(part.register_state_dict_pre_hook(_BeforeModuleState()))
            undo.enter_context(part.register_load_state_dict_pre_hook(_before_module_load))
            if _displaced.PARKED in reasons:
                undo.enter_context(part.register_forward_pre_hook(_before_forward))


def _before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    _displaced.refuse("step the optimizer", [*weights, *optimizer_tensors(optimizer)])


def _before_optimizer_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    _displaced.refuse("save or load the optimizer", optimizer_tensors(optimizer))


class _BeforeModuleState:
    def __call__(self, module: nn.Module, *_: Any) -> None:
        reasons = set(map(_displaced.why, own_tensors(module)))
        if _displaced.PARKED in reasons:
            raise UsageError(f"cannot save {type(module).__name__}: it is {_displaced.PARKED}")
        if _displaced.SWAPPED in reasons:  # which may be meant, for an export
            _errors.warn(
                "inside lowtide.validation(ema=...), state_dict() gives the averaged weights"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A module that is pickled or copied whole takes its hooks along."""
        _errors.warn("inside lowtide.validation(ema=...), a module's copy has the averaged weights")
        return type(self), ()


def _before_module_load(module: nn.Module, *_: Any) -> None:
    _displaced.refuse(f"load into {type(module).__name__}", own_tensors(module))


def _before_forward(module: nn.Module, *_: Any) -> None:
    if _displaced.PARKED in map(_displaced.why, own_tensors(module)):
        raise UsageError(f"cannot call {type(module).__name__}: it is {_displaced.PARKED}")
