"""`watch_inputs`."""

import inspect
import math
import os
import sysconfig
import traceback
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from lowtide import _core
from lowtide._errors import UnsupportedError, warn
from lowtide._phase import open_phases
from lowtide._state import tensor_info
from lowtide._state.stateful import unwrap
from lowtide._validation.private_hooks import PrivateHook

_CALLS_PER_PHASE = 8
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_BESIDE_TORCH = os.path.dirname(os.path.dirname(torch.__file__))  # not always `purelib`
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib")), _BESIDE_TORCH, _PACKAGE, "<frozen")

# A call site is the whole stack, since two lines may share a helper.
_Site = tuple[tuple[str, int], ...]


class _Range(NamedTuple):
    low: float
    high: float

    @property
    def scale(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_valid(self) -> bool:
        """Finite, or an attention mask of zeros and minus infinity."""
        return math.isfinite(self.high) and (math.isfinite(self.low) or self.high == 0)


def watch_inputs(module: nn.Module) -> None:
    """Warns once if `module` gets different input ranges in validation and in training.

    It also warns once if an output inside the module is not finite. It reads the first eight calls
    of each phase. Validation is the inside of `validation` or `phase("validation")`, or eval mode
    after training mode.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"watch_inputs takes a module, not a {type(module).__name__}")
    if isinstance(root := unwrap(module), torch.jit.ScriptModule):
        raise UnsupportedError("watch_inputs cannot watch TorchScript, which takes no hooks")
    _Watch(root)


class _Watch:
    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._has_trained = False
        self._calls: Counter[tuple[str, bool]] = Counter()
        # Indexed by input, then by whether the call was in validation, then by call site.
        self._ranges: dict[str, tuple[dict[_Site, _Range], ...]] = {}
        self._warned: set[str] = set()
        self._in_call: list[Any] = []
        # Hook the children too: `vae.encode` calls `vae.encoder` without calling `vae`.
        self._name = type(root).__name__
        self._hooks = {}
        for name, part in [("", root), *root.named_children()]:
            if not isinstance(part, torch.jit.ScriptModule):
                hook = partial(self._before, path := f"{self._name}.{name}".rstrip("."))
                handle = part.register_forward_pre_hook(hook, with_kwargs=True)
                self._hooks[path] = PrivateHook(handle)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """0.1.0 let its hooks into pickles, and kept each beside its handle."""
        vars(self).update(state, _hooks={path: pair[1] for path, pair in state["_hooks"].items()})

    def _before(self, name: str, module: nn.Module, arguments: Any, options: Any) -> None:
        if torch.compiler.is_compiling() or self._in_call:
            return
        self._has_trained |= module.training
        has_left_training = self._has_trained and not self._root.training
        is_validation = "validation" in open_phases or has_left_training
        if self._calls[name, is_validation] >= _CALLS_PER_PHASE:
            return
        self._calls[name, is_validation] += 1
        names = [*inspect.signature(module.forward).parameters, *map(str, range(len(arguments)))]
        for argument, value in {**dict(zip(names, arguments, strict=False)), **options}.items():
            self._record_range(f"{argument!r} of {name}", value, is_validation)
        for path, part in module.named_modules(prefix=name):
            if "._orig_mod" not in path and not isinstance(part, torch.jit.ScriptModule):
                self._in_call.append(part.register_forward_hook(partial(self._check_finite, path)))
        after = partial(self._after, name)
        self._in_call.append(module.register_forward_hook(after, always_call=True))

    def _record_range(self, what: str, value: Any, is_validation: bool) -> None:
        seen = _range_of(value)
        # A few numbers, such as timesteps, say nothing of their range.
        if seen is None or value.numel() < 16 or value.dim() < 2 or not 0 < seen.scale < math.inf:
            return
        frames = traceback.walk_stack(None)
        site = tuple((frame.f_code.co_filename, line) for frame, line in frames)
        training, validation = sides = self._ranges.setdefault(what, ({}, {}))
        before = sides[is_validation].get(site, seen)
        sides[is_validation][site] = _Range(min(before.low, seen.low), max(before.high, seen.high))
        if _core.ranges_differ(list(training.values()), list(validation.values())):
            lines = [
                f"\n  {label}: {span.low:.3g} to {span.high:.3g}, from {_describe_site(site)}"
                for label, side in (("training", training), ("validation", validation))
                for site, span in side.items()
            ]
            heading = f"validation and training feed {what} differently:"
            self._warn_once("inputs", heading + "".join(lines))

    def _check_finite(self, path: str, module: nn.Module, arguments: Any, output: Any) -> None:
        spans = () if torch.compiler.is_compiling() else map(_range_of, tree_leaves(output))
        if any(span is not None and not span.is_valid for span in spans):
            kind = type(module).__name__
            self._warn_once("finite", f"{path} ({kind}) is the first whose output is not finite")

    def _after(self, name: str, *_: Any) -> None:
        while self._in_call:
            self._in_call.pop().remove()
        if min(self._calls[name, False], self._calls[name, True]) >= _CALLS_PER_PHASE:
            for path in list(self._hooks) if name == self._name else [name]:
                self._hooks.pop(path).remove()

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)


def _range_of(value: Any) -> _Range | None:
    if not isinstance(value, Tensor) or tensor_info.special_kind(value) or value.is_meta:
        return None
    if torch._C._functorch.is_functorch_wrapped_tensor(value):
        return None
    if not value.is_floating_point() or value.itemsize < 2 or value.numel() == 0:
        return None
    return _Range(value.detach().min().item(), value.detach().max().item())


def _describe_site(site: _Site) -> str:
    in_user_code = [(file, line) for file, line in site if not file.startswith(_LIBRARIES)]
    return " in ".join(f"{file}:{line}" for file, line in (in_user_code or site)[:2])
