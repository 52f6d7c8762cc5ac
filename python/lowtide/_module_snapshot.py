"""Remembers how a module is, by reference, so that it can be put back at no cost in memory."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from lowtide import _tensors

_HOOK_TABLES = frozenset(name for name in vars(nn.Module()) if "_hooks" in name)

_LARGEST_COPIED_BUFFER = 2**14

# What DDP's forward, and the offloading of accelerate and diffusers, set on an instance.
_RESTORED_ATTRIBUTES = (
    "require_forward_param_sync",
    "forward",
    "to",
    "cuda",
    "_old_forward",
    "_hf_hook",
    "_diffusers_hook",
    "hf_device_map",
)


class ModuleSnapshot:
    def __init__(self, root: nn.Module) -> None:
        self._parts = [_Part(module) for module in root.modules()]

    def restore(self) -> None:
        for part in self._parts:
            part.restore()
        # Parents first, and through `train`, where a module may drop what it cached in eval mode.
        for part in self._parts:
            if part.module.training != part.was_training:
                part.module.train(part.was_training)
                part.module.training = part.was_training


class _Part:
    """One module, without those inside it."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.was_training = module.training
        self._hooks = {name: dict(hooks) for name, hooks in _hook_tables(module)}
        self._attributes = {n: vars(module)[n] for n in _RESTORED_ATTRIBUTES if n in vars(module)}
        self._children = dict(module._modules.items())
        self._parameters = dict(module._parameters.items())
        self._buffers = dict(module._buffers.items())
        weights = list(module.parameters(recurse=False))
        self._was_lazy = any(map(nn.parameter.is_lazy, weights))
        self._weights = [(w, w.requires_grad, w.grad) for w in weights if _tensors.is_strided(w)]
        tensors = [*weights, *module.buffers(recurse=False), *(g for *_, g in self._weights)]
        self._memory = [(tensor, tensor.data) for tensor in tensors if _tensors.is_strided(tensor)]
        # A forward may write to these, as a quantisation observer does even in eval mode.
        self._statistics = [
            (buffer, buffer.detach().clone())
            for name, buffer in self._buffers.items()
            if _tensors.is_strided(buffer) and name not in module._non_persistent_buffers_set
            if buffer.is_contiguous() and 0 < buffer.nbytes <= _LARGEST_COPIED_BUFFER
        ]

    def restore(self) -> None:
        module = self.module
        for name, hooks in () if self._was_lazy else _hook_tables(module):
            kept = self._hooks.get(name, {})
            hooks.clear()  # in place, since the hooks' handles refer to the table
            hooks.update({n: h for n, h in kept.items() if not getattr(h, "is_spent", False)})
        for name in _RESTORED_ATTRIBUTES:
            vars(module).pop(name, None)
        vars(module).update(self._attributes)
        for table, kept in (
            (module._modules, self._children),
            (module._parameters, self._parameters),
        ):
            _put_back(table, kept)
        for name, buffer in self._buffers.items():
            # One that the module itself has replaced, as a cache that grew, belongs to it.
            if _has_moved(buffer, dict(module._buffers.items()).get(name)):
                module._buffers[name] = buffer
        for tensor, data in self._memory:
            if _tensors.identity_of(tensor) != _tensors.identity_of(data):
                tensor.data = data
        for buffer, values in self._statistics:
            buffer.data.copy_(values)
        for weight, requires_grad, gradient in self._weights:
            weight.requires_grad_(requires_grad)
            if gradient is None or _has_moved(gradient, weight.grad):
                weight.grad = gradient


def _hook_tables(module: nn.Module) -> Iterator[tuple[str, dict[Any, Any]]]:
    for name, table in vars(module).items():
        if name in _HOOK_TABLES:
            yield name, table


def _put_back(table: Any, kept: dict[str, Any]) -> None:
    """Only what was replaced. What was added or removed goes with changes that cannot be seen."""
    if isinstance(table, dict):  # a ScriptModule's is not, and cannot change
        table.update({name: value for name, value in kept.items() if name in table})


def _has_moved(before: Tensor | None, now: Tensor | None) -> bool:
    if before is None or now is None:
        return False
    return (before.device, before.dtype) != (now.device, now.dtype)
