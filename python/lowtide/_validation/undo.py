"""What a validation needs to undo its changes, however the block ends."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from lowtide._state import tensor_info

# The signals that jobs commonly handle by raising, or by saving a checkpoint.
_DEFERRED_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2

_HOOK_TABLES = frozenset(name for name in vars(nn.Module()) if "_hooks" in name)
_MAX_COPIED_BUFFER_BYTES = 2**14

# Instance attributes that DDP's forward and accelerate's and diffusers' offloading set.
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


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Delays Python's signal handlers, so none sees a change that is half made or has no undo."""
    is_main = threading.current_thread() is threading.main_thread()  # handlers run only there
    handlers = {number: signal.getsignal(number) for number in _DEFERRED_SIGNALS if is_main}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    arrived: dict[int, None] = {}
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: arrived.setdefault(number))
        yield
    finally:
        for number in reversed(handlers):
            signal.signal(number, handlers[number])
        for pending in arrived:
            # Called directly: raising the signal again would notify an event loop twice.
            if callable(handler := handlers[signal.Signals(pending)]):
                handler(pending, None)


class ModuleSnapshot:
    """Records a module's structure by reference, so that restoring it takes almost no memory."""

    def __init__(self, root: nn.Module) -> None:
        self._snapshots = [_ShallowSnapshot(module) for module in root.modules()]

    def restore(self) -> None:
        for snapshot in self._snapshots:
            snapshot.restore()
        # Parents first, and through `train`, which may drop what a module cached in eval mode.
        for snapshot in self._snapshots:
            if snapshot.module.training != snapshot.was_training:
                snapshot.module.train(snapshot.was_training)
                snapshot.module.training = snapshot.was_training


class _ShallowSnapshot:
    """The snapshot of one module, without its children."""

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
        self._weights = [(w, w.requires_grad, w.grad) for w in weights if tensor_info.is_strided(w)]
        tensors = [*weights, *module.buffers(recurse=False), *(g for *_, g in self._weights)]
        self._memory = [(t, t.data) for t in tensors if tensor_info.is_strided(t)]
        # Small buffers are copied: a quantisation observer writes to them even in eval mode.
        self._statistics = [
            (buffer, buffer.detach().clone())
            for name, buffer in self._buffers.items()
            if tensor_info.is_strided(buffer) and name not in module._non_persistent_buffers_set
            if buffer.is_contiguous() and 0 < buffer.nbytes <= _MAX_COPIED_BUFFER_BYTES
        ]

    def restore(self) -> None:
        module = self.module
        for name, hooks in () if self._was_lazy else _hook_tables(module):
            saved = self._hooks.get(name, {})
            hooks.clear()  # in place, since the hooks' handles refer to the table
            hooks.update({n: h for n, h in saved.items() if not getattr(h, "is_spent", False)})
        for name in _RESTORED_ATTRIBUTES:
            vars(module).pop(name, None)
        vars(module).update(self._attributes)
        _restore_table(module._modules, self._children)
        _restore_table(module._parameters, self._parameters)
        for name, buffer in self._buffers.items():
            # Keep a buffer that the module replaced itself, such as a cache that grew.
            if _has_moved(buffer, dict(module._buffers.items()).get(name)):
                module._buffers[name] = buffer
        for tensor, data in self._memory:
            if tensor_info.identity_of(tensor) != tensor_info.identity_of(data):
                tensor.data = data
        for buffer, values in self._statistics:
            buffer.data.copy_(values)
        for weight, requires_grad, gradient in self._weights:
            weight.requires_grad_(requires_grad)
            if gradient is None or _has_moved(gradient, weight.grad):
                weight.grad = gradient


def _hook_tables(module: nn.Module) -> list[tuple[str, dict[Any, Any]]]:
    return [(name, table) for name, table in vars(module).items() if name in _HOOK_TABLES]


def _restore_table(table: Any, saved: dict[str, Any]) -> None:
    """Restores only replaced entries. An added or removed one implies changes not recorded here."""
    if isinstance(table, dict):  # a ScriptModule's table is no dict, and cannot change
        table.update({name: value for name, value in saved.items() if name in table})


def _has_moved(before: Tensor | None, now: Tensor | None) -> bool:
    if before is None or now is None:
        return False
    return (before.device, before.dtype) != (now.device, now.dtype)
