"""Names and tables of the checkpoint format, as described in docs/internals/formats.md.

A checkpoint of several ranks is a head file, with rank 0's state, and a folder of parts.
"""

from typing import Any, NamedTuple

import torch

from lowtide._state.trees import KeyPath

# The key of lowtide's own data in a checkpoint, such as the step and the random generators.
INFO_KEY = "__lowtide__"

PART_LIST_RECORD = "parts"
METADATA_PART = ".metadata"

# In a pickle, this prefix and a name replace a tensor that is stored in the shards.
_REFERENCE_PREFIX = b"lowtide: in the parts as "


def rank_part(rank: int) -> str:
    return f"rank-{rank}.pt"


def shards_part(rank: int) -> str:
    return f"__{rank}_0.distcp"


class ShardRow(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    rank: int
    record: int
    start: int  # byte offset of the values in that record


class TensorRow(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    location: str
    was_sharded: bool
    shards: list[tuple[Any, ...]]


def dcp_name(path: KeyPath) -> str:
    """The name that torch.distributed.checkpoint uses, so that its own `load` finds the tensor."""
    return ".".join(map(str, path))


def reference_to(path: KeyPath) -> bytes:
    return _REFERENCE_PREFIX + dcp_name(path).encode(errors="surrogatepass")


def referenced_name(leaf: Any) -> str | None:
    if type(leaf) is not bytes or not leaf.startswith(_REFERENCE_PREFIX):
        return None
    return leaf.removeprefix(_REFERENCE_PREFIX).decode(errors="surrogatepass")
