"""Feeds the entries of a file to a save that C++ has begun."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import torch

from lowtide import _core, _errors, _tensors, _values
from lowtide._pickling import Pickled


class Item(NamedTuple):
    key: str  # for messages
    value: _values.Value
    dtype: torch.dtype  # to write it as

    @property
    def size(self) -> int:
        return _values.size_of(self.value, self.dtype)


class Enveloped(NamedTuple):
    head: bytes
    item: Item
    tail: bytes

    @property
    def size(self) -> int:
        return len(self.head) + self.item.size + len(self.tail)


Entries = Mapping[str, Item | Enveloped | bytes]


def torch_records(pickled: Pickled) -> Entries:
    _core.trim_heap()  # what pickling has freed makes room for the buffers
    # No `.format_version`: it would promise torch's own padding, to the byte.
    records: dict[str, Item | bytes] = {"data.pkl": pickled.data, "byteorder": b"little"}
    for number, (value, dtype) in enumerate(pickled.storages):
        records[f"data/{number}"] = Item("a value of the state", value, dtype)
    return {**records, "version": b"3\n"}


def zip_listing(records: Entries) -> "_core.Listing":
    return [
        (name, len(record) if isinstance(record, bytes) else record.size, "", ())
        for name, record in records.items()
    ]


def write(draft: _core.Draft, entries: Entries) -> None:
    """Commits the draft, or else leaves nothing of it."""
    with contextlib.closing(draft):
        warnings = commit(draft, entries)
    for warning in warnings:
        _errors.warn(warning)


def commit(draft: _core.Draft, entries: Entries) -> list[str]:
    def append(piece: torch.Tensor, dtype: torch.dtype) -> None:
        draft.append(_tensors.view_of(piece), _tensors.element_of(dtype))

    with torch.no_grad():
        pourer = _values.Pourer(append)
        for name in draft.order():
            entry = entries[name]
            for part in entry if isinstance(entry, Enveloped) else [entry]:
                if isinstance(part, bytes):
                    draft.append_bytes(part)
                else:
                    pourer.pour(*part)
            draft.end_entry()
    return draft.commit()
