"""Objects that give and take their own state."""

from typing import Any

from torch import nn

from lowtide import _generators


def stateful(value: Any) -> Any:
    """Something with `state_dict` and `load_state_dict` for `value`, or None."""
    if isinstance(value, type):
        return None
    if all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")):
        return value
    return _generators.adapter_of(value)


def layers_of(module: nn.Module) -> list[nn.Module]:
    """A module, then what DDP, DataParallel or torch.compile has wrapped in it, and so on."""
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return [module, *layers_of(module.module)]
    compiled = module._modules.get("_orig_mod")
    return [module] if compiled is None else [module, *layers_of(compiled)]


def state_of(value: Any) -> Any:
    """A stateful object's state, without any wrapper's prefix. Anything else is its own state."""
    if isinstance(value, nn.Module):
        return layers_of(value)[-1].state_dict()
    owner = stateful(value)
    return value if owner is None else owner.state_dict()
