"""Knows what a job trains.

Modules are found among all Python's objects, since a hook on their making would break the graph of
a compiled `forward` that makes one. That search touches pages which forked workers share, so it is
done as an optimizer is built, and again only for weights that are new.
"""

from __future__ import annotations

import sys
import time

from ..allowance import Allowance
from ..wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

    from ..tracker import Tracker
    from ..wrapping import Function

_SHARE_FOR_SEARCHING = 0.005  # of the time; a job may build an optimizer for each batch
_SEARCHING_AT_ONCE = 5.0
_TENSORS_IN_A_DIGEST = 16
_VALUES_OF_EACH = 64
_FSDP_MARKS = {"_is_flat_param", "_fsdp_flattened"}
# The base, and those that do not call its __init__.
_SCHEDULERS = ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler")


class Trainees:
    def __init__(self) -> None:
        self.were_loaded = False
        self._modules: MutableMapping[int, Any] = {}  # by id, and weakly
        self._optimizers: MutableMapping[int, Any] = {}
        self._schedulers: MutableMapping[int, Any] = {}
        self._sought: set[int] = set()  # weights whose modules have been searched for
        self._allowance = Allowance(_SHARE_FOR_SEARCHING, _SEARCHING_AT_ONCE)

    def follow(self, torch: Any, tracker: Tracker) -> None:
        from weakref import WeakValueDictionary

        self._modules = WeakValueDictionary()
        self._optimizers = WeakValueDictionary()
        self._schedulers = WeakValueDictionary()

        def make_optimizer(original: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            with tracker:
                self._optimizers[id(made)] = made
                self._seek_owners(_weights_of(made))

        def make_scheduler(original: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            self._schedulers[id(made)] = made

        def load_state_dict(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self.were_loaded = True
            return original(*args, **kwargs)

        wrap(torch.optim.Optimizer, "__init__", make_optimizer)
        wrap(torch.optim.Optimizer, "__setstate__", make_optimizer)  # copies and pickles
        for scheduler in filter(None, map(vars(torch.optim.lr_scheduler).get, _SCHEDULERS)):
            wrap(scheduler, "__init__", make_scheduler)
        for owner in (torch.nn.Module, torch.optim.Optimizer):
            wrap(owner, "load_state_dict", load_state_dict)

    def parts(self) -> list[tuple[str, Any]]:
        """What a rescue saves, each with its role, the most precious first."""
        self._allowance = Allowance(_SHARE_FOR_SEARCHING, _SEARCHING_AT_ONCE)  # whatever it costs
        weights = self.weights()
        models = self._models(weights)
        owned = {id(weight) for model in models for weight in model.parameters()}
        loose = [weight for key, weight in weights.items() if key not in owned]
        return [
            *(("model", model) for model in models),
            *([("parameters", loose)] if loose else []),
            *(("optimizer", optimizer) for optimizer in self._optimizers.values()),
            *(("scheduler", scheduler) for scheduler in self._schedulers.values()),
        ]

    def are_sharded(self) -> bool:
        """Then no one rank has them all, and ranks cannot be stopped on one step unawares."""
        weights = self.weights().values()
        return any(
            type(one).__name__ == "DTensor" or _FSDP_MARKS & vars(one).keys() for one in weights
        )

    def size(self) -> int:
        tensors = self.weights()
        for model in self._models(tensors):
            tensors.update((id(one), one) for one in (*model.parameters(), *model.buffers()))
        for optimizer in self._optimizers.values():
            for state in optimizer.state.values():
                values = state.values() if isinstance(state, dict) else ()
                tensors.update((id(value), value) for value in values)
        return sum(tensor.nbytes for tensor in filter(_is_plain, tensors.values()))

    def digest(self) -> str | None:
        """Of a few values of the trained weights."""
        weights = [one for one in self.weights().values() if _is_plain(one) and one.numel()]
        values: list[float] = []
        for weight in weights[:: max(len(weights) // _TENSORS_IN_A_DIGEST, 1)]:
            stride = max(weight.numel() // _VALUES_OF_EACH, 1)
            places = sys.modules["torch"].arange(0, weight.numel(), stride, device=weight.device)
            values += weight.detach().take(places).tolist()
        if not values:
            return None
        import zlib

        return format(zlib.crc32(repr(values).encode()), "08x")

    def weights(self) -> dict[int, Any]:
        """Those that an optimizer updates or, in a job with none, all that can have a gradient."""
        weights = [weight for one in self._optimizers.values() for weight in _weights_of(one)]
        if weights:
            self._seek_owners(weights)
        elif "torch.nn" in sys.modules:
            if not self._modules:
                self._search()
            weights = [weight for weight in self._owned() if weight.requires_grad]
        return {id(weight): weight for weight in weights}

    def _owned(self) -> list[Any]:
        slots = (module._parameters.values() for module in self._modules.values())
        return [weight for weights in slots for weight in weights if weight is not None]

    def _seek_owners(self, weights: list[Any]) -> None:
        if self._allowance.is_open() and not self._sought.issuperset(map(id, weights)):
            started = time.monotonic()
            self._search()
            self._sought = set(map(id, (*weights, *self._owned())))
            self._allowance.spend(time.monotonic() - started)

    def _search(self) -> None:
        import gc

        base = sys.modules["torch.nn"].Module
        for found in gc.get_objects():
            # isinstance would ask a proxy for its class.
            if issubclass(type(found), base) and "_modules" in vars(found):
                self._modules[id(found)] = found

    def _models(self, weights: dict[int, Any]) -> list[Any]:
        """The parentless modules that own any of `weights`, less those that only repeat another."""
        modules = list(self._modules.values())
        children = {id(child) for module in modules for child in module._modules.values()}
        roots = [_unwrapped(module) for module in modules if id(module) not in children]
        places = {key: place for place, key in enumerate(weights)}  # to keep the optimizers' order
        owners = [
            (root, {places[key] for key in map(id, root.parameters()) if key in places})
            for root in roots
        ]
        chosen = []
        covered: set[int] = set()
        for root, owned in sorted(owners, key=lambda owner: -len(owner[1])):
            if not owned <= covered:
                chosen.append((root, owned))
                covered |= owned
        return [root for root, _ in sorted(chosen, key=lambda owner: min(owner[1]))]


def _weights_of(optimizer: Any) -> list[Any]:
    return [
        weight for group in vars(optimizer).get("param_groups", ()) for weight in group["params"]
    ]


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
