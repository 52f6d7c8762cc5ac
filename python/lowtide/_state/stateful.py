"""Gets and sets the state of modules, loaders and other objects with a `state_dict()`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from lowtide._state import rng_state
from lowtide._state.loaders import api as loaders


class WeightAverage:  # no ABC, whose `isinstance` would slow down every tensor of a load
    """What `load` needs of an EMA, which it can also fill from a model's plain weights."""

    @abstractmethod
    def weights(self) -> dict[str, Any]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def targets_for(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """A tensor to fill for each saved shadow that the model has a place for. The saved run may
        have had other trainable weights, or buffers of other sizes. It changes nothing."""

    @abstractmethod
    def adopt(self, state: Mapping[str, Any]) -> None:
        """Takes over a state whose shadows are from `targets_for`, without reading them."""


def as_stateful(value: Any) -> Any:
    """`value` or an adapter for it, with `state_dict` and `load_state_dict`. Otherwise None."""
    if isinstance(value, type):
        return None
    if isinstance(value, DataLoader):
        return loaders.adapter_of(value)
    holder = type(value) if isinstance(value, dict) else value  # an AttrDict would raise KeyError
    if all(callable(getattr(holder, name, None)) for name in ("state_dict", "load_state_dict")):
        return value
    return rng_state.adapter_of(value)


def wrapper_chain(module: nn.Module) -> list[nn.Module]:
    """The module, then each module that DDP, DataParallel or torch.compile wraps inside it."""
    is_parallel = isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel)
    inner = dict(module.named_children()).get("module" if is_parallel else "_orig_mod")
    # A wrapper with weights of its own is a real model, and is not unwrapped.
    if inner is None or len(module._modules) > 1 or module._parameters or module._buffers:
        return [module]
    return [module, *wrapper_chain(inner)]


def unwrap(value: Any) -> Any:
    """The innermost module of `wrapper_chain`. Other values are returned as is."""
    return wrapper_chain(value)[-1] if isinstance(value, nn.Module) else value


def state_of(value: Any) -> Any:
    """A stateful object's state, without wrapper prefixes. Other values are returned as is."""
    if isinstance(value, nn.Module):
        return unwrap(value).state_dict()
    if (owner := as_stateful(value)) is None:
        return value
    return owner.state_dict()


def optimizer_weights(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]
