"""Separates the live weights from their copies, from loaded checkpoints and from unused modules."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from ..memory_stats import MiB
from ..system import FileMappings
from .introspect import dict_of, items_in, items_of
from .tensors import FoundStorage, TorchObjects
from .walk import Node

_MIN_TENSOR_BYTES = 16 * 1024
_MIN_MODEL_BYTES = 16 * MiB
_TENSORS_COMPARED = 3
_TENSORS_COMPARED_IN_MODEL = 16
_MAX_FINGERPRINTS = 512
_MAX_COPY_DISTANCE = 0.05  # relative; a cast to bfloat16 differs by 0.004
_MAX_CAST_DISTANCE = 0.005
_MAX_MODULE_DEPTH = 64


class WeakStorageSet:
    """Looked up by `_cdata`. Not tensors: `swap_tensors` refuses a weakly referenced tensor."""

    def __init__(self, storages: Iterable[Any] = ()) -> None:
        self._references = {storage._cdata: weakref.ref(storage) for storage in storages}

    def add(self, storages: Iterable[Any]) -> None:
        self._references = {k: ref for k, ref in self._references.items() if ref() is not None}
        self._references.update({storage._cdata: weakref.ref(storage) for storage in storages})

    def __contains__(self, key: int) -> bool:
        return key in self._references and self._references[key]() is not None


class _MappedFiles:
    """Contains the storages that a file backs. The kernel can drop their memory at any time."""

    def __init__(self) -> None:
        self._mappings = FileMappings()

    def __contains__(self, storage: Any) -> bool:
        if storage.device.type != "cpu" or storage.resizable():
            return False
        return storage.data_ptr() in self._mappings


def weights_of(module: Any) -> Iterator[Any]:
    """The parameters of the module and its descendants, always in the same order."""
    modules, seen = [module], {id(module)}
    for current in modules:
        yield from items_in(current, "_parameters")
        modules += [child for child in items_in(current, "_modules") if id(child) not in seen]
        seen.update(map(id, items_in(current, "_modules")))


def _is_in_state_dict(node: Node) -> bool:
    """As opposed to data, which a job may load in the same way."""
    container: Any = node.parent.value if node.parent else None
    keys = list(islice(dict.keys(container), 16)) if issubclass(type(container), dict) else []
    return any(type(key) is str and key.endswith("weight") for key in keys)


class WeightAnalysis:
    """Adds "like_weights", "loaded" and "checkpoint" to the walk's nodes. Live weights are those
    being trained, and the `initial` ones that modules had when training began."""

    def __init__(
        self, objects: TorchObjects, initial: WeakStorageSet | None, loaded: WeakStorageSet
    ) -> None:
        self.objects = objects
        self._mapped_files = _MappedFiles()
        self._kept_from_load: set[int] = set()
        self.unused: list[Node] = []
        self.not_in_use: list[FoundStorage] = []  # by a live module or an optimizer
        self._fingerprints: dict[int, list[float]] = {}
        self._in_modules = self._by_storage(
            weight for node in objects.modules for weight in items_in(node.value, "_parameters")
        )
        self._trained = self._by_storage(self._in_optimizers("param_groups")) or {
            key: tensor
            for key, tensor in self._in_modules.items()
            if objects.tensor_base.requires_grad.__get__(tensor)
            and (key in initial if initial else key not in loaded)
        }
        self._live_by_shape: dict[tuple[int, ...], list[Any]] = defaultdict(list)
        live = {k: t for k, t in self._in_modules.items() if initial and k in initial}
        self._live = live = {**live, **self._trained} or self._in_modules
        for tensor in live.values():
            self._live_by_shape[self.shape_of(tensor)].append(tensor)

        in_use = live.keys() | self._by_storage(self._in_optimizers("state")).keys()
        module_shapes = {self.shape_of(t) for k, t in self._in_modules.items() if k not in loaded}
        self.possible_copies: list[FoundStorage] = []
        for key, found in objects.storages.items():
            is_small = found.size < _MIN_TENSOR_BYTES
            if key in in_use or is_small or found.storage in self._mapped_files:
                continue
            self.not_in_use.append(found)
            if key in loaded and key not in self._in_modules and _is_in_state_dict(found.node):
                found.node.add("checkpoint", found.size)
            shape = self.shape_of(found.node.value)
            if shape in self._live_by_shape:
                found.node.add("like_weights", found.size)
                self.possible_copies.append(found)
            fits_a_model = shape in self._live_by_shape or shape in module_shapes
            if key in loaded and fits_a_model and key not in self._in_modules:
                found.node.add("loaded", found.size)
                self._kept_from_load.add(key)

    def module_storages(self) -> list[Any]:
        return [self.objects.storage_of(tensor) for tensor in self._in_modules.values()]

    def copied_bytes(self, candidates: list[FoundStorage]) -> float:
        """Estimates the bytes that equal live weights, by comparing a few of the larger tensors."""
        total = sum(found.size for found in candidates)
        if total < _MIN_MODEL_BYTES:
            return 0
        larger_half = sorted(candidates, key=lambda found: -found.size)[: len(candidates) // 2 + 1]
        sample = larger_half[:: math.ceil(len(larger_half) / _TENSORS_COMPARED)]
        return total * sum(self._is_copy(found.node.value) for found in sample) / len(sample)

    def find_unused(self, called_ids: set[int]) -> None:
        """Adds "unused" to the topmost large modules in which nothing is trained or called.
        A tied weight counts once, and not at all if a module that runs has it too."""
        is_used = dict.fromkeys(called_ids, True)
        modules = self.objects.modules
        unused = [node for node in modules if not self._is_used(node.value, is_used, 0)]
        nested = {id(child) for node in unused for child in items_in(node.value, "_modules")}
        counted: set[int] = set()
        for module in (node.value for node in modules if id(node.value) in called_ids):
            # Attention reads the weights of its `out_proj`, and never calls it.
            for owner in (module, dict.get(dict_of(module).get("_modules", {}), "out_proj")):
                counted.update(self._by_storage(items_in(owner, "_parameters")))
        for node in (node for node in unused if id(node.value) not in nested):
            weights = self._by_storage(weights_of(node.value))
            storages = [self.objects.storage_of(t) for k, t in weights.items() if k not in counted]
            if sum(storage.nbytes() for storage in storages) < _MIN_MODEL_BYTES:
                continue
            counted.update(weights)
            if size := sum(s.nbytes() for s in storages if s not in self._mapped_files):
                node.add("unused", size)
                self.unused.append(node)

    def find_repeated(self) -> None:
        """Adds "repeated" to the weights of each whole model that equals an earlier one. Layers
        are not compared, since one model's may begin as clones."""
        modules, dtype_of = self.objects.modules, self.objects.tensor_base.dtype.__get__
        nested = {id(child) for node in modules for child in items_in(node.value, "_modules")}
        models = [node.value for node in modules if id(node.value) not in nested]
        originals: dict[object, list[list[Any]]] = defaultdict(list)
        counted: set[int] = set()  # models may share their weights
        for model in models if len(models) > 1 else ():
            weights = self._by_storage(weights_of(model))
            new = [self.objects.storages.get(key) for key in weights if key not in counted]
            own = [found for found in new if found and found.storage not in self._mapped_files]
            counted.update(weights)
            if sum(found.size for found in own) < _MIN_MODEL_BYTES:
                continue
            tensors = list(weights.values())
            sample = tensors[:: -math.ceil(len(tensors) / _TENSORS_COMPARED_IN_MODEL)]
            alike = originals[
                id(type(model)), tuple((self.shape_of(t), dtype_of(t)) for t in tensors)
            ]
            if any(all(map(self.is_same, sample, other)) for other in alike):
                for found in own:
                    found.node.add("repeated", found.size)
            else:
                alike.append(sample)

    def _is_used(self, module: Any, is_used: dict[int, bool], depth: int) -> bool:
        if id(module) not in is_used:
            is_used[id(module)] = False  # a module can be its own descendant
            children = items_in(module, "_modules") if depth < _MAX_MODULE_DEPTH else []
            parts = [self._is_used(child, is_used, depth + 1) for child in children]
            is_trained = any(map(self.is_trained, items_in(module, "_parameters")))
            is_used[id(module)] = is_trained or any(parts)
        return is_used[id(module)]

    def is_worth_tracing(self, moment: str, steps: int) -> bool:
        """Whether the census may have found a copy, or was taken because memory rose."""
        if moment in ("save", "load") or (steps and moment != "step"):
            return True
        has_copies = sum(found.size for found in self.possible_copies) >= _MIN_MODEL_BYTES
        return has_copies or bool(self._kept_from_load) or (steps > 1 and bool(self.unused))

    def is_live(self, tensor: Any) -> bool:
        return self._key_of(tensor) in self._live

    def is_trained(self, tensor: Any) -> bool:
        return self._key_of(tensor) in self._trained

    def is_kept_from_load(self, tensor: Any) -> bool:
        return self._key_of(tensor) in self._kept_from_load

    def has_live_shape(self, tensor: Any) -> bool:
        storage = self.objects.storage_of(tensor)
        is_large = storage is not None and storage.nbytes() >= _MIN_TENSOR_BYTES
        return is_large and self.shape_of(tensor) in self._live_by_shape

    def are_like_frozen(self, tensors: list[Any]) -> bool:
        """Whether most of them have shapes that only frozen weights have."""
        shapes = [shape for shape in map(self.shape_of, tensors) if shape in self._live_by_shape]
        trained = {self.shape_of(tensor) for tensor in self._trained.values()}
        return 2 * sum(shape not in trained for shape in shapes) > len(shapes)

    def other_dtype(self, tensors: list[Any]) -> str | None:
        """The dtype of the largest of them, unless live weights of its shape have it too."""
        base = self.objects.tensor_base
        largest = max(filter(self.has_live_shape, tensors), key=base.numel, default=None)
        if largest is None:
            return None
        dtype = base.dtype.__get__(largest)
        live = map(base.dtype.__get__, self._live_by_shape[self.shape_of(largest)])
        return None if dtype in live else str(dtype)

    def is_same(self, tensor: Any, weight: Any) -> bool:
        """Equal but for a cast. False if the values cannot be read, as on a device."""
        base = self.objects.tensor_base
        if not all(self.objects.storage_of(t) and base.is_cpu.__get__(t) for t in (tensor, weight)):
            return False
        values, live = self._fingerprint(tensor), self._fingerprint(weight)
        is_cast: bool = base.dtype.__get__(tensor) != base.dtype.__get__(weight)
        if len(values) != len(live) or (base.is_floating_point(tensor) and not values):
            return False
        return math.dist(values, live) <= is_cast * _MAX_CAST_DISTANCE * math.hypot(*live)

    def _key_of(self, tensor: Any) -> int | None:
        storage = self.objects.storage_of(tensor)
        return None if storage is None else int(storage._cdata)

    def _by_storage(self, tensors: Iterable[Any]) -> dict[int, Any]:
        pairs = ((self.objects.storage_of(tensor), tensor) for tensor in tensors)
        return {storage._cdata: tensor for storage, tensor in pairs if storage is not None}

    def _in_optimizers(self, attribute: str) -> Iterator[Any]:
        """The values in each of the "param_groups", or in each parameter's "state", flattened."""
        for optimizer in self.objects.optimizers:
            for entry in items_in(optimizer, attribute):
                for value in items_of(entry):
                    yield from items_of(value) or [value]

    def shape_of(self, tensor: Any) -> tuple[int, ...]:
        try:
            return tuple(self.objects.tensor_base.size(tensor))
        except RuntimeError:  # a nested tensor has no shape
            return ()

    def _is_copy(self, tensor: Any) -> bool:
        """On a device the shape must do, since reading values would make the job wait."""
        weights = self._live_by_shape[self.shape_of(tensor)]
        if not all(map(self.objects.tensor_base.is_cpu.__get__, (tensor, *weights))):
            return True
        values = self._fingerprint(tensor)
        if len(set(values)) < 3:  # tensors of zeros or ones are equal in every model
            return False
        for weight in weights:
            live = self._fingerprint(weight)
            if live and math.dist(values, live) <= _MAX_COPY_DISTANCE * math.hypot(*live):
                return True
        return False

    def _fingerprint(self, tensor: Any) -> list[float]:
        """A few dozen values at fixed indices, whatever the layout or dtype."""
        if id(tensor) not in self._fingerprints and len(self._fingerprints) < _MAX_FINGERPRINTS:
            base, shape = self.objects.tensor_base, self.shape_of(tensor)
            points_per_axis = {1: 16, 2: 4}.get(len(shape), 2)
            grid = tuple(slice(None, None, math.ceil(size / points_per_axis)) for size in shape)
            values: list[float] = []
            try:
                if self.objects.is_plain(tensor) and base.is_floating_point(tensor):
                    sample = base.__getitem__(base.detach(tensor), grid)
                    values = sample.reshape(-1).tolist()
            except RuntimeError:  # the dtype cannot be read
                pass
            self._fingerprints[id(tensor)] = values
        return self._fingerprints.get(id(tensor), [])
