"""Lets rank 0 write FSDP2's tensors whole, gathering one at a time.

The shards go through the host and a process group of their own. That needs no GPU memory, and
cannot be matched with a collective that the job has left unfinished.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .parts import ObstacleError
from .samples import local_part
from .writing import import_from_package


class ShardGatherer:
    """All ranks make the same calls."""

    def __init__(self) -> None:
        self._deferred = import_from_package("_state.lazy_values", "deferred")
        if self._deferred is None:
            raise ObstacleError("no-package")
        self._distributed: Any = sys.modules["torch.distributed"]
        self._group = self._distributed.new_group(backend="gloo")

    def save(self, state: Any, write: Callable[[Any], None]) -> None:
        """`write` runs on rank 0, with values that `lowtide.save` computes as it comes to them."""
        tensors: list[Any] = []

        def stand_in(tensor: Any) -> Any:
            number = len(tensors)
            tensors.append(tensor)
            return self._deferred(lambda: self._gather(tensors, number), tensor.shape, tensor.dtype)

        whole = _replace_shards(state, stand_in)
        if self._distributed.get_rank() > 0:
            while self._gather(tensors, None) is not None:
                pass
            return
        try:
            write(whole)
        finally:
            self._gather(tensors, None)

    def _gather(self, tensors: list[Any], wanted: int | None) -> Any:
        """Rank 0 names a tensor, or None when it is done."""
        distributed, message = self._distributed, [wanted]
        distributed.broadcast_object_list(message, 0, self._group)
        if message[0] is None:
            return None
        tensor = tensors[message[0]]
        [box] = tensor.__create_chunk_list__()
        own = tuple(box.offsets), local_part(tensor).detach().to("cpu", copy=True)
        is_first = distributed.get_rank() == 0
        shards: Any = [None] * distributed.get_world_size() if is_first else None
        distributed.gather_object(own, shards, 0, self._group)
        if not is_first:
            return tensor
        whole = sys.modules["torch"].empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        for offsets, shard in shards:
            if shard.numel():
                whole[tuple(slice(at, at + size) for at, size in zip(offsets, shard.shape))] = shard
        return whole


def _replace_shards(state: Any, replace: Callable[[Any], Any]) -> Any:
    if type(state).__name__ == "DTensor":
        return replace(state)
    if isinstance(state, dict):
        return {key: _replace_shards(value, replace) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(_replace_shards(value, replace) for value in state)
    return state
