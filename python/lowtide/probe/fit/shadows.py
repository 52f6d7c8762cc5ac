"""Keeps on the CPU the values of small device tensors, such as masks, labels and lengths.

A tensor with no shadow is unknown. If it holds integers or flags, stand-in values let the job
compute with it consistently: every flag is set, and every integer is zero.
"""

from __future__ import annotations

from _thread import RLock
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ..memory_stats import MiB

_LARGEST_FLOATS = MiB // 2  # in bytes; above it, computing would be slow
_LARGEST_INTEGERS = 32 * MiB
_BUDGET = 128 * MiB
_BYTES_OF_AN_ENTRY = 4096


class Trust(IntEnum):
    """What is computed from several values is trusted like the least of them."""

    GUESS = 0
    MOST = 1  # as if every unknown flag were set, so a count is an upper bound
    EXACT = 2


class _Shadow:
    def __init__(self, torch: Any, storage: Any, trust: Trust) -> None:
        # The weak reference keeps another storage from getting this one's address.
        self.reference = storage._weak_ref()
        self.values = torch.UntypedStorage(storage.nbytes(), device="cpu")
        self.trust = trust
        self.is_varied = False


def is_float(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def is_small(tensor: Any, size: int | None = None) -> bool:
    limit = _LARGEST_FLOATS if is_float(tensor) else _LARGEST_INTEGERS
    return bool((tensor.nbytes if size is None else size) <= limit)


class Shadows:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Asking for the storage itself would make an object that refers to it, and autograd adds
        # gradients in place only where nothing else does.
        self._key_of = torch._C._storage_address
        self._shadows: dict[int, _Shadow] = {}
        self._zeroed: set[int] = set()
        self._deferred: dict[int, list[Callable[[], None]]] = {}
        self._bytes = 0
        self._lock = RLock()

    def is_known(self, tensor: Any) -> bool:
        """False for trained weights and their results, since real training would change them."""
        self._apply_deferred(tensor)
        return not tensor.requires_grad and self._key_of(tensor) in self._shadows

    def can_read(self, tensor: Any) -> bool:
        return self.is_known(tensor) or (not is_float(tensor) and is_small(tensor))

    def read(self, tensor: Any) -> tuple[Any, Trust]:
        """The tensor's values, or else stand-ins, which take no memory. Unknown floats are ones."""
        shadow = None if tensor.requires_grad else self._find(tensor)
        if shadow is not None:
            return self._view(shadow, tensor), shadow.trust
        is_flags = tensor.dtype is self._torch.bool
        one = self._torch.tensor(is_flags or is_float(tensor), device="cpu").to(tensor.dtype)
        return one.expand(tensor.shape), Trust.MOST if is_flags else Trust.GUESS

    def open(self, tensor: Any, trust: Trust, *, is_overwritten: bool) -> Any | None:
        """A view in which to put the tensor's new values, or None if they cannot be kept."""
        if tensor.requires_grad or not is_small(tensor):
            return None
        storage = tensor.untyped_storage()
        is_all_new = is_overwritten and tensor.nbytes == storage.nbytes()
        shadow = self._find(tensor)
        if shadow is None:
            if not is_small(tensor, storage.nbytes()) or (is_float(tensor) and not is_all_new):
                return None
            is_flags = tensor.dtype is self._torch.bool
            shadow = self._add(tensor, Trust.MOST if is_flags else Trust.GUESS)
            shadow.values.fill_(is_flags)
        shadow.trust = trust if is_all_new else min(shadow.trust, trust)
        shadow.is_varied = False
        self._zeroed.discard(self._key_of(tensor))
        return self._view(shadow, tensor)

    def write(self, tensor: Any, values: Any, trust: Trust) -> None:
        view = self.open(tensor, trust, is_overwritten=True)
        if view is None:
            self.forget(tensor)
        else:
            view.copy_(values)

    def defer_write(self, tensor: Any, write: Callable[[], None]) -> None:
        """`write` is called before the tensor is next used. It may wait for another rank."""
        self._deferred.setdefault(self._key_of(tensor), []).append(write)

    def forget(self, tensor: Any) -> None:
        self._apply_deferred(tensor)
        if (key := self._key_of(tensor)) in self._shadows:
            self._remove(key)

    def note_varied(self, tensor: Any) -> None:
        """Its values are a guess, but the true ones cannot have more distinct values."""
        if (shadow := self._find(tensor)) is not None:
            shadow.is_varied = True

    def is_varied(self, tensor: Any) -> bool:
        shadow = self._find(tensor)
        return shadow is not None and shadow.is_varied and tensor.nbytes == shadow.values.nbytes()

    def note_zeroed(self, tensor: Any) -> None:
        if self.is_known(tensor):
            self._zeroed.add(self._key_of(tensor))

    def forget_zeroed(self) -> None:
        """For when an extension has run a kernel, which may have written into any of these."""
        for key in list(self._zeroed):
            self._remove(key)

    def _apply_deferred(self, tensor: Any) -> None:
        if self._deferred:
            for write in self._deferred.pop(self._key_of(tensor), ()):
                write()

    def _find(self, tensor: Any) -> _Shadow | None:
        self._apply_deferred(tensor)
        shadow = self._shadows.get(self._key_of(tensor))
        if shadow is None:
            return None
        size, old_size = tensor.untyped_storage().nbytes(), shadow.values.nbytes()
        if size < old_size or (size > old_size and not is_small(tensor, size)):
            self.forget(tensor)
            return None
        if size > old_size:  # resize_() keeps the values, and all_gather_object() relies on that
            shadow.values.resize_(size)[old_size:].fill_(0)
            self._bytes += size - old_size
        return shadow

    def _view(self, shadow: _Shadow, tensor: Any) -> Any:
        view = self._torch.empty(0, dtype=tensor.dtype, device="cpu")
        return view.set_(shadow.values, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _add(self, tensor: Any, trust: Trust) -> _Shadow:
        shadow = _Shadow(self._torch, tensor.untyped_storage(), trust)
        with self._lock:
            if self._bytes > _BUDGET:
                self._make_room()
            self._shadows[self._key_of(tensor)] = shadow
            self._bytes += shadow.values.nbytes() + _BYTES_OF_AN_ENTRY
        return shadow

    def _make_room(self) -> None:
        for key, shadow in list(self._shadows.items()):
            if self._torch.UntypedStorage._expired(shadow.reference):
                self._remove(key)
        by_size = sorted(self._shadows, key=lambda key: self._shadows[key].values.nbytes())
        while self._bytes > _BUDGET * 3 // 4:
            self._remove(by_size.pop())

    def _remove(self, key: int) -> None:
        with self._lock:
            self._zeroed.discard(key)
            if (shadow := self._shadows.pop(key, None)) is not None:
                self._bytes -= shadow.values.nbytes() + _BYTES_OF_AN_ENTRY
                self._torch.UntypedStorage._free_weak_ref(shadow.reference)
