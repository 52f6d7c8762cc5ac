"""The census: which variables hold this process's memory. Imported when the watcher first asks.

It collects no garbage, keeps nothing alive and runs none of the job's code.
"""

from __future__ import annotations

import gc
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from . import garbage, openers, peek
from .holders import Division, Holder
from .roots import Root, Roots
from .tensors import Found, Tensors
from .walk import Node, Opener, Walk
from .weights import Storages, Weights

if TYPE_CHECKING:
    from ..scene import Scene

_SAMPLES = 512
_SAMPLES_IN_A_LIBRARY = 24
_MOST_NODES = 250_000
# Touching an object copies its page, so a worker's census can cost it 12 MiB at most.
_SAMPLES_IN_A_WORKER = 64
_MOST_NODES_IN_A_WORKER = 3000
_HEAD_START = 2  # levels, for the job's own variables over a library's names for the same things
_MOST_HOLDERS = 40
_MOST_LINES = 8
_LONGEST_TEXT = 200
_ENGLISH = {"_lru_cache_wrapper": "lru_cache", "cycle": "itertools.cycle", "Tensor": "tensor"}

_established: Storages | None = None  # the weights that were there when training began
_loaded = Storages()


def take(scene: Scene, *, seconds: float, deep: bool = False, room: int = 0) -> dict[str, Any]:
    """`deep` also looks at garbage, libraries and what has no name, within `room` bytes."""
    started = time.monotonic()
    with ExitStack() as undo:
        if gc.isenabled():  # our own allocations would set it off
            gc.disable()
            undo.callback(gc.enable)
        torch = sys.modules.get("torch") if "torch.utils.data" in sys.modules else None
        if torch is not None:
            undo.enter_context(torch._C.DisableTorchFunction())
        strays = garbage.find_strays(room) if deep else None
        census = _Census(scene, torch, started + seconds - time.monotonic())
        result = census.of_worker() if scene.moment == "batch" else census.of_trainer(strays)
        del census, strays
    return {**result, "seconds": round(time.monotonic() - started, 4)}


class _Census:
    def __init__(self, scene: Scene, torch: Any, seconds: float) -> None:
        in_worker = scene.moment == "batch"
        self._scene = scene
        self._roots = Roots(
            with_frames=not in_worker, also_own=_modules_of(scene.subjects) if in_worker else ()
        )
        self._tensors = Tensors(torch, scene.steps) if torch else None
        most_nodes = _MOST_NODES_IN_A_WORKER if in_worker else _MOST_NODES
        self._walk = Walk(_Openers(self._roots, self._tensors), seconds, most_nodes)
        self._walk.seen.update(self._roots.namespaces)
        self._named: dict[Node, Root] = {}
        self._far: set[Node] = set()  # the roots that only a deep census has

    def of_worker(self) -> dict[str, object]:
        for roots in (self._subjects(), self._roots.own_globals()):
            self._walk.descend(self._start(roots, _SAMPLES_IN_A_WORKER))
        return self._report(None)

    def of_trainer(self, strays: garbage.Strays | None) -> dict[str, object]:
        walk, roots = self._walk, self._roots
        self._remember_loaded()
        level = self._start([*roots.own_globals(), *roots.frame_locals(own=True)], _SAMPLES)
        level = walk.descend(level, _HEAD_START)
        level += self._start([*roots.frame_locals(own=False), *self._subjects()], _SAMPLES)
        walk.descend(level)
        weights = self._judge_weights()
        found = {} if strays is None else self._look_further(strays)
        return {**self._report(weights), **found, "line": _cut(roots.call_site())}

    def _subjects(self) -> list[Root]:
        return [Root("", name, value) for name, value in self._scene.subjects]

    def _start(self, roots: Iterable[Root], quota: int) -> list[Node]:
        level = []
        for root in roots:
            if (node := self._walk.root(root.value, quota)) is not None:
                self._named[node] = root
                level.append(node)
        return level

    def _remember_loaded(self) -> None:
        """By a walk of its own: the main one may reach the same tensors by other names."""
        if self._scene.moment != "load" or self._tensors is None:
            return
        tensors = Tensors(self._tensors.torch, self._scene.steps)
        walk = Walk(_Openers(self._roots, tensors), 0.2, _MOST_NODES)
        walk.seen.update(self._roots.namespaces)
        loaded = [value for name, value in self._scene.subjects if not name]
        walk.descend([Node(loaded, None, 1, _MOST_NODES)])
        _loaded.add(found.storage for found in tensors.found.values())

    def _judge_weights(self) -> Weights | None:
        global _established
        if self._tensors is None:
            return None
        weights = Weights(self._tensors, _established, _loaded)
        if self._scene.moment == "step":
            if _established is None:
                _established = Storages()
                _established.add(weights.storages_of_modules())
            for node, size in weights.unused_modules(self._scene.called):
                node.note("unused", size)
        return weights

    def _look_further(self, strays: garbage.Strays) -> dict[str, object]:
        walk = self._walk
        first = len(walk.nodes)
        alive = garbage.alive_beside(strays.garbage) - walk.seen
        walk.seen |= alive
        walk.descend([node for found in strays.garbage if (node := walk.root(found, _SAMPLES))])
        walk.seen -= alive
        lost: dict[str, float] = defaultdict(float)
        for node in walk.nodes[first:]:
            lost["small_objects"] += node.size
            for name, amount in (node.facts or {}).items():
                lost[name] += amount
        del walk.nodes[first:]

        unnamed = (Root("", "", found) for found in strays.unnamed)
        for roots in (self._roots.library_state(), unnamed):
            level = self._start(roots, _SAMPLES_IN_A_LIBRARY)
            self._far.update(level)
            walk.descend(level)
        walk.is_complete &= strays.is_whole
        kind = _cut(garbage.what_cycles(strays.garbage))
        return {"deep": True, "garbage": {"kind": kind, **_figures(lost)}}

    def _report(self, weights: Weights | None) -> dict[str, object]:
        modules = {id(node.value) for node in self._tensors.modules} if self._tensors else set()
        division = Division(self._walk.nodes, lambda value: id(value) in modules)
        for node in division.heavy_roots():
            division.divide(node, self._named[node].path())
        owners = division.settle()
        holders = division.holders()[:_MOST_HOLDERS]
        if weights is not None:
            lookalikes: dict[Holder | None, list[Found]] = defaultdict(list)
            for found in weights.lookalikes:
                lookalikes[owners.get(found.node)].append(found)
            for holder in holders:
                holder.facts["copies"] = weights.copied_bytes(lookalikes[holder])
        for node in self._tensors.modules if self._tensors else ():
            if node in owners:
                owners[node].facts["modules"] += node.scale
        return {
            "cut_short": not self._walk.is_complete,
            "holders": [self._describe(holder, at) for at, holder in enumerate(holders)],
        }

    def _describe(self, holder: Holder, position: int) -> dict[str, object]:
        root, value = self._named[holder.root], holder.node.value
        kind = peek.name_of(type(value))
        is_passing = self._scene.moment != "step" and position < _MOST_LINES
        return {
            "path": _cut(holder.path) if root.name else None,
            "kind": _cut(_ENGLISH.get(kind, kind)),
            "line": _cut(root.line()) if is_passing and holder.node is holder.root else None,
            "deep": holder.root in self._far,
            "of_dataset": self._is_of_a_dataset(holder.node),
            "items": peek.length_of(value),
            **_figures(holder.facts),
        }

    def _is_of_a_dataset(self, node: Node | None) -> bool:
        while node is not None and self._tensors and not self._tensors.is_dataset(node.value):
            node = node.parent
        return node is not None and self._tensors is not None


class _Openers:
    """Not a method of the census: the walk would then hold it in a cycle, and all that it found."""

    def __init__(self, roots: Roots, tensors: Tensors | None) -> None:
        self._roots = roots
        self._tensors = tensors

    def __call__(self, kind: type) -> Opener:
        special = self._tensors.opener_for(kind) if self._tensors else None
        return special or openers.opener_for(kind, self._roots.is_own)


def _modules_of(subjects: list[tuple[str, object]]) -> list[str]:
    """A dataset's module is the job's own, even if it is installed."""
    return [peek.module_of(type(value)) for name, value in subjects if name == "dataset"]


def _figures(facts: dict[str, float]) -> dict[str, int]:
    totals = {**facts, "bytes": facts.get("bytes", 0) + facts.get("small_objects", 0)}
    return {name: round(amount) for name, amount in totals.items() if amount >= 0.5}


def _cut(text: str | None) -> str | None:
    return text if text is None or len(text) <= _LONGEST_TEXT else "..." + text[-_LONGEST_TEXT:]
