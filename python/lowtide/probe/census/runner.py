"""Takes one census: walks from the roots, assigns the memory to holders, and describes those."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import filterfalse
from time import monotonic, thread_time
from typing import Any, NamedTuple

from ..collector import NoCollections
from ..frames import reraise_if_from_job
from ..memory_stats import MiB
from . import cycles, garbage, introspect
from .clues import native
from .clues.pinned import count_pinned
from .clues.queues import Queues, is_fallback_name
from .clues.user_code import UserCode
from .descriptions import Descriptions, truncate
from .frame_locals import running_frames
from .growth import GrowthHistory
from .holders import Attribution, Holder
from .roots import Root, Roots
from .tensors import FoundStorage, TorchObjects
from .walk import Node, Visitor, Walk, visitor_for
from .weights import WeakStorageSet, WeightAnalysis

_SAMPLES = 512  # items of each container
_SAMPLES_IN_LIBRARY = 24
_MAX_NODES = 250_000
# Touching an object copies its page in a forked worker. These limits cap that cost at 12 MiB.
_SAMPLES_IN_WORKER = 64
_MAX_NODES_IN_WORKER = 3000
_USER_HEAD_START = 2  # levels of the walk, so that an object gets the user's name, not a library's
_MAX_HOLDERS = 40
_MIN_REMEMBERED_SCORE = 16 * MiB

_initial_weights: WeakStorageSet | None = None  # the modules' weights at the first step census
_memory = GrowthHistory()
_loaded_storages = WeakStorageSet()  # returned by the job's loads
_parameters_before = 0  # at the last census


class CensusContext(NamedTuple):
    moment: str  # "step", "validation", "save", "load", "exit", "inventory" or a worker's "batch"
    steps: int
    called_module_ids: set[int]
    extra_roots: list[tuple[str, object]]  # see `ExtraRoots` in typedefs.py


def take_census(
    context: CensusContext, *, seconds: float, deep: bool = False, room: int = 0
) -> dict[str, Any]:
    """Stops after `seconds` of work. A `deep` census also covers garbage, libraries' globals and
    unnamed objects, and may cost `room` bytes in pages that are copied on write."""
    started, cpu_started = monotonic(), thread_time()
    with NoCollections(), ExitStack() as stack:
        torch = sys.modules.get("torch") if "torch.utils.data" in sys.modules else None
        if torch is not None:
            stack.enter_context(torch._C.DisableTorchFunction())
        unrooted = garbage.find_unrooted(room) if deep else None
        census = _Census(context, torch, cpu_started + seconds - thread_time())
        result = census.of_worker() if context.moment == "batch" else census.of_trainer(unrooted)
        del census, unrooted
    result["cpu_seconds"] = round(thread_time() - cpu_started, 4)
    return {**result, "seconds": round(monotonic() - started, 4)}


class _Census:
    def __init__(self, context: CensusContext, torch: Any, timeout: float) -> None:
        in_worker = context.moment == "batch"
        self._context = context
        # A worker treats its dataset's module as user code, even if the module is installed.
        datasets = [value for name, value in context.extra_roots if name == "dataset" and in_worker]
        user_modules = [introspect.module_of(type(dataset)) for dataset in datasets]
        self._roots = Roots([] if in_worker else running_frames(), user_modules)
        self._torch_objects = TorchObjects(torch, context.steps) if torch else None
        self._user_code = UserCode(self._roots)
        self._queues = Queues(self._user_code)
        max_nodes = _MAX_NODES_IN_WORKER if in_worker else _MAX_NODES
        self._walk = self._new_walk(self._torch_objects, timeout, max_nodes)
        self._root_of: dict[Node, Root] = {}
        self._deep_roots: set[Node] = set()  # those that only a deep census has
        self._descriptions = Descriptions(
            self._roots, self._walk.nodes, _memory, context.moment, context.steps
        )

    def of_worker(self) -> dict[str, object]:
        for roots in (self._extra_roots(), self._roots.user_globals()):
            self._walk.descend(self._add_roots(roots, _SAMPLES_IN_WORKER))
        return self._report(None)

    def of_trainer(self, unrooted: garbage.UnrootedObjects | None) -> dict[str, object]:
        walk, roots = self._walk, self._roots
        self._record_loaded_storages()
        # `self` comes late, so that an object's name does not depend on which method is running.
        users = [*roots.user_globals(), *roots.frame_locals(user=True)]
        libraries = [*roots.frame_locals(user=False), *self._extra_roots()]
        fallbacks = list(filter(is_fallback_name, users + libraries))
        users = list(filterfalse(is_fallback_name, users))
        selves = [root for root in users if root.name == "self"]
        others = [root for root in selves if not _is_layer(root.value)]
        # A loop's variable keeps its last tensor, which belongs to the list that it came from.
        tensor = self._torch_objects.tensor_base if self._torch_objects else ()
        tensors = [root for root in users if issubclass(type(root.value), tensor)]
        first = (r for r in users if r.name != "self" and not issubclass(type(r.value), tensor))
        level = walk.descend(self._add_roots(first, _SAMPLES), _USER_HEAD_START)
        level += self._add_roots(tensors, _SAMPLES)
        others += filterfalse(is_fallback_name, libraries)
        walk.descend(level + self._add_roots(others, _SAMPLES))
        walk.descend(self._add_roots(selves + fallbacks, _SAMPLES))
        walk.descend(self._add_roots(roots.open_figures(), _SAMPLES_IN_LIBRARY))
        weights = self._analyse_weights()
        for store in roots.notebook_stores():
            # A holder's path does not go into a dict with such keys.
            values = dict(enumerate(part.value for part in store.parts))
            walk.descend(self._add_roots([Root("", store.name, values)], _SAMPLES))
        deep_fields = {} if unrooted is None else self._walk_deep(unrooted)
        deep_fields["native"] = self._native_state(deep=unrooted is not None)
        return {**self._report(weights), **deep_fields, "line": truncate(roots.call_site())}

    def _native_state(self, *, deep: bool) -> dict[str, object]:
        dataset = dict(self._context.extra_roots).get("dataset")
        state = native.describe(
            self._user_code, self._walk.nodes, self._root_of, dataset, deep=deep
        )
        storages = self._torch_objects.storages.values() if self._torch_objects else ()
        return {**state, "pinned": count_pinned(storages)}

    def _new_walk(self, torch_objects: TorchObjects | None, timeout: float, max_nodes: int) -> Walk:
        walk = Walk(
            partial(_choose_visitor, self._roots, self._queues, torch_objects), timeout, max_nodes
        )
        walk.seen.update(self._roots.boundaries)
        return walk

    def _extra_roots(self) -> list[Root]:
        return [Root("", name, value) for name, value in self._context.extra_roots]

    def _add_roots(self, roots: Iterable[Root], max_samples: int) -> list[Node]:
        level = []
        for root in roots:
            if (node := self._walk.add_root(root.value, max_samples)) is not None:
                self._root_of[node] = root
                level.append(node)
        return level

    def _record_loaded_storages(self) -> None:
        """Uses a separate walk, since the main walk may reach the same tensors by other paths."""
        if self._context.moment != "load" or self._torch_objects is None:
            return
        found = TorchObjects(self._torch_objects.torch, self._context.steps)
        loaded = [value for name, value in self._context.extra_roots if not name]
        self._new_walk(found, 0.2, _MAX_NODES).descend([Node(loaded, None, 1, _MAX_NODES)])
        _loaded_storages.add(entry.storage for entry in found.storages.values())

    def _analyse_weights(self) -> WeightAnalysis | None:
        global _initial_weights
        if self._torch_objects is None:
            return None
        weights = WeightAnalysis(self._torch_objects, _initial_weights, _loaded_storages)
        if self._context.moment == "step":
            if _initial_weights is None:
                _initial_weights = WeakStorageSet(weights.module_storages())
            weights.find_unused(self._context.called_module_ids)
        if not self._context.steps:
            weights.find_repeated()
        return weights

    def _walk_deep(self, unrooted: garbage.UnrootedObjects) -> dict[str, object]:
        walk = self._walk
        first = len(walk.nodes)
        dead, link, kept_by_graphs = self._with_contexts(unrooted)
        live = garbage.live_referents(dead) - walk.seen
        walk.seen |= live
        walk.descend([node for x in dead if (node := walk.add_root(x, _SAMPLES))])
        walk.seen -= live
        described = self._descriptions.of_garbage(dead, walk.nodes[first:], link)
        del walk.nodes[first:]

        unnamed = (Root("", "", value) for value in unrooted.unnamed)
        libraries = list(self._roots.library_state())
        # Libraries' variables that were large before go first, in case the time runs out.
        known = [root for root in libraries if root.path() in _memory.large_libraries]
        for roots in (kept_by_graphs, known, libraries, unnamed):
            level = self._add_roots(roots, _SAMPLES_IN_LIBRARY)
            self._deep_roots.update(level)
            walk.descend(level)
        walk.is_complete &= unrooted.is_complete
        return {"deep": True, "garbage": described}

    def _with_contexts(
        self, unrooted: garbage.UnrootedObjects
    ) -> tuple[list[Any], cycles.Link | None, list[Root]]:
        """Handles an autograd Function that stores its output on its own `ctx`, which is a cycle.
        If the collector sees one such cycle, all of that Function's count as garbage, since it sees
        only the last of a chain. If it sees none, the outputs become a root."""
        dead = {id(value): value for value in unrooted.garbage}
        closing, roots = None, []
        for path, links in cycles.outputs_on_contexts(unrooted.contexts, self._torch_objects):
            if any(id(link.owner) in dead for link in links):
                parts = [(x.owner, introspect.dict_of(x.owner), x.value) for x in links]
                dead.update((id(part), part) for of_link in parts for part in of_link)
                closing = links[0] if len(links) > 1 else closing
            else:
                roots.append(Root("", path, [link.value for link in links]))
        return list(dead.values()), closing, roots

    def _report(self, weights: WeightAnalysis | None) -> dict[str, object]:
        modules = self._torch_objects.modules if self._torch_objects else []
        module_ids = {id(node.value) for node in modules}
        attribution = Attribution(self._walk.nodes, self._root_of, module_ids, self._roots, _memory)
        holders, holder_of = attribution.holders[:_MAX_HOLDERS], attribution.holder_of
        if weights is not None:
            possible_copies: dict[Holder | None, list[FoundStorage]] = defaultdict(list)
            for found in weights.possible_copies:
                possible_copies[holder_of.get(found.node)].append(found)
            for holder in holders:
                holder.totals["copies"] = weights.copied_bytes(possible_copies[holder])
        for node in modules:
            if node in holder_of:
                holder_of[node].totals["modules"] += node.scale
        described = self._descriptions.of_holders(holders, self._root_of)
        queues = self._queues.describe(attribution, self._root_of)
        for holder, fields in zip(holders, described):
            fields["deep"] = holder.root in self._deep_roots
            fields["queue"] = queues.get(holder)
            if fields["deep"] and holder.score >= _MIN_REMEMBERED_SCORE:
                _memory.large_libraries.add(self._root_of[holder.root].path())
            objects = self._torch_objects
            fields["of_dataset"] = bool(objects and objects.in_dataset(holder.node))
        report: dict[str, object] = {"cut_short": not self._walk.is_complete, "holders": described}
        moment, steps = self._context.moment, self._context.steps
        if weights is not None and weights.is_worth_tracing(moment, steps):
            try:
                report["origin"] = self._trace(weights, holder_of, zip(holders, described))
            except Exception as error:  # odd source must not cost the job its holders
                reraise_if_from_job(error)
                report["fault"] = repr(error)[:200]
        if not steps and _is_model_unfinished(holders) and moment == "peak":
            report["origin"] = {"builds_model": True}
        if weights is not None and moment == "validation":
            report["newest_graph"] = weights.objects.newest_graph()
        return report

    def _trace(
        self,
        weights: WeightAnalysis,
        holder_of: dict[Node | None, Holder],
        described: Iterable[tuple[Holder, dict[str, Any]]],
    ) -> object:
        """Gives each copy of the weights its origin, and returns that of the running statement."""
        from .copies.origins import Origins  # slow to import, and most jobs never need it

        moment, steps = self._context.moment, self._context.steps
        origins = Origins(self._roots, self._root_of, weights, holder_of, moment, steps)
        for holder, fields in described:
            fields["origin"] = origins.of_holder(holder)
        return origins.of_running_code()


def _is_model_unfinished(holders: list[Holder]) -> bool:
    """Whether parameters were created since the last census, while a loaded checkpoint matches no
    model yet. The class's reference count includes parameters that no variable holds."""
    global _parameters_before
    count = sys.getrefcount(getattr(sys.modules.get("torch.nn"), "Parameter", object))
    has_risen, _parameters_before = count > _parameters_before, count
    return has_risen and any(
        holder.totals.get("checkpoint", 0) > 2 * holder.totals.get("loaded", 0)
        for holder in holders
    )


def _is_layer(value: object) -> bool:
    return "_modules" in introspect.dict_of(value)


def _choose_visitor(
    roots: Roots, queues: Queues, torch_objects: TorchObjects | None, kind: type
) -> Visitor:
    """Not a method of `_Census`, which would form a cycle that keeps all visited objects alive."""
    visitor = torch_objects.visitor_for(kind) if torch_objects else None
    return visitor or queues.visitor_for(kind) or visitor_for(kind, roots.is_user_class)
