"""What a rank's state has that rank 0's has not. It goes by content, so nothing is assumed to be
replicated, and only checksums travel."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor

from lowtide import _pickling, _tensors, _trees, _values
from lowtide._ranks import places
from lowtide._ranks.places import Place

Digests = dict[Place, Hashable]


class Digester:
    def __init__(self) -> None:
        self._crc = 0
        self._pourer = _values.Pourer(self._take)

    def _take(self, piece: Tensor, _dtype: torch.dtype) -> None:
        self._crc = _tensors.view_of(piece).checksum(self._crc)

    def of_tree(self, tree: Any) -> Digests:
        return {place: self.of_value(place, value) for place, value in places.walk(tree)}

    def of_value(self, place: Place, value: Any) -> Hashable:
        if type(value) in _trees.DICTS:
            return "dict"
        if places.is_branch(value):
            return type(value).__name__, len(value)
        if _tensors.is_strided(value):
            # Its pickle would name its device, which is another on each rank.
            return value.dtype, tuple(value.shape), self._checksum(place, value, value.dtype)
        pickled = _pickling.pickled(value)
        contents = [self._checksum(place, *storage) for storage in pickled.storages]
        return hashlib.sha256(pickled.data).digest(), *contents

    def _checksum(self, place: Place, value: _values.Value, dtype: torch.dtype) -> int:
        self._crc = 0
        with torch.no_grad():
            self._pourer.pour(places.key_of(place), value, dtype)
        return self._crc


def changes_from(
    first: Digests, own: Digests, tree: Any, place: Place = ()
) -> Iterator[tuple[Place, Any]]:
    """The outermost places where this rank has something else, with what it has."""
    if first.get(place) != own[place]:
        yield place, tree
    elif places.is_branch(tree):
        for name, child in _trees.children(tree):
            yield from changes_from(first, own, child, (*place, name))


def lacking_from(first: Digests, own: Digests) -> list[Place]:
    """The keys that only rank 0's dicts have."""
    return [p for p in first if p not in own and own.get(p[:-1]) == "dict" == first[p[:-1]]]
