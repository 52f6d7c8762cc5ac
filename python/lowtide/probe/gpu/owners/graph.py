"""Reads autograd's graph: its operations, and the tensors that each has saved for backward.

A saved tensor is never unpacked through a hook, which could recompute a checkpointed block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from ...census.introspect import dict_of, name_of
from ...census.roots import Root
from .ledger import Ledger
from .search import Search

_RAW = "_raw_saved_"
_OPAQUE = ("CopySlices", "CppFunction")  # what these save cannot be read from Python


class Operation:
    def __init__(self, node: Any) -> None:
        self.node = node
        self.name = name_of(type(node))
        self.number: int = node._sequence_nr()  # the order of creation, within one thread
        self.inputs: list[tuple[Any, int]] = []  # the nodes that made them, and which output it was
        self.leaves: list[Any] = []  # the inputs that are parameters, or other leaf tensors
        self.saved: list[tuple[str, Any]] = []  # by the name of the argument
        self.is_packed = False  # a hook has replaced a saved tensor, as checkpointing does


class Graph:
    def __init__(
        self,
        torch: Any,
        search: Search,
        ledger: Ledger,
        is_out_of_time: Callable[[], bool],
        may_read: Callable[[Any], bool],
    ) -> None:
        self.operations: dict[Any, Operation] = {}  # by node
        self.has_unread_tensors = False
        self.unpack_hooks: dict[int, Any] = {}  # by id
        self._tensor = torch.Tensor.__base__
        self._shows_hooks = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")
        self._search = search
        self._ledger = ledger
        self._is_out_of_time = is_out_of_time
        self._may_read = may_read
        self._fields: dict[type, list[str]] = {}

    def node_of(self, tensor: Any) -> Any:
        try:
            return self._tensor.grad_fn.__get__(tensor)
        except RuntimeError:  # a view whose base was changed in a way that autograd forbids
            return None

    def number_of(self, tensor: Any) -> int:
        """The sequence number of the operation that made the tensor, or -1."""
        node = self.node_of(tensor)
        return -1 if node is None else int(node._sequence_nr())

    def has_unread_node(self, tensor: Any) -> bool:
        node = self.node_of(tensor)
        return node is not None and node not in self.operations

    def read(self, nodes: Iterable[Any], oldest: int = 0) -> tuple[list[Operation], list[Any]]:
        """Returns the operations behind `nodes` that no earlier call has read, and the nodes at
        which it stopped because they are older than the number `oldest`."""
        found: list[Operation] = []
        stack, older = [node for node in nodes if node is not None], []
        while stack and (len(found) % 64 or not self._is_out_of_time()):
            node = stack.pop()
            if node in self.operations:
                continue
            operation = Operation(node)
            if operation.number < oldest:
                older.append(node)
                continue
            self.operations[node] = operation
            found.append(operation)
            for earlier, output in node.next_functions:
                if type(earlier).__name__ == "AccumulateGrad":
                    operation.leaves.append(earlier.variable)
                elif earlier is not None:
                    operation.inputs.append((earlier, output))
                    stack.append(earlier)
            stack += filter(None, map(self.node_of, self._read_saved(operation)))
        self.has_unread_tensors |= bool(stack)
        return found, older

    def _read_saved(self, operation: Operation) -> list[Any]:
        """Returns the tensors that Python objects hold for the operation. Those may have graphs."""
        node, kind = operation.node, type(operation.node)
        if kind not in self._fields:
            self._fields[kind] = [name for name in dir(kind) if name.startswith(_RAW)]
        fields = self._fields[kind]
        if operation.name in _OPAQUE or (fields and not self._may_read(node)):
            self.has_unread_tensors = True
            return []
        held = list(dict_of(node).values())  # the attributes of a Python function's `ctx`
        for field in fields:
            argument = field[len(_RAW) :]
            try:
                for value in self._values_of(node, argument):
                    if self._ledger.is_tensor(value):
                        operation.saved.append((argument, value))
                    elif value is not None:
                        operation.is_packed = True
                        held.append(value)
                        if type(value) is FunctionType:
                            self.unpack_hooks[id(value)] = value
            except RuntimeError:  # a backward has freed the tensor
                continue
        tensors = self._search.from_roots(Root("", "", value) for value in held) if held else []
        operation.saved += [("", tensor) for tensor in tensors]
        return tensors

    def _values_of(self, node: Any, argument: str) -> list[Any]:
        """Tensors or, where a hook has packed one, the packed value and the unpacking hook."""
        if not self._shows_hooks:  # in older versions of torch, `may_read` has ruled out hooks
            is_function = argument == "tensors" and hasattr(node, "saved_tensors")
            return _as_list(
                node.saved_tensors if is_function else getattr(node, "_saved_" + argument)
            )
        saved = [x for x in _as_list(getattr(node, _RAW + argument)) if x is not None]
        return [value for x in saved for value in (x.data, x.unpack_hook)]


def device_of(node: Any) -> Any:
    """The device on whose thread autograd runs the node."""
    return next((result.device for result in node._input_metadata), None)


def _as_list(value: Any) -> list[Any]:
    return list(value) if type(value) in (tuple, list) else [value]
