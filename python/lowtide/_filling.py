"""One load: first a plan that changes nothing, then the reading, then the objects' own steps."""

from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowtide import _core, _dtensors, _errors, _safetensors, _tensors, _trees
from lowtide._errors import MismatchError, some_of
from lowtide._ranks.pieces import Pieces
from lowtide._stored import Entry, Stored
from lowtide._transfers import Transfers, damage_error

OVERWRITTEN = "; the target is partly overwritten, which verify_first=True would have prevented"
UNCHANGED = "; nothing was changed"
_HOMELESS = "is sharded in the file, but not here yet; put the optimizer itself in the state"


class Filling:
    def __init__(
        self,
        path: Path,
        saved: Any,
        ticker: _core.Ticker,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        *,
        strict: bool = True,
    ) -> None:
        self._path = path
        self._saved = saved
        self._device = device
        self._dtype = dtype
        self._strict = strict
        self._ticker = ticker
        self._transfers = Transfers(ticker)
        self._resharded: list[tuple[Pieces, Tensor]] = []
        self._homeless_shards: list[str] = []
        self._differences: list[str] = []
        self._claims: dict[Hashable, tuple[str, Any]] = {}
        self._containers: dict[int, tuple[str, Any]] = {}
        self._materialised: dict[Hashable, Tensor] = {}
        self._swaps: dict[int, tuple[Tensor, Tensor]] = {}
        self._last_steps: list[Callable[[], object]] = []
        self.fills_live_tensors = False
        self.has_overwritten = False

    def differ(self, key: str, how: str) -> None:
        self._differences.append(f"{key} {how}")

    def compare_names(self, key: str, missing: Iterable[Any], unexpected: Iterable[Any]) -> None:
        if self._strict:
            for name in missing:
                self.differ(_trees.child_key(key, name), "is missing from the file")
            for name in unexpected:
                self.differ(_trees.child_key(key, name), "is only in the file")

    def then(self, step: Callable[[], object]) -> None:
        """For when everything has been read, and found whole."""
        self._last_steps.append(step)

    def device_of(self, live: Tensor) -> torch.device:
        """Where it will be after the load."""
        return (self._device or _tensors.CPU) if live.is_meta else live.device

    def new(
        self, saved: Any, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> Any:
        """A copy of saved state that has nothing to go into."""
        device = device or self._device

        def new_leaf(leaf: Any) -> Any:
            if isinstance(leaf, Stored):
                cast = _tensors.cast_to(dtype, leaf.dtype)
                return self._transfers.new_tensor(leaf, device or _home_of(leaf), cast)
            if isinstance(leaf, Pieces):
                cast = _tensors.cast_to(dtype, leaf.dtype)
                whole = torch.empty(leaf.shape, dtype=cast, device=device or _home_of(leaf))
                self._transfer(leaf, whole)
                return whole
            if isinstance(leaf, Tensor) and not leaf.is_meta:
                return _moved(leaf, device or leaf.device, _tensors.cast_to(dtype, leaf.dtype))
            return leaf

        return _trees.mapped(saved, new_leaf)

    def note_homeless_shards(self, key: str, saved: Any) -> None:
        """They are read whole, which suits only a job that is not sharded."""
        if any(isinstance(leaf, Pieces) for _, leaf in _trees.leaves(saved, key)):
            self._homeless_shards.append(key)

    def read_now(self, plan: Callable[["Filling"], Any]) -> Any:
        """Another load, at once. For a last step that turns out to need its own copy."""
        again = Filling(self._path, self._saved, self._ticker, self._device)
        state = plan(again)
        again.finish()
        return state

    def new_like(self, saved: Stored | Pieces, like: Tensor) -> Tensor:
        """A tensor of the saved dtype, laid out like `like` and on its device."""
        tensor = _tensors.empty_like(like, saved.dtype, self.device_of(like))
        self._transfer(saved, tensor)
        return tensor

    def _transfer(
        self, saved: Stored | Pieces | Tensor, target: Tensor, identity: Hashable = None
    ) -> None:
        if isinstance(saved, Pieces) or _dtensors.is_dtensor(target):
            self._resharded.append((Pieces.of(saved), target))
        else:
            self._transfers.add(saved, target, identity)

    def rival_for(self, identity: Hashable, saved: Any) -> str | None:
        """The key under which this same memory is to get other values."""
        key, other = self._claims.get(identity, (None, None))
        are_unread = type(saved) is type(other) and isinstance(saved, Stored | Pieces)
        return key if are_unread and saved.surely_differs_from(other) else None

    def claim_container(self, key: str, live: Any, saved: Any) -> None:
        """One list, dict or set under two keys cannot take two sets of values."""
        rival, other = self._containers.setdefault(id(live), (key, saved))
        if _surely_differ(saved, other):
            same = f"is the same {type(live).__name__} as {rival} here"
            self.differ(key, f"{same}, but differs from it in the file; copy it")

    def into_tensor(self, key: str, live: Tensor, saved: Any, *, is_tied: bool = False) -> None:
        if why := why_not_into(live, saved):
            self.differ(key, why)
            return
        identity = _tensors.identity_of(live)
        if not is_tied and (rival := self.rival_for(identity, saved)):
            same = f"is the same memory as {rival} here"
            self.differ(key, f"{same}, but differs from it in the file; clone it")
            return
        self._claims[identity] = key, saved
        if live.is_meta:
            self._transfer(saved, self._materialise(live))
        else:
            self.fills_live_tensors = True
            self._transfer(saved, live, identity)

    def _materialise(self, live: Tensor) -> Tensor:
        data = self._materialised.get(identity := _tensors.identity_of(live))
        if data is None:
            dtype = _tensors.cast_to(self._dtype, live.dtype)
            data = _tensors.empty_like(live, dtype, self.device_of(live))
            self._materialised[identity] = data
        self._swaps[id(live)] = live, data
        return data

    def finish(self, *, verify_first: bool = False) -> None:
        self.check(verify_first=verify_first)
        self.read()
        self.hand_over()

    def check(self, *, verify_first: bool) -> None:
        """The first of the three steps of `finish`, and the last that changes nothing."""
        if any(_dtensors.is_dtensor(target) for _, target in self._resharded):
            for key in self._homeless_shards:
                self.differ(key, _HOMELESS)
        if self._differences:
            listed = some_of(self._differences, "\n  ", most=50)
            raise MismatchError(f"{self._path} does not fit, and nothing was changed:\n  {listed}")
        self._claims.clear()
        if self._resharded:
            from lowtide._ranks.dcp_reading import plan_reads

            plan_reads(self._resharded, self._transfers)
        if verify_first:
            self._refuse_damage(self._transfers.verify())

    def read(self) -> None:
        self.has_overwritten = self.fills_live_tensors
        try:
            damaged = self._transfers.run()
        except _errors.CorruptError as error:
            raise _errors.CorruptError(f"{error}{self._outcome()}") from None
        self._refuse_damage(damaged)

    def _refuse_damage(self, damaged: list[Entry]) -> None:
        if damaged:
            leaves = _trees.leaves(self._saved, "state")
            keys = {leaf.entry: key for key, leaf in leaves if isinstance(leaf, Stored)}
            raise damage_error(damaged, keys, self._outcome())

    def hand_over(self) -> None:
        for live, data in self._swaps.values():
            # The object stays, so ties hold and an optimizer that has it still has it.
            # `swap_tensors` would refuse a weight with a weak reference, as an LSTM's have.
            real = Tensor._make_subclass(type(live), data, live.requires_grad)
            torch._C._swap_tensor_impl(live, real)
        for step in self._last_steps:
            step()

    def _outcome(self) -> str:
        return OVERWRITTEN if self.has_overwritten else UNCHANGED


def is_dense(value: Any) -> bool:
    """Whether it is a tensor, saved or live, that can be read or filled a slice at a time."""
    return isinstance(value, Stored | Pieces) or _tensors.is_strided(value)


def is_fillable(live: Any, saved: Any) -> bool:
    """Whether it is for `into_tensor`. A DTensor that torch.save has pickled is left to torch."""
    return is_dense(live) or (_dtensors.is_dtensor(live) and is_dense(saved))


def why_not_into(live: Tensor, saved: Any) -> str | None:
    """`live` is fillable."""
    if not is_dense(saved):
        kind = _tensors.odd_kind(saved) if isinstance(saved, Tensor) else None
        return f"is a plain tensor here, but {kind or f'a {type(saved).__name__}'} in the file"
    if _dtensors.is_dtensor(live):
        if reason := _why_not_into_shard(live):
            return f"is {reason}"
    elif not live.is_meta and (reason := _tensors.why_no_data(live)):
        return f"is {reason}"
    if tuple(live.shape) != tuple(saved.shape):
        return f"has the shape {list(live.shape)} here, but {list(saved.shape)} in the file"
    if isinstance(saved, Tensor) and saved.is_meta:
        return "was saved from the meta device, without data"
    drops_a_part = _richness(saved.dtype) > _richness(live.dtype)
    cannot_cast = saved.dtype != live.dtype and _safetensors.PAIRED in (saved.dtype, live.dtype)
    if drops_a_part or cannot_cast:
        return f"is {live.dtype} here, but {saved.dtype} in the file"
    if live.is_meta:
        return None
    if expanded := _tensors.expanded_axes(live.shape, live.stride()):
        strides = saved.stride() if isinstance(saved, Tensor) else saved.strides
        if live.numel() and any(strides[axis] for axis in expanded):
            return "is an expanded view here, which cannot hold the file's values"
    return None


def _why_not_into_shard(live: Tensor) -> str | None:
    if _dtensors.local_of(live).is_meta:
        return "a DTensor on the meta device; call to_empty() and initialise its buffers first"
    return _tensors.why_no_shard(live)


def _surely_differ(one: Any, other: Any) -> bool:
    """Of two parts of the saved state. What cannot be compared before it is read does not."""
    if one is other:
        return False
    if isinstance(one, Stored) and isinstance(other, Stored):
        return one.surely_differs_from(other)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() != other.keys() or any(_surely_differ(one[n], other[n]) for n in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) != len(other) or any(map(_surely_differ, one, other))
    if type(one) is type(other) and type(one) in (*_trees.PRIMITIVES, bytes, complex, set):
        return bool(one != other and (one == one or other == other))  # two NaNs are alike
    return type(one) is not type(other)


def _richness(dtype: torch.dtype) -> int:
    return 2 if dtype.is_complex else int(dtype.is_floating_point)


def _home_of(stored: Stored | Pieces) -> torch.device:
    """The kind of device that it was saved from, if this process has one."""
    kind = str(stored.location).partition(":")[0]
    is_available = getattr(getattr(torch, kind, None), "is_available", None)
    return torch.device(kind) if is_available and is_available() else _tensors.CPU


def _moved(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    if tensor.device == device and tensor.dtype == dtype:
        return tensor
    with torch.no_grad():
        moved = tensor.to(device, dtype)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(moved, tensor.requires_grad)
    return moved
