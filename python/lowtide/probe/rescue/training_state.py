"""Finds the models, optimizers and schedulers that a job trains with.

Modules are found by searching all of Python's objects, because a hook on their construction would
break the graph of a compiled `forward` that constructs one. The search dirties pages that forked
workers share, so it runs when an optimizer is built, and again only for new weights.
"""

from __future__ import annotations

import sys
from time import monotonic

from ..patching import call_around, call_before
from ..rate_limits import TokenBucket
from ..tracker import Tracker
from ..typedefs import Any, Function, MutableMapping
from .samples import is_plain_tensor, local_part

_SEARCH_TIME_SHARE = 0.005  # limited, since a job may build an optimizer for each batch
_SEARCH_TIME_BURST = 5.0  # seconds
_DIGEST_TENSORS = 16
_DIGEST_VALUES_PER_TENSOR = 64
_FSDP_ATTRIBUTES = {"_is_flat_param", "_fsdp_flattened"}
# The base class, and the schedulers that do not call its __init__.
_SCHEDULERS = ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler")


class TrainingState:
    def __init__(self) -> None:
        self.was_loaded = False
        self._modules: MutableMapping[int, Any] = {}  # these three are by id, and held weakly
        self._optimizers: MutableMapping[int, Any] = {}
        self._schedulers: MutableMapping[int, Any] = {}
        self._searched_weight_ids: set[int] = set()
        self._search_budget = TokenBucket(_SEARCH_TIME_SHARE, _SEARCH_TIME_BURST)

    def hook_torch(self, torch: Any, tracker: Tracker) -> None:
        from weakref import WeakValueDictionary

        self._modules = WeakValueDictionary()
        self._optimizers = WeakValueDictionary()
        self._schedulers = WeakValueDictionary()

        def add_optimizer(optimizer: Any) -> None:
            self._optimizers[id(optimizer)] = optimizer
            self._find_modules_of(optimizer_weights(optimizer))

        def add_scheduler(scheduler: Any) -> None:
            self._schedulers[id(scheduler)] = scheduler

        def add_once_built(constructor: Function, add: Function) -> None:
            def on_call(value: object, /, *_: object, **__: object) -> Function:
                def after(outcome: object) -> None:
                    if outcome is None:
                        with tracker:
                            add(value)

                return after

            call_around(constructor, on_call)

        def on_load(*_: object, **__: object) -> None:
            self.was_loaded = True

        add_once_built(torch.optim.Optimizer.__init__, add_optimizer)
        add_once_built(torch.optim.Optimizer.__setstate__, add_optimizer)  # copied or unpickled
        for scheduler in filter(None, map(vars(torch.optim.lr_scheduler).get, _SCHEDULERS)):
            add_once_built(scheduler.__init__, add_scheduler)
        for owner in (torch.nn.Module, torch.optim.Optimizer):
            call_before(owner.load_state_dict, on_load)

    def parts(self) -> list[tuple[str, Any]]:
        """The objects that a rescue saves, each with its role, the most valuable first."""
        self._search_budget = TokenBucket(_SEARCH_TIME_SHARE, _SEARCH_TIME_BURST)  # allow a search
        weights = self.weights()
        models = self._top_level_models(weights)
        owned = {id(weight) for model in models for weight in model.parameters()}
        unowned = [weight for key, weight in weights.items() if key not in owned]
        return [
            *(("model", model) for model in models),
            *([("parameters", unowned)] if unowned else []),
            *(("optimizer", optimizer) for optimizer in self._optimizers.values()),
            *(("scheduler", scheduler) for scheduler in self._schedulers.values()),
        ]

    def models_and_weights(self) -> tuple[list[Any], list[list[Any]]]:
        """The trained models, and the weights of each optimizer and of all."""
        weights = self.weights()
        lists = [optimizer_weights(optimizer) for optimizer in self._optimizers.values()]
        return self._top_level_models(weights), [*lists, list(weights.values())]

    def optimizer_count(self) -> int:
        return len(self._optimizers)

    def has_changed(self) -> bool:
        """For a job whose optimizer is compiled, or is its own code, so that no update is seen."""
        return not self._optimizers or any(o.state for o in self._optimizers.values())

    def is_sharded(self) -> bool:
        return self._has_flat_shards() or any(
            type(weight).__name__ == "DTensor" for weight in self.weights().values()
        )

    def can_be_gathered(self) -> bool:
        return not self._has_flat_shards()

    def _has_flat_shards(self) -> bool:
        """Whether the weights are sharded by FSDP1."""
        return any(_FSDP_ATTRIBUTES & vars(weight).keys() for weight in self.weights().values())

    def reshard(self) -> None:
        """After a forward with no backward, FSDP2 leaves whole copies in place of the weights."""
        kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
        modules: list[Any] = [m for m in self._modules.values() if isinstance(m, kind)]
        for module in modules:
            module.reshard()

    def is_mostly_frozen(self) -> bool:
        weights = [w for model in self.models_and_weights()[0] for w in model.parameters()]
        return bool(sum(w.numel() if w.requires_grad else -w.numel() for w in weights) < 0)

    def drop_gradients(self) -> None:
        for weight in self.weights().values():
            weight.grad = None

    def size(self) -> int:
        tensors = self.weights()
        for model in self._top_level_models(tensors):
            tensors.update((id(t), t) for t in (*model.parameters(), *model.buffers()))
        for optimizer in self._optimizers.values():
            for state in optimizer.state.values():
                values = state.values() if isinstance(state, dict) else ()
                tensors.update((id(value), value) for value in values)
        return sum(
            tensor.nbytes for tensor in filter(is_plain_tensor, map(local_part, tensors.values()))
        )

    def digest(self) -> str | None:
        """A checksum for each of some weights, to show whether a restarted job has resumed."""
        weights = [
            w for w in map(local_part, self.weights().values()) if is_plain_tensor(w) and w.numel()
        ]
        import zlib

        pieces = []
        # An odd stride takes weights and biases, or both halves of an adapter, in turn.
        for weight in weights[:: len(weights) // _DIGEST_TENSORS | 1]:
            stride = max(weight.numel() // _DIGEST_VALUES_PER_TENSOR, 1)
            indices = sys.modules["torch"].arange(0, weight.numel(), stride, device=weight.device)
            values = weight.detach().take(indices).tolist()
            pieces.append(format(zlib.crc32(repr(values).encode()), "08x"))
        return "".join(pieces) or None

    def weights(self) -> dict[int, Any]:
        """The optimizers' weights by id or, with no optimizer, all that require gradients."""
        weights = [w for opt in self._optimizers.values() for w in optimizer_weights(opt)]
        if weights:
            self._find_modules_of(weights)
        elif "torch.nn" in sys.modules:
            if not self._modules:
                self._find_all_modules()
            weights = [weight for weight in self._module_weights() if weight.requires_grad]
        return {id(weight): weight for weight in weights}

    def _module_weights(self) -> list[Any]:
        per_module = (module._parameters.values() for module in self._modules.values())
        return [weight for weights in per_module for weight in weights if weight is not None]

    def _find_modules_of(self, weights: list[Any]) -> None:
        searched = self._searched_weight_ids
        if self._search_budget.has_tokens() and not searched.issuperset(map(id, weights)):
            started = monotonic()
            self._find_all_modules()
            self._searched_weight_ids = set(map(id, (*weights, *self._module_weights())))
            self._search_budget.spend(monotonic() - started)

    def _find_all_modules(self) -> None:
        import gc

        module_class = sys.modules["torch.nn"].Module
        for value in gc.get_objects():
            # isinstance would read `__class__`, which runs code in a proxy object.
            if issubclass(type(value), module_class) and "_modules" in vars(value):
                self._modules[id(value)] = value

    def _top_level_models(self, weights: dict[int, Any]) -> list[Any]:
        """The parentless modules that own any of `weights`, except those whose weights a larger
        module also owns. They come in the optimizers' order."""
        modules = list(self._modules.values())
        children = {id(child) for module in modules for child in module._modules.values()}
        roots = [_unwrap(module) for module in modules if id(module) not in children]
        positions = {key: position for position, key in enumerate(weights)}
        owners = [
            (root, {positions[key] for key in map(id, root.parameters()) if key in positions})
            for root in roots
        ]
        chosen = []
        covered: set[int] = set()
        for root, owned in sorted(owners, key=lambda owner: -len(owner[1])):
            if not owned <= covered:
                chosen.append((root, owned))
                covered |= owned
        return [root for root, _ in sorted(chosen, key=lambda owner: min(owner[1]))]


def optimizer_weights(optimizer: Any) -> list[Any]:
    return [w for group in vars(optimizer).get("param_groups", ()) for w in group["params"]]


def _unwrap(module: Any) -> Any:
    """Removes DDP and compile wrappers, so that the saved keys fit the model as it is built."""
    while type(module).__module__.startswith(("torch.nn.parallel.", "torch._dynamo.")):
        inner = module._modules.get("module", module._modules.get("_orig_mod"))
        if inner is None:
            break
        module = inner
    return module
