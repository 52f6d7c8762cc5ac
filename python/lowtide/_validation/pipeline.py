"""`pipeline`."""

import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.torch_version import TorchVersion
from torch.utils._pytree import tree_map_only

from lowtide import _core
from lowtide._errors import UsageError
from lowtide._io.arguments import StrPath, as_path, check_floating
from lowtide._state import CPU
from lowtide._state.stateful import unwrap
from lowtide._validation.block import join_open_block


def pipeline(
    cls: Any,
    path: StrPath,
    *,
    components: Mapping[str, Any],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    **from_pretrained_options: Any,
) -> Any:
    """A diffusers pipeline on live components, none of which is copied, cast or moved.

    Args:
        cls: The pipeline's class.
        path: The model to load the other components from.
        components: The live components, by the pipeline's names. One given as None is left out.
        dtype: Of the components loaded from `path`. By default the narrowest live dtype.
        device: Of the components loaded from `path`. By default the live components' device.
        from_pretrained_options: They are passed on to `cls.from_pretrained`.
    """
    check_floating(dtype)
    source = str(as_path(path))
    for name in ("torch_dtype", "device_map"):
        if name in from_pretrained_options:
            raise UsageError(f"pass dtype= and device= instead of {name}=")
    live = {name: _unwrapped(component) for name, component in components.items()}
    _check_names(cls, live)
    for component in _flattened(live):
        join_open_block(component)
    modules = [component for component in _flattened(live) if isinstance(component, nn.Module)]
    dtype = dtype or _narrowest(_dtypes_of(modules)) or torch.float32
    devices = [weight.device for module in modules for weight in module.parameters()]
    if device is None:  # the first accelerator, if there is one
        device = max(devices or [CPU], key=lambda each: each.type not in ("cpu", "meta"))

    pipe = cls.from_pretrained(source, **live, **_dtype_option(dtype), **from_pretrained_options)
    _check_names(type(pipe), live)  # an auto class picks the real class only when loading
    given = live.keys() | from_pretrained_options.keys()
    loaded = {n: part for n, part in pipe.components.items() if part is not None and n not in given}
    for part in loaded.values():
        if isinstance(part, nn.Module):
            modules.append(part.to(device))
    listed = ", ".join(_described(name, part) for name, part in loaded.items())
    print(f"lowtide: the pipeline loaded {listed or 'nothing'}", file=sys.stderr)

    dtypes = _dtypes_of(modules)
    if len(dtypes) > 1 and (narrowest := _narrowest(dtypes)) and narrowest.itemsize == 2:
        _call_under_autocast(pipe, torch.device(device).type, narrowest)
    return pipe


def _dtype_option(dtype: torch.dtype) -> dict[str, torch.dtype]:
    """Recent releases of diffusers warn about `torch_dtype`, and older ones ignore `dtype`."""
    release = TorchVersion(getattr(sys.modules.get("diffusers"), "__version__", "0"))
    return {"dtype" if release >= "0.41" else "torch_dtype": dtype}


def _unwrapped(component: Any) -> Any:
    if isinstance(component, list | tuple):
        return [_unwrapped(part) for part in component]
    return unwrap(component)


def _flattened(components: dict[str, Any]) -> Iterator[Any]:
    for component in components.values():
        yield from component if isinstance(component, list) else [component]


def _check_names(cls: type[Any], components: dict[str, Any]) -> None:
    """diffusers would ignore a name that it does not know, and load that component again."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    known = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if known and (unknown := [name for name in components if name not in known]):
        raise UsageError(f"{cls.__name__} has no {', '.join(unknown)}; it has {', '.join(known)}")


def _dtypes_of(modules: list[nn.Module]) -> set[torch.dtype]:
    dtypes = {weight.dtype for module in modules for weight in module.parameters()}
    return {dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1}


def _narrowest(dtypes: set[torch.dtype]) -> torch.dtype | None:
    return min(dtypes, key=lambda dtype: (dtype.itemsize, str(dtype)), default=None)


def _described(name: str, part: Any) -> str:
    if not isinstance(part, nn.Module):
        return name
    size = sum(tensor.nbytes for tensor in (*part.parameters(), *part.buffers()))
    return f"{name} ({_core.format_size(size)})"


def _call_under_autocast(pipe: Any, device_type: str, dtype: torch.dtype) -> None:
    """Python looks `__call__` up on the class, so this one pipeline gets a subclass."""
    base = type(pipe)

    @functools.wraps(base.__call__)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        # With its cache, autocast would keep a cast copy of every trainable weight.
        with torch.autocast(device_type, dtype, cache_enabled=False), ExitStack() as hooks:
            vae = getattr(self, "vae", None)
            if dtype is torch.float16 and vae is not None and _dtypes_of([vae]) == {torch.float32}:
                _keep_in_fp32(hooks, vae, device_type)
            return base.__call__(self, *arguments, **options)

    pipe.__class__ = type(base.__name__, (base,), {"__call__": call, "__module__": base.__module__})


def _keep_in_fp32(hooks: ExitStack, vae: nn.Module, device_type: str) -> None:
    """Trainers keep a VAE in fp32 because it overflows in fp16."""

    def before(part: nn.Module, arguments: Any) -> Any:
        torch.set_autocast_enabled(device_type, False)
        return tree_map_only(
            torch.Tensor, lambda t: t.float() if t.dtype is torch.half else t, arguments
        )

    def after(*_: Any) -> None:
        torch.set_autocast_enabled(device_type, True)

    for part in vae.children():
        hooks.enter_context(part.register_forward_pre_hook(before))
        hooks.enter_context(part.register_forward_hook(after, always_call=True))
