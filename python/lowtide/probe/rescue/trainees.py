"""Knows what a job trains. Finding that among all Python's objects when memory has run out would
be slow, and would copy the pages that they share with forked workers."""

from __future__ import annotations

import sys

from ..wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

    from ..wrapping import Function

_TENSORS_IN_A_DIGEST = 16
_VALUES_OF_EACH = 64
# The base, and those that do not call its __init__.
_SCHEDULERS = ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler")


class Trainees:
    def __init__(self) -> None:
        self.were_loaded = False
        self._modules: MutableMapping[int, Any] = {}  # by id, and weakly
        self._optimizers: MutableMapping[int, Any] = {}
        self._schedulers: MutableMapping[int, Any] = {}

    def follow(self, torch: Any) -> None:
        self._modules = _instances_of(torch.nn.Module)
        self._optimizers = _instances_of(torch.optim.Optimizer)
        self._schedulers = _instances_of(*map(vars(torch.optim.lr_scheduler).get, _SCHEDULERS))

        def load_state_dict(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self.were_loaded = True
            return original(*args, **kwargs)

        for owner in (torch.nn.Module, torch.optim.Optimizer):
            wrap(owner, "load_state_dict", load_state_dict)

    def parts(self) -> list[tuple[str, Any]]:
        """What a rescue saves, each with its role, the most precious first."""
        optimizers = self._built(self._optimizers, "param_groups")
        weights = self._weights()
        models = self._models(weights)
        owned = {id(weight) for model in models for weight in model.parameters()}
        loose = [weight for key, weight in weights.items() if key not in owned]
        return [
            *(("model", model) for model in models),
            *([("parameters", loose)] if loose else []),
            *(("optimizer", optimizer) for optimizer in optimizers),
            *(("scheduler", one) for one in self._built(self._schedulers, "optimizer")),
        ]

    def size(self) -> int:
        tensors = self._weights()
        for model in self._models(tensors):
            tensors.update((id(one), one) for one in (*model.parameters(), *model.buffers()))
        for optimizer in self._built(self._optimizers, "state"):
            for state in optimizer.state.values():
                values = state.values() if isinstance(state, dict) else ()
                tensors.update((id(value), value) for value in values)
        return sum(tensor.nbytes for tensor in filter(_is_plain, tensors.values()))

    def digest(self) -> str | None:
        """Of a few values of the trained weights."""
        weights = [one for one in self._weights().values() if _is_plain(one) and one.numel()]
        values: list[float] = []
        for weight in weights[:: max(len(weights) // _TENSORS_IN_A_DIGEST, 1)]:
            stride = max(weight.numel() // _VALUES_OF_EACH, 1)
            places = sys.modules["torch"].arange(0, weight.numel(), stride, device=weight.device)
            values += weight.detach().take(places).tolist()
        if not values:
            return None
        import zlib

        return format(zlib.crc32(repr(values).encode()), "08x")

    def _weights(self) -> dict[int, Any]:
        """Those that an optimizer updates or, in a job with none, all that can have a gradient."""
        optimizers = self._built(self._optimizers, "param_groups")
        groups = [group["params"] for one in optimizers for group in one.param_groups]
        if not groups:
            groups = [one._parameters.values() for one in self._built(self._modules, "_parameters")]
        weights = (weight for group in groups for weight in group if weight is not None)
        return {id(weight): weight for weight in weights if optimizers or weight.requires_grad}

    def _models(self, weights: dict[int, Any]) -> list[Any]:
        """The parentless modules that own any of `weights`, less those that only repeat another."""
        modules = self._built(self._modules, "_modules")
        children = {id(child) for module in modules for child in module._modules.values()}
        roots = [_unwrapped(module) for module in modules if id(module) not in children]
        owners = [(root, weights.keys() & map(id, root.parameters())) for root in roots]
        chosen: set[int] = set()
        covered: set[int] = set()
        for root, owned in sorted(owners, key=lambda owner: -len(owner[1])):
            if not owned <= covered:
                chosen.add(id(root))
                covered |= owned
        return list({id(root): root for root in roots if id(root) in chosen}.values())

    @staticmethod
    def _built(instances: MutableMapping[int, Any], field: str) -> list[Any]:
        """Leaves out wrappers that borrow their fields, as accelerate's optimizer does."""
        return [one for one in list(instances.values()) if field in vars(one)]


def _instances_of(*classes: object) -> MutableMapping[int, Any]:
    import weakref

    instances: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def enrol(original: Function, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        instances[id(instance)] = instance
        return original(instance, *args, **kwargs)

    for owner in filter(None, classes):
        wrap(owner, "__init__", enrol)
        wrap(owner, "__setstate__", enrol)  # copies and pickles
    return instances


def _unwrapped(module: Any) -> Any:
    """The keys must fit the model as its code builds it."""
    while type(module).__module__.startswith(("torch.nn.parallel.", "torch._dynamo.")):
        inner = module._modules.get("module", module._modules.get("_orig_mod"))
        if inner is None:
            break
        module = inner
    return module


def _is_plain(value: Any) -> bool:
    """Looking at a subclass could run its code, or a collective."""
    torch = sys.modules["torch"]
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and value.layout is torch.strided and not value.is_meta
