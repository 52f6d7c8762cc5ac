"""Inside a validation, refuses to cast live weights, or to use parked or swapped tensors."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from lowtide._errors import UsageError, warn
from lowtide._state import storage_marks, tensor_info
from lowtide._validation.parking import direct_tensors, optimizer_tensors

# The modules that must not be cast, with one entry per open validation.
_guarded_roots: list[nn.Module] = []
_original_apply: Callable[..., Any] = nn.Module._apply


def guard_against_casts(undo: ExitStack, root: nn.Module) -> None:
    """Patches `nn.Module._apply`, which `to`, `half` and similar methods all call.

    Patching the class catches a cast of a parent before it reaches any child, and leaves copies of
    the module unguarded.
    """
    _guarded_roots.append(root)
    undo.callback(_release, root)
    nn.Module._apply = _checked_apply  # type: ignore[method-assign]


def _release(root: nn.Module) -> None:
    _guarded_roots.remove(root)
    if not _guarded_roots:
        nn.Module._apply = _original_apply  # type: ignore[method-assign]


def _checked_apply(
    module: nn.Module, change: Callable[[Tensor], Tensor], recurse: bool = True
) -> Any:
    if not getattr(change, "is_checked", False):
        guarded = {id(submodule) for root in _guarded_roots for submodule in root.modules()}
        for submodule in module.modules():
            for tensor in direct_tensors(submodule) if id(submodule) in guarded else ():
                _check_change(module, change, tensor)
        change = functools.partial(_keeping_marks, change)
        vars(change)["is_checked"] = True  # each child calls `_apply` with this function again
    return _original_apply(module, change, recurse)


def _keeping_marks(change: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    result = change(tensor)
    if reason := storage_marks.mark_of(tensor):
        storage_marks.set_mark(result, reason)
    return result


def _check_change(module: nn.Module, change: Callable[[Tensor], Tensor], tensor: Tensor) -> None:
    if tensor_info.special_kind(tensor):
        return
    result = change(torch.empty((0,) * tensor.dim(), dtype=tensor.dtype, device=tensor.device))
    if result.dtype != tensor.dtype:
        raise UsageError(
            f"cannot cast {type(module).__name__} from {tensor.dtype} to {result.dtype} inside "
            "lowtide.validation, since training goes on with these weights; use torch.autocast"
        )


def guard_marked_tensors(undo: ExitStack, modules: list[nn.Module], optimizers: list[Any]) -> None:
    undo.enter_context(register_optimizer_step_pre_hook(_before_step))
    for optimizer in optimizers:
        # A wrapper such as accelerate's has no hooks of its own.
        while not hasattr(optimizer, "_optimizer_state_dict_pre_hooks"):
            optimizer = optimizer.optimizer
        undo.enter_context(optimizer.register_state_dict_pre_hook(_before_optimizer_state))
        undo.enter_context(optimizer.register_load_state_dict_pre_hook(_before_optimizer_state))
    for submodule in {id(m): m for module in modules for m in module.modules()}.values():
        reasons = set(map(storage_marks.mark_of, direct_tensors(submodule))) - {None}
        if reasons and not isinstance(submodule, torch.jit.ScriptModule):
            undo.enter_context(submodule.register_state_dict_pre_hook(_BeforeModuleState()))
            undo.enter_context(submodule.register_load_state_dict_pre_hook(_before_module_load))
            if storage_marks.PARKED in reasons:
                undo.enter_context(submodule.register_forward_pre_hook(_before_forward))


def _before_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    storage_marks.check_unmarked("step the optimizer", [*weights, *optimizer_tensors(optimizer)])


def _before_optimizer_state(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    storage_marks.check_unmarked("save or load the optimizer", optimizer_tensors(optimizer))


class _BeforeModuleState:
    def __call__(self, module: nn.Module, *_: Any) -> None:
        reasons = set(map(storage_marks.mark_of, direct_tensors(module)))
        if storage_marks.PARKED in reasons:
            raise UsageError(f"cannot save {type(module).__name__}: it is {storage_marks.PARKED}")
        if storage_marks.SWAPPED in reasons:  # only a warning: it may be a deliberate export
            warn("inside lowtide.validation(ema=...), state_dict() gives the averaged weights")

    def __reduce__(self) -> tuple[Any, ...]:
        """Called when the module is pickled or deep-copied with its hooks."""
        warn("inside lowtide.validation(ema=...), a module's copy has the averaged weights")
        return type(self), ()


def _before_module_load(module: nn.Module, *_: Any) -> None:
    storage_marks.check_unmarked(f"load into {type(module).__name__}", direct_tensors(module))


def _before_forward(module: nn.Module, *_: Any) -> None:
    if storage_marks.PARKED in map(storage_marks.mark_of, direct_tensors(module)):
        raise UsageError(f"cannot call {type(module).__name__}: it is {storage_marks.PARKED}")
