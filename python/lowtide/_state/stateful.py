"""Gets and sets the state of modules, loaders and other objects with a `state_dict()`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from lowtide._state import rng_state

_GENERATOR_KEY = "_lowtide_generator"


class WeightAverage:  # no ABC, whose `isinstance` would slow down every tensor of a load
    """What `load` needs of an EMA, which it can also fill from a model's plain weights."""

    @abstractmethod
    def weights(self) -> dict[str, Any]: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def as_stateful(value: Any) -> Any:
    """`value` or an adapter for it, with `state_dict` and `load_state_dict`. Otherwise None."""
    if isinstance(value, type):
        return None
    if all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")):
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
    state = owner.state_dict()
    if not isinstance(owner, DataLoader) or not isinstance(state, dict):
        return state
    # With workers, prefetching puts the generator ahead, and torchdata handles that case itself.
    if owner.generator is None or owner.num_workers > 0:
        return state
    return {**state, _GENERATOR_KEY: owner.generator.get_state()}


def load_loader_state(loader: Any, state: Any) -> None:
    """Resumes torchdata's StatefulDataLoader bit for bit.

    A loader draws a seed whenever it starts to iterate, from its own generator or from torch's. The
    saved run drew that seed before the checkpoint, so the restart must not advance either
    generator.
    """
    generator_state = state.pop(_GENERATOR_KEY, None) if isinstance(state, dict) else None
    loader.load_state_dict(state)

    def start_once() -> Any:
        del loader._get_iterator
        with torch.random.fork_rng(devices=[]):
            iterator = loader._get_iterator()
        if generator_state is not None and loader.generator is not None:
            loader.generator.set_state(generator_state.cpu())
        return iterator

    loader._get_iterator = start_once
