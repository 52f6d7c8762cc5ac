"""Visitors for torch's types, which also list the storages, modules and optimizers they meet."""

from __future__ import annotations

import gc
import heapq
import sys
from typing import Any, NamedTuple

from . import introspect
from .walk import NO_CHILDREN, Children, Node, Visitor, referents

_TENSOR_OVERHEAD = 400  # bytes: the Python object, TensorImpl and StorageImpl
_MAX_AUTOGRAD_NODES = 20_000
_MAX_AUTOGRAD_NODES_PER_TENSOR = 3000
_NO_SEQUENCE_NUMBER = 2**63  # AccumulateGrad nodes have the highest possible number


class FoundStorage(NamedTuple):
    node: Node  # of the first tensor through which the walk reached the storage
    storage: Any
    size: float


class TorchObjects:
    """Use it with `__torch_function__` disabled."""

    def __init__(self, torch: Any, steps: int) -> None:
        self.torch = torch
        self.tensor_base = torch.Tensor.__base__  # the C class, which the job cannot patch
        self.storages: dict[int, FoundStorage] = {}  # by `_cdata`
        self.modules: list[Node] = []
        self.optimizers: list[Any] = []
        autograd_nodes = torch._C._autograd._get_sequence_nr()
        # Each thread has its own count, so the probe's thread cannot tell one step from the next.
        self._autograd_nodes_per_step = max(autograd_nodes / max(steps, 1) or float("inf"), 1)
        self._seen_autograd_nodes: set[int] = set()  # so the terms of one loss share a traversal

    def visitor_for(self, kind: type) -> Visitor | None:
        if kind is self.torch.UntypedStorage:
            return self._bare_storage
        loaders = sys.modules["torch.utils.data.dataloader"]
        for base, visitor in (
            (self.tensor_base, self._tensor),
            (self.torch.nn.Module, self._module),
            (self.torch.optim.Optimizer, self._optimizer),
            (loaders._MultiProcessingDataLoaderIter, _loader_iterator),
        ):
            if _derives_from(kind, base):
                return visitor
        return None

    def in_dataset(self, node: Node | None) -> bool:
        while node and not _derives_from(type(node.value), self.torch.utils.data.Dataset):
            node = node.parent
        return node is not None

    def is_plain(self, tensor: Any) -> bool:
        """Whether the tensor can be read without running a subclass's code."""
        dispatch = introspect.class_attribute(type(tensor), "__torch_dispatch__")
        return dispatch is introspect.class_attribute(self.torch.Tensor, "__torch_dispatch__")

    def storage_of(self, tensor: Any) -> Any:
        """None for a tensor that has no memory of its own: sparse, meta, or a wrapper."""
        if not issubclass(type(tensor), self.tensor_base):
            return None
        try:
            storage = self.tensor_base.untyped_storage(tensor)
        except RuntimeError:
            return None
        return storage if _has_memory(storage) else None

    def _tensor(self, node: Node) -> Children:
        node.size += _TENSOR_OVERHEAD * node.scale
        node.add("tensors", node.scale)
        self._add_graph(node)
        storage = self.storage_of(node.value)
        if storage is not None and storage._cdata not in self.storages:
            scale = node.scale
            if scale > 1:  # the sampled tensors may be views of one storage, like a batch's rows
                scale = max(scale / max(self._count_tensors(storage), 1), 1)
            size = _add_storage(node, storage, scale)
            self.storages[storage._cdata] = FoundStorage(node, storage, size)
        attributes = [child for child in gc.get_referents(node.value) if type(child) is dict]
        return attributes, len(attributes)

    def _bare_storage(self, node: Node) -> Children:
        """A storage can outlive its tensors, as in the cycle that torch 2.6's `save` leaves."""
        if _has_memory(node.value) and not self._count_tensors(node.value):
            _add_storage(node, node.value, node.scale)
        return NO_CHILDREN

    def _count_tensors(self, storage: Any) -> int:
        return int(self.torch._C._storage_Use_Count(storage._cdata)) - 1  # less the Python object

    def _add_graph(self, node: Node) -> None:
        try:
            grad_fn = self.tensor_base.grad_fn.__get__(node.value)
        except RuntimeError:  # a view whose base was changed in a way that autograd forbids
            return
        if grad_fn is None:
            return
        steps = self._steps_in_graph(grad_fn) if node.scale == 1 and _stands_alone(node) else 1
        node.add("graphs", node.scale)
        if steps > 2:  # steps are estimated, so the graph of one step can seem to span two
            node.add("graph_steps", steps)

    def _steps_in_graph(self, grad_fn: Any) -> int:
        """Counts the steps that created the graph's nodes. Going oldest first, a running sum of
        losses costs one node per step. Saved tensors are not read: unpacking one can run a hook,
        or recompute a checkpointed block."""
        queue, seen = [(grad_fn._sequence_nr(), grad_fn)], self._seen_autograd_nodes
        steps = set()
        for _ in range(min(_MAX_AUTOGRAD_NODES_PER_TENSOR, _MAX_AUTOGRAD_NODES - len(seen))):
            if not queue:
                break
            number, function = heapq.heappop(queue)
            steps.add(number // self._autograd_nodes_per_step)
            seen.add(number)
            for earlier, _ in function.next_functions:
                number = _NO_SEQUENCE_NUMBER if earlier is None else earlier._sequence_nr()
                if number < _NO_SEQUENCE_NUMBER and number not in seen:
                    seen.add(number)
                    heapq.heappush(queue, (number, earlier))
        return len(steps)

    def _module(self, node: Node) -> Children:
        self.modules.append(node)
        return referents(node)

    def _optimizer(self, node: Node) -> Children:
        self.optimizers.append(node.value)
        return referents(node)


def _derives_from(kind: type, base: type) -> bool:
    """`issubclass` could run a metaclass's code."""
    return any(ancestor is base for ancestor in introspect.mro_of(kind))


def _has_memory(storage: Any) -> bool:
    try:
        return storage.device.type != "meta" and bool(storage.data_ptr())
    except RuntimeError:
        return False


def _add_storage(node: Node, storage: Any, scale: float) -> float:
    size: float = storage.nbytes() * scale
    if storage.device.type != "cpu":
        node.add("device", size)
    elif storage.is_shared():
        node.add("shared", size)
        node.add("segments", scale)
    else:
        node.add("bytes", size)
    return size


def _stands_alone(node: Node) -> bool:
    """False for one of many items in a sequence, whose graphs are only counted."""
    if node.parent is None or introspect.container_type(node.parent.value) in (None, dict):
        return True
    return (introspect.length_of(node.parent.value) or 0) <= 4


def _loader_iterator(node: Node) -> Children:
    """Skips the iterator's batches, since its prefetch queue is bounded."""
    state = introspect.dict_of(node.value)
    if state.get("_shutdown") is True:
        return NO_CHILDREN
    node.add("workers", (introspect.length_of(state.get("_workers")) or 0) * node.scale)
    return [state.get("_dataset")], 1
