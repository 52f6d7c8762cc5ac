"""Claims the tensors that variables keep, and the graphs that those tensors keep alive."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from ...census.introspect import length_of, name_of
from ...census.notebook import Store
from ...census.roots import Root
from .graph import Graph, Operation
from .ledger import Ledger, Owner
from .models import Models
from .names import Holder, Names
from .optimizers import Optimizers
from .search import Search

_MAX_LINES = 12  # a line is slow to find
_MAX_BATCH_TENSORS = 16
_MAX_BATCH_ITEMS = 4
_MIN_PASSES = 3  # through one weight, for a graph to be more than one step's
_MIN_WEIGHT_ELEMENTS = 4096


class Variables:
    def __init__(
        self,
        search: Search,
        names: Names,
        ledger: Ledger,
        graph: Graph,
        models: Models,
        optimizers: Optimizers,
    ) -> None:
        self._search = search
        self._names = names
        self._ledger = ledger
        self._graph = graph
        self._models = models
        self._optimizers = optimizers
        self._holders: dict[Owner, Holder] = {}
        self._tensors: dict[Owner, list[Any]] = {}
        self._with_graphs: dict[Owner, list[Any]] = {}
        self._old_nodes: list[tuple[Owner, Any]] = []  # made before the running step

    def claim(self, tensors: list[Any], optimized_ids: set[int], *, is_garbage: bool) -> None:
        """Leaves the tensors that have graphs, which may yet prove to be the step's activations."""
        for tensor in tensors:
            if self._graph.node_of(tensor) is not None:
                self._with_graphs.setdefault(self._owner(tensor, is_garbage=is_garbage), []).append(
                    tensor
                )
            elif not self._ledger.unclaimed(tensor):
                continue
            elif id(tensor) in optimized_ids or name_of(type(tensor)) == "Parameter":
                self._ledger.claim(self._owner(tensor, "weights"), self._ledger.memory_of(tensor))
                self._models.claim_gradient(tensor, self._owner(tensor, "gradients"))
            else:
                self._keep(self._owner(tensor, is_garbage=is_garbage), tensor)
                if tensor.requires_grad:
                    self._models.claim_gradient(tensor, self._owner(tensor, "gradients"))

    def claim_store(self, store: Store) -> None:
        """Gives a notebook's store what it alone keeps alive. Its line is its largest part's."""
        ledger, largest = self._ledger, 0
        owner = ledger.owner("kept", store.name, store.keeper, keeper=store.keeper)
        for part in store.parts:
            before = ledger.total
            tensors = self._search.tensors_only_from(Root("", store.name, part.value))
            for tensor in tensors:
                ledger.claim(owner, ledger.memory_of(tensor))
                if tensor.requires_grad:
                    self._models.claim_gradient(tensor, owner)
            self._keep_graph(owner, self._graph.read(map(self._graph.node_of, tensors))[0])
            if ledger.total - before > largest:
                largest, owner.fields["line"] = ledger.total - before, part.line

    def read_graphs(self, step_start: int) -> list[Operation]:
        """Returns the operations since the number `step_start` that belong to the running step."""
        current = []
        for owner, tensors in self._by_length():
            operations, older = self._graph.read(map(self._graph.node_of, tensors), step_start)
            self._old_nodes += [(owner, node) for node in older]
            accumulates = len(tensors) >= _MIN_PASSES or tensors[0].dim() == 0
            if accumulates and _passes(operations) >= _MIN_PASSES:
                self._keep_graph(owner, operations)
            else:
                current += operations
        return current

    def with_graphs(self) -> list[Any]:
        return [tensor for tensors in self._with_graphs.values() for tensor in tensors]

    def claim_old_graphs(self, behind_step: list[Any], is_much_left: Callable[[], bool]) -> None:
        """`behind_step` are old nodes that the running step uses, as after `retain_graph`."""
        for owner, tensors in self._by_length():
            for tensor in tensors:
                self._keep(owner, tensor)
        if behind_step:  # the likeliest holder is a state that is carried from step to step
            carried = [owner for owner, tensors in self._by_length() if tensors[0].dim()]
            owner = carried[0] if carried else self._ledger.owner("kept", None)
            self._old_nodes += [(owner, node) for node in behind_step]
        for owner, node in self._old_nodes:
            if is_much_left():  # graphs that a backward has emptied are long, and hold nothing
                self._keep_graph(owner, self._graph.read([node])[0])
        self._with_graphs, self._old_nodes = {}, []

    def tensors(self) -> list[Any]:
        return [tensor for tensors in self._tensors.values() for tensor in tensors]

    def describe(self, input_shape: tuple[int, ...]) -> None:
        """Completes the owners' fields."""
        ranked = sorted(self._holders, key=lambda owner: -owner.totals["bytes"])
        for index, owner in enumerate(owner for owner in ranked if owner.totals["bytes"]):
            holder = self._holders[owner]
            if index < _MAX_LINES:
                owner.fields["line"] = self._names.line(holder, where_filled=owner.kind == "kept")
            if owner.kind == "kept":
                value = holder.path[-1]
                owner.fields.update(
                    type=name_of(type(value)),
                    items=length_of(value),
                    ema=holder.is_average(),
                    of_batch=self._is_batch(owner, value, input_shape),
                )

    def _by_length(self) -> list[tuple[Owner, list[Any]]]:
        """The holders of graphs: first those with the most tensors, then those with the newest.
        `loss` is only the last item of `losses`, or the last term of `total`."""

        def order(item: tuple[Owner, list[Any]]) -> tuple[int, int]:
            return len(item[1]), self._graph.number_of(item[1][0])

        return sorted(self._with_graphs.items(), key=order, reverse=True)

    def _owner(self, tensor: Any, kind: str = "kept", *, is_garbage: bool = False) -> Owner:
        holder = self._names.of_tensor(tensor)
        for value in holder.path if kind == "kept" else ():
            if any(value is optimizer for optimizer in self._search.optimizers):
                return self._optimizers.owner_for(value)
        key = holder.root.scope if holder.root.name else is_garbage
        owner = self._ledger.owner(kind, holder.name(), key, garbage=is_garbage)
        self._holders.setdefault(owner, holder)
        return owner

    def _keep(self, owner: Owner, tensor: Any) -> None:
        if size := self._ledger.claim(owner, self._ledger.memory_of(tensor)):
            self._tensors.setdefault(owner, []).append(tensor)
            is_large = not tensor.is_nested and tensor.numel() >= _MIN_WEIGHT_ELEMENTS
            if is_large and tuple(tensor.shape) in self._models.shapes:
                owner.totals["like_weights"] += size

    def _keep_graph(self, owner: Owner, operations: list[Operation]) -> None:
        for operation in operations:
            for tensor in (*(tensor for _, tensor in operation.saved), *operation.leaves):
                owner.totals["graph"] += self._ledger.claim(owner, self._ledger.memory_of(tensor))

    def _is_batch(self, owner: Owner, value: Any, input_shape: tuple[int, ...]) -> bool:
        """Whether the holder has a few whole tensors, with a row for each sample or token."""
        tensors = self._tensors.get(owner, [])
        is_long = type(value) is not dict and (length_of(value) or 0) > _MAX_BATCH_ITEMS
        if not (input_shape and tensors) or is_long or len(tensors) > _MAX_BATCH_TENSORS:
            return False
        rows = input_shape[0], math.prod(input_shape[:2])
        sized = [tensor for tensor in tensors if not tensor.is_nested and tensor.dim()]
        in_rows = sum(t.numel() * t.dtype.itemsize for t in sized if t.shape[0] in rows)
        return bool(in_rows >= 0.9 * (owner.totals["bytes"] - owner.totals["graph"]))


def _passes(operations: list[Operation]) -> int:
    """How often the operations use a typical weight."""
    uses = sorted(Counter(id(leaf) for op in operations for leaf in op.leaves).values())
    return uses[len(uses) // 2] if uses else 0
