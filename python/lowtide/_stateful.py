"""Objects that give and take their own state."""

from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from lowtide import _generators, _loaders


def stateful(value: Any) -> Any:
    """Something with `state_dict` and `load_state_dict` for `value`, or None."""
    if isinstance(value, type):
        return None
    if all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")):
        return value
    return _generators.adapter_of(value)


def layers_of(module: nn.Module) -> list[nn.Module]:
    """A module, then what DDP, DataParallel or torch.compile has wrapped in it, and so on."""
    is_parallel = isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel)
    inner = dict(module.named_children()).get("module" if is_parallel else "_orig_mod")
    # A wrapper that has been given weights of its own is a model in its own right.
    if inner is None or len(module._modules) > 1 or module._parameters or module._buffers:
        return [module]
    return [module, *layers_of(inner)]


def state_of(value: Any) -> Any:
    """A stateful object's state, without any wrapper's prefix. Anything else is its own state."""
    if isinstance(value, nn.Module):
        return layers_of(value)[-1].state_dict()
    if (owner := stateful(value)) is None:
        return value
    return _loaders.state_of(owner) if isinstance(owner, DataLoader) else owner.state_dict()
