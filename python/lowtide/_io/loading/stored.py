"""Descriptions of tensors that have not been read from their files yet."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from lowtide import _core
from lowtide._errors import CorruptError
from lowtide._state import tensor_info


@dataclass(frozen=True, eq=False)
class StoredFile:
    files: _core.OpenFiles
    number: int
    path: Path


@dataclass(frozen=True, eq=False, slots=True)
class FileEntry:
    """A tensor of a safetensors file, or a record of a torch file."""

    file: StoredFile
    number: int
    name: str
    size: int
    crc: int | None = None

    def contents(self) -> bytes:
        return self.file.files.contents(self.file.number, self.number)


def entries_of(files: _core.OpenFiles, number: int) -> list[FileEntry]:
    """The entries of the file that was opened last, whose index is `number`."""
    ((path, _, listing),) = files.describe(number)
    file = StoredFile(files, number, path)
    return [FileEntry(file, index, *row[:2], row[5]) for index, row in enumerate(listing)]


@dataclass(frozen=True, eq=False, slots=True)
class StoredTensor:
    """A strided view of an entry."""

    entry: FileEntry
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    location: str = "cpu"  # the device that the tensor was saved from
    # A meta tensor with the saved tensor's class, flags and attributes, if it had any.
    template: torch.Tensor | None = None
    is_embedded: bool = False  # the entry also holds a header and trailer

    @classmethod
    def whole(cls, entry: FileEntry, dtype: torch.dtype) -> "StoredTensor":
        return cls(entry, dtype, (entry.size // dtype.itemsize,), (1,))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        return tensor_info.span_of(self.shape, self.strides)

    @property
    def is_verbatim(self) -> bool:
        """False for a conjugate or negative view, whose values are not its bytes."""
        return self.template is None or not (self.template.is_conj() or self.template.is_neg())

    def surely_differs_from(self, other: "StoredTensor") -> bool:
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
        """The order of axes in which the elements are contiguous, if there is one."""
        order = tensor_info.memory_order(self.strides)
        expected = 1
        for axis in reversed(order):
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return None
            expected *= self.shape[axis]
        return order

    def narrow(self, axis: int, start: int, length: int) -> "StoredTensor":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def with_flags(self, raw: torch.Tensor) -> torch.Tensor:
        """Applies the saved conjugate and negative flags to the raw values."""
        if self.template is not None and self.template.is_conj():
            raw = raw.conj()
        if self.template is not None and self.template.is_neg():
            raw = torch._neg_view(raw)
        return raw


class Shard(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    # Opens the shard's file when called, so that a rank opens only the files it reads.
    source: Callable[[], StoredTensor | torch.Tensor]


@dataclass(frozen=True, eq=False, slots=True)
class StoredShards:
    """A sharded tensor, as the shards that the ranks saved."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    location: str
    shards: list[Shard]

    @classmethod
    def of(cls, saved: "StoredShards | StoredTensor | torch.Tensor") -> "StoredShards":
        if isinstance(saved, StoredShards):
            return saved
        shape = tuple(saved.shape)
        return cls(saved.dtype, shape, "cpu", [Shard((0,) * len(shape), shape, lambda: saved)])

    @property
    def strides(self) -> tuple[int, ...]:
        return tensor_info.dense_strides(self.shape)

    def surely_differs_from(self, other: "StoredShards") -> bool:
        if self is other or [p[:2] for p in self.shards] != [p[:2] for p in other.shards]:
            return False
        sources = zip(self.shards, other.shards, strict=True)
        return any(
            isinstance(a, StoredTensor) and isinstance(b, StoredTensor) and a.surely_differs_from(b)
            for a, b in ((ours.source(), theirs.source()) for ours, theirs in sources)
        )
