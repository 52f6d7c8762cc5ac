"""A model's repeated blocks, such as a transformer's layers, which checkpointing would wrap."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

from ...census.accessors import name_accessor
from ...census.introspect import dict_of, items_in
from .graph import Operation
from .ledger import Fields
from .models import Models, Place

_MAX_LISTS = 4


class Blocks:
    def __init__(self, models: Models) -> None:
        self.bytes: Counter[Place] = Counter()  # of activations, by block
        self._models = models
        self._members: dict[Place, list[str]] = {}

    def holding(self, place: Place) -> Place:
        """The outermost block that holds the place, or an empty tuple."""
        for depth in range(1, len(place)):
            if place[depth].isdecimal() and place[depth] in self._names_in(place[:depth]):
                return place[: depth + 1]
        return ()

    def name(self, place: Place) -> str:
        """Such as "model.layers[*].mlp": a block's parts are named, but not their parts."""
        block = self.holding(place)
        if not block:
            return _spell(place)
        part = place[len(block) : len(block) + 1]
        return _spell(block[:-1]) + "[*]" + "".join(f".{n}" for n in part if not n.isdecimal())

    def describe(self, places: dict[Operation, Place], running: Place) -> list[Fields]:
        """`running` is the module that the forward pass is in, or empty once that has ended."""
        holding = {place: self.holding(place) for place in set(places.values())}
        inputs = _inputs({operation: holding[place] for operation, place in places.items()})
        reached = defaultdict(set)
        for block in filter(None, holding.values()):
            reached[block[:-1]].add(block[-1])
        described: dict[Place, Fields] = {}
        current = self.holding(running)
        for place, seen in reached.items():
            names = self._names_in(place)
            first = min(map(names.index, seen))  # earlier blocks are frozen, and save nothing
            if current[:-1] == place:
                done = names.index(current[-1])
            else:
                done = max(map(names.index, seen)) + 1 if running else len(names)
            sizes = [self.bytes[(*place, name)] for name in names]
            whole = sizes[first:done]
            entering = [size for name in names if (size := inputs.get((*place, name)))]
            described[place] = {
                "holder": _spell(place) + "[*]",
                "count": len(names) - first,
                "done": len(whole),
                "bytes": sum(sizes),
                "each": sum(whole) // len(whole) if whole else max(sizes),
                "input": sum(entering) // len(entering) if entering else 0,
            }
        if current:
            self._estimate_stages(current[:-1], described)
        return sorted(described.values(), key=lambda blocks: -blocks["bytes"])[:_MAX_LISTS]

    def _estimate_stages(self, running: Place, described: dict[Place, Fields]) -> None:
        """Completes the lists of one kind of block, such as a ResNet's stages. A block twice as
        wide has four times the weights, and saves half as much, since its image is smaller."""
        stages = self._stages_beside(running)
        seen = [stage for stage in stages if stage in described]
        if len(stages) < 2 or running not in seen:
            return
        finished = [s for s in seen if described[s]["done"] == described[s]["count"]]
        known = (finished or [running])[-1]
        each, entering, done = (described[known][key] for key in ("each", "input", "done"))
        if not finished and done:  # the first block saves more than the others, for its shortcut
            each = max(each - entering // done, each // 2)
        for stage in stages[stages.index(running) :]:
            factor = min(math.sqrt(self._weights_in(known) / self._weights_in(stage)), 1)
            unseen: Fields = {"holder": _spell(stage) + "[*]", "count": len(self._names_in(stage))}
            unseen.update(done=0, bytes=0, input=int(entering * factor))
            described.setdefault(stage, unseen)["each"] = int(each * factor)

    def _stages_beside(self, place: Place) -> list[Place]:
        modules = self._models.modules
        names = dict_of(modules.get(place[:-1])).get("_modules", ())
        siblings = [(*place[:-1], name) for name in names]
        kind = type(self._last_block_in(place))
        return [p for p in siblings if self._weights_in(p) and type(self._last_block_in(p)) is kind]

    def _last_block_in(self, place: Place) -> Any:
        names = self._names_in(place) if place in self._models.modules else []
        return self._models.modules.get((*place, names[-1])) if names else None

    def _weights_in(self, place: Place) -> int:
        """The number of weights in the list's last block, which is taken to be typical."""
        return _weight_count(self._last_block_in(place))

    def _names_in(self, place: Place) -> list[str]:
        """The names of a list's blocks. An embedding or a head beside them is not one."""
        if place not in self._members:
            children = dict_of(self._models.modules[place]).get("_modules", {})
            composite = {n: m for n, m in dict.items(children) if items_in(m, "_modules")}
            members = composite or children
            repeats = len({id(type(module)) for module in members.values()}) < len(members)
            self._members[place] = list(members) if repeats else []
        return self._members[place]


def _inputs(blocks: dict[Operation, Place]) -> dict[Place, int]:
    """For each block, the largest tensor that it takes from another or, in a list that has run only
    one block, from outside."""
    by_node: dict[Any, Place] = {operation.node: block for operation, block in blocks.items()}
    from_blocks: dict[Place, int] = {}
    from_outside: dict[Place, int] = {}
    for operation, block in blocks.items():
        for node, output in operation.inputs if block else ():
            source = by_node.get(node, ())
            if source != block and not (result := node._input_metadata[output]).is_nested_tensor:
                sizes = from_blocks if source[:-1] == block[:-1] else from_outside
                size = math.prod(result.shape) * result.dtype.itemsize
                sizes[block] = max(sizes.get(block, 0), size)
    lists = {block[:-1] for block in from_blocks}
    return {**{b: size for b, size in from_outside.items() if b[:-1] not in lists}, **from_blocks}


def _weight_count(module: Any) -> int:
    own = sum(weight.numel() for weight in items_in(module, "_parameters"))
    return int(own + sum(map(_weight_count, items_in(module, "_modules"))))


def _spell(place: Place) -> str:
    return str(place[0].name) + "".join(map(name_accessor, place[1:]))
