"""Tensors that are still in their files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from lowtide import _core, _tensors
from lowtide._errors import CorruptError


@dataclass(frozen=True, eq=False)
class File:
    files: _core.OpenFiles
    number: int
    path: Path


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """A tensor of a safetensors file, or a record of a torch file."""

    file: File
    number: int
    name: str
    size: int
    crc: int | None = None

    def contents(self) -> bytes:
        return self.file.files.contents(self.file.number, self.number)


@dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """A strided view of an entry."""

    entry: Entry
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    location: str = "cpu"  # the device that it was saved from
    # If it has a class, flags or attributes of its own: a meta tensor with those.
    template: torch.Tensor | None = None
    is_enveloped: bool = False  # the rest of the entry is no tensor's

    @classmethod
    def whole(cls, entry: Entry, dtype: torch.dtype) -> "Stored":
        return cls(entry, dtype, (entry.size // dtype.itemsize,), (1,))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        return _tensors.span_of(self.shape, self.strides)

    @property
    def is_verbatim(self) -> bool:
        """False for a conjugate or negative view, whose values are not its bytes."""
        return self.template is None or not (self.template.is_conj() or self.template.is_neg())

    def surely_differs_from(self, other: "Stored") -> bool:
        if (self.dtype, self.offset) != (other.dtype, other.offset):
            return True
        crcs = self.entry.crc, other.entry.crc
        return None not in crcs and crcs[0] != crcs[1]

    def check_bounds(self) -> None:
        if self.count and (self.offset + self.span) * self.dtype.itemsize > self.entry.size:
            raise CorruptError(
                f"{self.entry.file.path} is damaged: "
                f"a tensor reaches past the end of {self.entry.name!r}"
            )

    def dense_order(self) -> list[int] | None:
        """The order of axes, if any, in which its elements follow each other without gaps."""
        order = _tensors.memory_order(self.strides)
        expected = 1
        for axis in reversed(order):
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return None
            expected *= self.shape[axis]
        return order

    def narrow(self, axis: int, start: int, length: int) -> "Stored":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def with_flags(self, raw: torch.Tensor) -> torch.Tensor:
        """The values that these bytes stand for."""
        if self.template is not None and self.template.is_conj():
            raw = raw.conj()
        if self.template is not None and self.template.is_neg():
            raw = torch._neg_view(raw)
        return raw
