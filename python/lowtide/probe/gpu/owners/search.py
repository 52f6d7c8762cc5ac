"""Finds the job's tensors, modules and optimizers, and the shortest path to each from a variable.

Unlike the census, this search takes no samples, since every tensor must be found. It postpones long
containers instead, which are mostly datasets.
"""

from __future__ import annotations

import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...census import introspect
from ...census.roots import Root, Roots
from ...frames import PROBE_PACKAGE

_LONG_CONTAINER = 2000
_MAX_OBJECTS = 150_000  # in one descent; the rest is postponed
_MAX_OTHER_PARENTS = 4


class Search:
    def __init__(self, torch: Any, roots: Roots, is_out_of_time: Callable[[], bool]) -> None:
        self.modules: list[Any] = []
        self.optimizers: list[Any] = []
        self.loaders: list[Any] = []
        self.other_parents: dict[int, list[Any]] = defaultdict(list)  # by the child's id
        self._torch = torch
        self._roots = roots
        self._is_out_of_time = is_out_of_time
        # By id: the object, which must outlive its entry, and its parent or its `Root`.
        self._reached: dict[int, tuple[Any, Any]] = dict.fromkeys(roots.boundaries, (None, None))
        self._visitors: dict[int, Callable[[Any], Iterable[Any]]] = {}  # by the id of the type
        self._postponed: list[Any] = []
        self._unvisited: deque[Any] = deque()
        self._tensors: list[Any] = []

    def from_roots(self, roots: Iterable[Root]) -> list[Any]:
        """Returns the tensors that no earlier call has reached."""
        queue: deque[Any] = deque()
        for root in roots:
            if gc.is_tracked(root.value) or self._is_saved_tensor(root.value):
                self._reach([root.value], root, queue)
        return self._descend(queue)

    def tensors_only_from(self, root: Root) -> list[Any]:
        """For what is no part of the job's work: its modules and optimizers are not listed."""
        listed = self.modules, self.optimizers, self.loaders
        lengths = [*map(len, listed)]
        tensors = self.from_roots([root])
        for found, length in zip(listed, lengths):
            del found[length:]
        return tensors

    def from_postponed(self) -> list[Any]:
        while (self._postponed or self._unvisited) and not self._is_out_of_time():
            queue, self._unvisited = self._unvisited, deque()
            if self._postponed:
                container = self._postponed.pop()
                self._reach(self._containers_in(container), container, queue)
            self._tensors = self._descend(queue)
        return self._descend(deque())

    def forget(self) -> None:
        """The visitors refer to the search, and that cycle would keep the job's tensors alive."""
        self._visitors.clear()

    def parent_of(self, value: Any) -> Any:
        return self._reached.get(id(value), (None, None))[1]

    def path_to(self, value: Any) -> tuple[Root, list[Any]]:
        """The variable, and the objects from its value down to `value`."""
        path = []
        while type(value) is not Root:
            path.append(value)
            value = self._reached[id(value)][1]
        return value, path[::-1]

    def _reach(self, children: Iterable[Any], parent: Any, queue: deque[Any]) -> None:
        reached = self._reached
        for child in children:
            if id(child) not in reached:
                reached[id(child)] = child, parent
                queue.append(child)
            elif len(others := self.other_parents[id(child)]) < _MAX_OTHER_PARENTS:
                others.append(parent)

    def _descend(self, queue: deque[Any]) -> list[Any]:
        visited = 0
        while queue and visited < _MAX_OBJECTS and (visited % 256 or not self._is_out_of_time()):
            visited += 1
            value = queue.popleft()
            visitor = self._visitors.get(id(type(value)))
            if visitor is None:
                visitor = self._visitors[id(type(value))] = self._visitor_for(type(value))
            self._reach(visitor(value), value, queue)
        self._unvisited += queue
        tensors, self._tensors = self._tensors, []
        return tensors

    def _visitor_for(self, kind: type) -> Callable[[Any], Iterable[Any]]:
        torch, ancestors = self._torch, set(map(id, introspect.mro_of(kind)))
        is_probe = introspect.module_of(kind).startswith(PROBE_PACKAGE)
        if is_probe or id(ModuleType) in ancestors or kind is CodeType:
            return lambda _: ()
        if id(type) in ancestors:
            return lambda value: _children(value) if self._roots.is_user_class(value) else ()
        if kind is FunctionType:
            return self._closure_of
        if kind is torch._C._autograd.SavedTensor:
            return _saved_data
        if id(torch.Tensor) in ancestors:
            return self._visit_tensor
        loader = getattr(sys.modules.get("torch.utils.data"), "DataLoader", None)
        for base, found in (
            (torch.nn.Module, self.modules),
            (torch.optim.Optimizer, self.optimizers),
            (loader, self.loaders),
        ):
            if id(base) in ancestors:
                return partial(_note, found)
        for base in introspect.CONTAINER_TYPES:
            if id(base) in ancestors:
                return partial(self._visit_container, base)
        return _children

    def _visit_tensor(self, tensor: Any) -> Iterable[Any]:
        self._tensors.append(tensor)
        return [child for child in gc.get_referents(tensor) if type(child) is dict]

    def _visit_container(self, base: Any, container: Any) -> Iterable[Any]:
        length = base.__len__(container)
        if length <= _LONG_CONTAINER or self._begins_on_device(base, container):
            return self._containers_in(container) if length else ()
        self._postponed.append(container)
        return ()

    def _begins_on_device(self, base: Any, container: Any) -> bool:
        first: Any = next(
            iter(dict.values(container)) if base is dict else base.__iter__(container), None
        )
        is_tensor = issubclass(type(first), self._torch.Tensor.__base__)
        return is_tensor and bool(first.is_cuda or first.requires_grad)

    def _containers_in(self, value: Any) -> Iterable[Any]:
        """Leaves out numbers, strings and arrays, which cannot hold a tensor."""
        children = gc.get_referents(value)
        if type(value) is list and any(map(self._is_saved_tensor, children[:4])):
            return children  # the inputs of a checkpointed block
        return _filled(children)

    def _is_saved_tensor(self, value: Any) -> bool:
        return type(value) is self._torch._C._autograd.SavedTensor

    def _closure_of(self, function: Any) -> Iterable[Any]:
        if str(function.__module__).startswith(PROBE_PACKAGE):
            return ()
        held = [*gc.get_referents(*function.__closure__ or ()), function.__defaults__]
        return filter(gc.is_tracked, [*held, function.__kwdefaults__])


def _children(value: Any) -> Iterable[Any]:
    return _filled(gc.get_referents(value))


def _filled(values: list[Any]) -> list[Any]:
    """Each module has a dozen empty tables of hooks."""
    return [v for v in filter(gc.is_tracked, values) if type(v) is not OrderedDict or v]


def _note(found: list[Any], value: Any) -> Iterable[Any]:
    found.append(value)
    return _children(value)


def _saved_data(saved: Any) -> Iterable[Any]:
    return filter(gc.is_tracked, [getattr(saved, "data", None)])
