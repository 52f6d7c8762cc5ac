"""Takes one account: gives an owner to each allocated byte of one device, and describes the step.

Owners claim storages in this order: weights and gradients, optimizers, variables, the step's graph,
older graphs, and the running calls. What is left is held by C++, or is searched for further.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import thread_time
from typing import Any, NamedTuple

from ...census import garbage
from ...census.introspect import dict_of
from ...census.roots import Root
from ...collector import NoCollections
from .activations import AUTOCAST_CACHE, Activations
from .calls import Calls
from .graph import Graph
from .ledger import Fields, Ledger, Owner, describe_owners
from .models import Models, Place
from .names import Holder, Names
from .optimizers import Optimizers
from .scene import Scene
from .search import Search
from .step import Step
from .variables import Variables

_SECONDS = 2.5  # of processor time
_NEGLIGIBLE = 0.01  # the share of the allocated bytes that is not worth a further search
TEMPORARY_HOLDERS = {  # by stage: the holder of what torch's operators allocate, and free again
    "forward": "forward pass",
    "inference": "forward pass",
    "backward": "backward pass",
    "optimizer": "optimizer step",
}


class Request(NamedTuple):
    device: int
    allocated: int
    rounding: int  # the part of `allocated` that the allocator added to the requests
    workspaces: int  # the most that cuBLAS may have
    unattributed: int  # at the last account between two operators
    is_oom: bool
    may_wait: bool  # for the device
    activity: str  # see `Calls`
    steps: int
    step_start: int  # autograd's sequence number when the running step began
    losses: list[Any]  # of the backward that is running, or about to
    losses_start: int  # an older operation belongs to an earlier step, even if the losses use it
    may_read: Callable[[Any], bool]  # whether it is safe to read what a node has saved


@contextmanager
def undisturbed(torch: Any) -> Iterator[None]:
    """Hides the probe's use of tensors from the job's subclasses and modes. Collects nothing."""
    with NoCollections(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Account:
    """Use it in a `with` block inside `undisturbed`. It refers to the job's objects."""

    def __init__(self, torch: Any, scene: Scene, calls: Calls, request: Request) -> None:
        deadline = thread_time() + _SECONDS

        def is_out_of_time() -> bool:
            return thread_time() > deadline

        self._is_out_of_time = is_out_of_time
        self._torch, self._scene, self._calls, self._request = torch, scene, calls, request
        self.ledger = ledger = Ledger(torch, request.device)
        self._search = search = Search(torch, scene.roots, is_out_of_time)
        self._names = names = Names(search, scene.roots, scene.stack)
        self.graph = graph = Graph(torch, search, ledger, is_out_of_time, request.may_read)
        self.models = models = Models(torch, search, names, ledger)
        self._optimizers = Optimizers(search, names, ledger)
        self._variables = Variables(search, names, ledger, graph, models, self._optimizers)
        self.activations = Activations(graph, models, ledger, scene.line(outside_calls=True))

    def __enter__(self) -> Account:
        return self

    def __exit__(self, *_: object) -> None:
        self._search.forget()

    def take(self) -> Fields:
        """The owners may add up to less than was allocated: see `fit_owners`."""
        scene, search, request = self._scene, self._search, self._request
        self._claim_unfinished_copy()
        kept = search.from_roots(scene.user_variables())
        kept += search.from_roots(scene.library_variables())
        self._claim(kept, search.from_roots(scene.temporaries()))
        for store in scene.roots.notebook_stores():
            self._variables.claim_store(store)
        if self._is_much_left():
            self._search_further()
        self._claim_unseen()

        step = Step(self._torch, scene, self.graph, self.models, self.activations, self.ledger)
        found = step.find_input(self._calls.input_in(request.activity), self._variables.tensors())
        self._variables.describe(found.shape if found else ())
        running = {place[0] for place in self._running()} | self.activations.models_used()
        return {
            "stage": scene.stage,
            "line": scene.line(),
            "call_line": self._call_line(),
            "stack": scene.user_lines(),
            "framework": scene.framework(),
            "owners": describe_owners({o: o.totals for o in self.ledger.owners.values()}),
            "models": self.models.describe(
                self._calls, running, request.activity, request.steps, may_wait=request.may_wait
            ),
            "optimizers": self._optimizers.describe(is_stepping=scene.stage == "optimizer"),
            "step": step.describe(found, search.loaders, self._calls.autocast),
            "incomplete": self._is_out_of_time(),
        }

    def _claim_unfinished_copy(self) -> None:
        """The parts of a model that `copy.deepcopy` has yet to join are not models of their own."""
        ledger, made = self.ledger, self._scene.being_copied()
        if any(issubclass(type(value), self._torch.nn.Module) for value in made):
            holder = self._names.being_assigned() or "copy.deepcopy"
            is_average = Holder(Root("__main__", holder, None), (), []).is_average()
            owner = ledger.owner(
                "kept", holder, type="model", line=self._scene.line(), ema=is_average
            )
            for tensor in filter(ledger.is_tensor, made):
                owner.totals["like_weights"] += ledger.claim(owner, ledger.memory_of(tensor))

    def _claim(self, kept: list[Any], temporaries: list[Any], *, is_garbage: bool = False) -> None:
        """Claims what the search has found. `temporaries` are the tensors of the running calls."""
        scene, graph, variables, request = self._scene, self.graph, self._variables, self._request
        optimized_ids = set(map(id, self._optimizers.parameters()))
        self.models.claim_new(optimized_ids)
        self._optimizers.claim_new()
        self._find_call_lines()
        variables.claim(kept, optimized_ids, is_garbage=is_garbage)

        arguments = [value for call in scene.calls for value in call.arguments]
        operations, older = graph.read(self._nodes_of(request.losses), request.losses_start)
        # Autograd's own threads number their operations apart, as in a recomputed block.
        start = 0 if scene.stage == "backward" else request.losses_start
        in_calls, older_in_calls = graph.read(self._nodes_of(temporaries + arguments), start)
        operations += in_calls + variables.read_graphs(request.step_start)
        self.activations.claim(operations, (self._running() or [()])[-1])
        for tensor in (*variables.with_graphs(), *temporaries):
            self.activations.claim_output(tensor)
        variables.claim_old_graphs(older + older_in_calls, self._is_much_left)

        if scene.stage == "other" and scene.grad_enabled and self.activations.used:
            scene.stage = "forward"  # between the model and the backward, as the loss is computed
        # Compiled code saves its tensors only as it returns.
        will_be_saved = scene.is_compiled and scene.is_in_function and scene.stage == "forward"
        owner = self._owner_of_unread() if will_be_saved else self._owner_of_temporaries()
        for tensor in temporaries:
            self.ledger.claim(owner, self.ledger.memory_of(tensor))

    def _search_further(self) -> None:
        """Lists every tensor in the process. Only if one has been missed are the slow searches
        made, which can give it a name."""
        search, start = self._search, self._request.step_start
        if self._request.is_oom:  # a result may be only on the interpreter's stack
            self._claim([], [t for t in self._missed() if self.graph.number_of(t) >= start])
        if not (self._is_much_left() and self._has_missed_much()):
            return
        self._claim(search.from_postponed(), [])
        if self._is_much_left():
            kept = search.from_roots(self._scene.roots.library_state())
            self._claim(kept + search.from_postponed(), [])
        if self._is_much_left() and not self._is_out_of_time():
            cycles = garbage.find_unrooted(sys.maxsize).garbage
            self._claim(search.from_roots(_unnamed(cycles)), [], is_garbage=True)
        if self._is_much_left() and self._request.is_oom and self._scene.stage in TEMPORARY_HOLDERS:
            self._claim([], self._missed())
        elif self._is_much_left():
            self._claim(search.from_roots(_unnamed(self._missed())), [])

    def _missed(self) -> list[Any]:
        """The tensors that have memory with no owner, or a graph that has not been read."""
        kinds = set(map(id, _subclasses(self._torch.Tensor)))
        tensors = [x for x in garbage.objects_except_tuples((2, 1, 0)) if id(type(x)) in kinds]
        return [t for t in tensors if self.ledger.unclaimed(t) or self.graph.has_unread_node(t)]

    def _has_missed_much(self) -> bool:
        missed = self._missed()
        sizes = {m.address: m.size for tensor in missed for m in self.ledger.unclaimed(tensor)}
        is_large = sum(sizes.values()) > _NEGLIGIBLE * self._request.allocated
        return is_large or any(map(self.graph.has_unread_node, missed))

    def _claim_unseen(self) -> None:
        """What torch's C++ holds: first what is known of it, and then what the moment suggests."""
        ledger, request, stage = self.ledger, self._request, self._scene.stage
        for kind, holder, size in self._held_by_torch():
            owner = ledger.owner(kind, holder, fixed=kind == "temporary")
            ledger.claim_unseen(owner, min(size, request.allocated - ledger.total))
        new = request.allocated - ledger.total - request.unattributed
        if self.graph.has_unread_tensors and stage in ("forward", "backward"):
            ledger.claim_unseen(self._owner_of_unread(), new)
        elif request.is_oom and stage in TEMPORARY_HOLDERS and not self._is_out_of_time():
            ledger.claim_unseen(self._owner_of_temporaries(), new)
        ledger.claim_unseen(ledger.owner("unattributed", None), request.allocated - ledger.total)

    def _held_by_torch(self) -> Iterator[tuple[str, str, int]]:
        """The kind, holder and greatest size of each."""
        yield "temporary", "allocator rounding", self._request.rounding
        for wrapper, model in self.models.in_ddp:
            are_views = dict_of(wrapper).get("gradient_as_bucket_view") is True
            size = model.totals["trainable"]
            yield "gradients", "DDP buckets", size - are_views * self.ledger.bytes_of("gradients")
        if self.models.all:
            yield "temporary", "cuBLAS workspace", self._request.workspaces
        if self._torch.is_autocast_enabled("cuda") and not self._scene.grad_enabled:
            trainable = (min(m.totals["trainable"], m.dtypes["float32"]) for m in self.models.all)
            yield "temporary", AUTOCAST_CACHE, sum(trainable) // 2

    def _is_much_left(self) -> bool:
        explained = self.ledger.total + sum(max(size, 0) for _, _, size in self._held_by_torch())
        return explained < self._request.allocated * (1 - _NEGLIGIBLE)

    def _owner_of_temporaries(self) -> Owner:
        stage = self._scene.stage
        line = self._call_line() if stage in ("forward", "inference") else self._scene.line()
        return self.ledger.owner("temporary", TEMPORARY_HOLDERS.get(stage), line=line)

    def _call_line(self) -> str | None:
        """The user's line that is calling a model, or that did so last."""
        latest = None if self._scene.calls else self._calls.latest_line
        return latest or self._scene.line(outside_calls=True)

    def _owner_of_unread(self) -> Owner:
        return self.activations.owner_of_unread(*self._running()[:1])

    def _running(self) -> list[Place]:
        """The modules that are being called, outermost first."""
        return list(filter(None, (self.models.places.get(id(c.module)) for c in self._scene.calls)))

    def _find_call_lines(self) -> None:
        for module_id, line in list(self._calls.lines.items()):
            if place := self.models.places.get(module_id):
                self.activations.call_lines.setdefault(place[0], line)
        for place in self._running()[:1] if self._scene.stage != "backward" else ():
            self.activations.call_lines[place[0]] = self._scene.line(outside_calls=True)

    def _nodes_of(self, values: list[Any]) -> Iterator[Any]:
        return map(self.graph.node_of, filter(self.ledger.is_tensor, values))


def _unnamed(values: Iterable[Any]) -> Iterator[Root]:
    return (Root("", "", value) for value in values)


def _subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        yield from _subclasses(subclass)
