"""Finds where a rank's state differs from rank 0's.

Values are compared by checksum, so nothing is assumed to be replicated, and no tensor is sent.
"""

import functools
import hashlib
from collections.abc import Hashable, Iterator
from typing import Any

from lowtide._io.pickling import pickle_state
from lowtide._io.saving.stream import Checksummer
from lowtide._state import key_paths, tensor_info, trees
from lowtide._state.key_paths import KeyPath

Digests = dict[KeyPath, Hashable]


class Digester:
    def __init__(self) -> None:
        self._checksummer = Checksummer()

    def of_tree(self, tree: Any) -> Digests:
        return {path: self.of_value(path, value) for path, value in key_paths.walk(tree)}

    def of_value(self, path: KeyPath, value: Any) -> Hashable:
        if type(value) in trees.DICTS:
            return "dict"
        if key_paths.is_branch(value):
            return type(value).__name__, len(value)
        crc32_of = functools.partial(self._checksummer.crc32_of, key_paths.describe(path))
        if tensor_info.is_strided(value):
            # Not pickled, since the pickle names the device, which differs between ranks.
            return value.dtype, tuple(value.shape), crc32_of(value, value.dtype)
        pickled = pickle_state(value)
        contents = [crc32_of(*storage) for storage in pickled.storages]
        return hashlib.sha256(pickled.data).digest(), *contents


def changed_values(
    rank_0: Digests, local: Digests, tree: Any, path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the outermost paths at which this rank differs, with this rank's values."""
    if rank_0.get(path) != local[path]:
        yield path, tree
    elif key_paths.is_branch(tree):
        for name, child in trees.children(tree):
            yield from changed_values(rank_0, local, child, (*path, name))


def missing_keys(rank_0: Digests, local: Digests) -> list[KeyPath]:
    """The dict keys that rank 0 has and this rank lacks."""
    return [p for p in rank_0 if p not in local and local.get(p[:-1]) == "dict" == rank_0[p[:-1]]]
