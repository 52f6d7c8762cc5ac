"""Visitors for torch's types, which also list the storages, modules and optimizers they meet."""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict
from typing import Any, NamedTuple

from . import introspect
from .graphs import GraphSpans
from .walk import NO_CHILDREN, Children, Node, Visitor, is_base_of_array, referents

_TENSOR_OVERHEAD = 400  # bytes: the Python object, TensorImpl and StorageImpl
_MAX_ALIASES = 3  # of one storage: the tensor, a graph's saved tensor, and a numpy array's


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
        self._with_graphs: set[Node | None] = set()  # the parents of tensors that have a graph
        self._spans = GraphSpans(torch._C._autograd._get_sequence_nr(), steps)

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
            if introspect.derives_from(kind, base):
                return visitor
        return None

    def in_dataset(self, node: Node | None) -> bool:
        while node and not introspect.derives_from(type(node.value), self.torch.utils.data.Dataset):
            node = node.parent
        return node is not None

    def is_plain(self, tensor: Any) -> bool:
        """Whether the tensor can be read without running a subclass's code."""
        return not introspect.overrides(type(tensor), self.torch.Tensor, "__torch_dispatch__")

    def storage_of(self, tensor: Any) -> Any:
        """None for a tensor that has no memory of its own: sparse, meta, or a wrapper."""
        if not issubclass(type(tensor), self.tensor_base):
            return None
        try:
            storage = self.tensor_base.untyped_storage(tensor)
        except RuntimeError:
            return None
        return storage if _has_memory(storage) else None

    def grad_fn_of(self, value: Any) -> Any:
        """For a view that was written to, returns the base's `grad_fn`. Reading the view's own
        would create a node early, and so change the order in which gradients are summed."""
        base = self.tensor_base
        if not issubclass(type(value), base):
            return None
        try:
            if base._is_view(value) and base._version.__get__(value):
                value = base._base.__get__(value)
            return base.grad_fn.__get__(value)
        except RuntimeError:  # a tensor of inference mode has no version
            return None

    def newest_graph(self) -> int:
        """The sequence number of the latest operation that a tensor's `grad_fn` stands for."""
        functions = (self.grad_fn_of(found.node.value) for found in self.storages.values())
        return max((f._sequence_nr() for f in functions if f is not None), default=-1)

    def _tensor(self, node: Node) -> Children:
        node.size += _TENSOR_OVERHEAD * node.scale
        node.add("tensors", node.scale)
        self._add_graph(node)
        if (storage := self.storage_of(node.value)) is not None:
            self._add_viewed_storage(node, storage)
        held = gc.get_referents(node.value)
        tables = [child for child in held if type(child) is dict or type(child) is OrderedDict]
        return tables, len(tables)  # its attributes, and its hooks

    def _add_viewed_storage(self, node: Node, storage: Any) -> None:
        base, whole = self.tensor_base, storage.nbytes()
        shown = (
            min(base.nbytes.__get__(node.value), whole)
            if type(node.value) is self.torch.Tensor
            else whole
        )
        if not is_base_of_array(node):
            node.add("beyond_views", -shown * node.scale)
        if storage._cdata in self.storages:
            return
        scale = node.scale
        if scale > 1:  # the sampled tensors may be views of one storage, like a batch's rows
            views = self._count_tensors(storage) - base._is_view(node.value)  # less their base
            is_alone = shown == whole and views <= _MAX_ALIASES
            scale = scale if is_alone else max(scale / max(views, 1), 1)
        size = _add_storage(node, storage, scale)
        node.add("beyond_views", size)
        self.storages[storage._cdata] = FoundStorage(node, storage, size)

    def _bare_storage(self, node: Node) -> Children:
        """A storage can outlive its tensors, as in the cycle that torch 2.6's `save` leaves."""
        if _has_memory(node.value) and not self._count_tensors(node.value):
            _add_storage(node, node.value, node.scale)
        return NO_CHILDREN

    def _count_tensors(self, storage: Any) -> int:
        """The storage's users, less the Python object."""
        if hasattr(self.torch._C, "_storage_Use_Count"):  # of torch 2.6, only CUDA builds have it
            return int(self.torch._C._storage_Use_Count(storage._cdata)) - 1
        import ctypes

        return ctypes.c_uint32.from_address(storage._cdata + 8).value - 1  # after the vtable

    def _add_graph(self, node: Node) -> None:
        if (grad_fn := self.grad_fn_of(node.value)) is None:
            return
        node.add("graphs", node.scale)
        is_first = node.parent not in self._with_graphs and node.scale < 2
        self._with_graphs.add(node.parent)
        if (is_first or (node.scale == 1 and _stands_alone(node))) and (
            steps := self._spans.of(grad_fn)
        ):
            node.add("graph_steps", steps)

    def _module(self, node: Node) -> Children:
        self.modules.append(node)
        return referents(node)

    def _optimizer(self, node: Node) -> Children:
        self.optimizers.append(node.value)
        return referents(node)


def _has_memory(storage: Any) -> bool:
    try:
        if storage.device.type == "cuda" and storage.resizable():
            return bool(storage.nbytes())  # `data_ptr` would copy one that --fix shares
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
    """False for one of many items in a sequence. Only the first one's graph is followed."""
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
