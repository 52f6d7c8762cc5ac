"""A sharded tensor that is still in its files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from lowtide import _tensors
from lowtide._stored import Stored


class Piece(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    # Opens its file, so a rank opens only those that it reads.
    source: Callable[[], Stored | torch.Tensor]


@dataclass(frozen=True, eq=False, slots=True)
class Pieces:
    dtype: torch.dtype
    shape: tuple[int, ...]
    location: str
    pieces: list[Piece]

    @classmethod
    def of(cls, saved: "Pieces | Stored | torch.Tensor") -> "Pieces":
        if isinstance(saved, Pieces):
            return saved
        shape = tuple(saved.shape)
        return cls(saved.dtype, shape, "cpu", [Piece((0,) * len(shape), shape, lambda: saved)])

    @property
    def strides(self) -> tuple[int, ...]:
        return _tensors.dense_strides(self.shape)

    def surely_differs_from(self, other: "Pieces") -> bool:
        if self is other or [p[:2] for p in self.pieces] != [p[:2] for p in other.pieces]:
            return False
        sources = zip(self.pieces, other.pieces, strict=True)
        return any(
            isinstance(one, Stored) and isinstance(two, Stored) and one.surely_differs_from(two)
            for one, two in ((one.source(), two.source()) for one, two in sources)
        )
