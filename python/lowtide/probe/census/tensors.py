"""Opens torch's objects for the walk, and keeps a list of the tensors, modules and optimizers."""

from __future__ import annotations

import gc
import sys
from typing import Any, NamedTuple

from . import peek
from .graphs import Graphs
from .openers import NO_CHILDREN, Children, attributes
from .walk import Node, Opener

_TENSOR_ITSELF = 400  # bytes: the Python object, TensorImpl and StorageImpl


class Found(NamedTuple):
    """A storage, and the first tensor through which the walk reached it."""

    node: Node
    storage: Any
    size: float


class Tensors:
    """Use it with `__torch_function__` disabled."""

    def __init__(self, torch: Any, steps: int) -> None:
        self.torch = torch
        self.base = torch.Tensor.__base__
        self.found: dict[int, Found] = {}
        self.modules: list[Node] = []
        self.optimizers: list[Any] = []
        self._graphs = Graphs(max(torch._C._autograd._get_sequence_nr() / max(steps, 1), 1))

    def opener_for(self, kind: type) -> Opener | None:
        if kind is self.torch.UntypedStorage:
            return self._bare_storage
        loaders = sys.modules["torch.utils.data.dataloader"]
        for base, opener in (
            (self.base, self._tensor),
            (self.torch.nn.Module, self._module),
            (self.torch.optim.Optimizer, self._optimizer),
            (loaders._MultiProcessingDataLoaderIter, _loader_iterator),
        ):
            if any(ancestor is base for ancestor in peek.bases_of(kind)):
                return opener
        return None

    def is_dataset(self, value: object) -> bool:
        dataset = self.torch.utils.data.Dataset
        return any(base is dataset for base in peek.bases_of(type(value)))

    def is_plain(self, tensor: Any) -> bool:
        """Whether reading it runs none of a subclass's code."""
        hook = "__torch_dispatch__"
        return peek.inherited(type(tensor), hook) is peek.inherited(self.torch.Tensor, hook)

    def storage_of(self, tensor: Any) -> Any:
        """Nothing for a tensor that has no memory of its own: sparse, meta, or a wrapper."""
        if not issubclass(type(tensor), self.base):
            return None
        try:
            storage = self.base.untyped_storage(tensor)
        except RuntimeError:
            return None
        return storage if _has_memory(storage) else None

    def _tensor(self, node: Node) -> Children:
        node.size += _TENSOR_ITSELF * node.scale
        node.note("tensors", node.scale)
        self._note_graph(node)
        storage = self.storage_of(node.value)
        if storage is not None and storage._cdata not in self.found:
            self._note_storage(node, storage)
        kept = [child for child in gc.get_referents(node.value) if type(child) is dict]
        return kept, len(kept)

    def _note_storage(self, node: Node, storage: Any) -> None:
        scale = node.scale
        if scale > 1:  # rows of one batch share a storage
            scale = max(scale / max(self._tensors_on(storage), 1), 1)
        self.found[storage._cdata] = Found(node, storage, _weigh(node, storage, scale))

    def _bare_storage(self, node: Node) -> Children:
        """One that has outlived its tensors, as in the cycle that `torch.save` leaves in 2.6."""
        if _has_memory(node.value) and not self._tensors_on(node.value):
            _weigh(node, node.value, node.scale)
        return NO_CHILDREN

    def _tensors_on(self, storage: Any) -> int:
        return int(self.torch._C._storage_Use_Count(storage._cdata)) - 1  # less its Python object

    def _note_graph(self, node: Node) -> None:
        try:
            function = self.base.grad_fn.__get__(node.value)
        except RuntimeError:  # a view whose base was changed in a way that autograd forbids
            return
        if function is None:
            return
        steps = self._graphs.steps_in(function) if node.scale == 1 and _is_variable(node) else 1
        node.note("graphs", node.scale)
        if steps > 2:  # one step's nodes can straddle two
            node.note("graph_steps", steps)

    def _module(self, node: Node) -> Children:
        self.modules.append(node)
        return attributes(node)

    def _optimizer(self, node: Node) -> Children:
        self.optimizers.append(node.value)
        return attributes(node)


def _has_memory(storage: Any) -> bool:
    try:
        return storage.device.type != "meta" and bool(storage.data_ptr())
    except RuntimeError:
        return False


def _weigh(node: Node, storage: Any, scale: float) -> float:
    size: float = storage.nbytes() * scale
    if storage.device.type != "cpu":
        node.note("device", size)
    elif storage.is_shared():
        node.note("shared", size)
        node.note("segments", scale)
    else:
        node.note("bytes", size)
    return size


def _is_variable(node: Node) -> bool:
    """Rather than one of many in a list, which are counted instead."""
    return (
        node.parent is None
        or peek.container_of(node.parent.value) in (None, dict)
        or ((peek.length_of(node.parent.value) or 0) <= 4)
    )


def _loader_iterator(node: Node) -> Children:
    """The batches that it holds are its queue, which is bounded."""
    state = peek.dict_of(node.value)
    if state.get("_shutdown") is True:
        return NO_CHILDREN
    node.note("workers", (peek.length_of(state.get("_workers")) or 0) * node.scale)
    return [state.get("_dataset")], 1
