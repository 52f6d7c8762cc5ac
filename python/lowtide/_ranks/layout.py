"""The names and records that saving and resuming share. docs/formats.md describes them."""

from typing import Any, NamedTuple

import torch

from lowtide._ranks.places import Place

PART_LIST_RECORD = "parts"
METADATA_PART = ".metadata"

# In a pickle, this and a name stand for a tensor that is in the shards.
REFERENCE = b"lowtide: in the parts as "


def own_part(rank: int) -> str:
    return f"rank-{rank}.pt"


def shards_part(rank: int) -> str:
    return f"__{rank}_0.distcp"


class PieceRow(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    rank: int
    record: int
    start: int  # of the values in that record, in bytes


class TensorRow(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    location: str
    was_sharded: bool
    pieces: list[tuple[Any, ...]]


def name_of(place: Place) -> str:
    """torch.distributed.checkpoint's, so that its own `load` finds the tensor."""
    return ".".join(map(str, place))


def reference_to(place: Place) -> bytes:
    return REFERENCE + name_of(place).encode(errors="surrogatepass")


def name_in(leaf: Any) -> str | None:
    if type(leaf) is not bytes or not leaf.startswith(REFERENCE):
        return None
    return leaf.removeprefix(REFERENCE).decode(errors="surrogatepass")
