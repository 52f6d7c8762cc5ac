"""The plan of one load. Building it changes nothing, so a mismatch leaves the target intact."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowtide import _core
from lowtide._errors import MismatchError, join_truncated, warn
from lowtide._io.loading import names
from lowtide._io.loading.stored import ReadQueue, StoredShards, StoredTensor
from lowtide._io.loading.transaction import Step, Together, Transaction
from lowtide._io.safetensors_dtypes import PACKED_FLOAT4
from lowtide._state import CPU, composites, dtensors, tensor_info, trees
from lowtide._state.from_plain import SavedArray, SavedObjectArray

_UNPLACED_SHARDS = "is sharded in the file, but not here yet; put the optimizer itself in the state"


@dataclass(eq=False)
class LoadPlan:
    """Collects reads, mismatches and steps, for `execute`."""

    path: Path
    saved: Any
    progress: _core.ProgressMeter
    device: torch.device | None = None  # of new tensors
    dtype: torch.dtype | None = None  # of the data that meta tensors get
    strict: bool = True

    def __post_init__(self) -> None:
        self._new_reads, self._live_reads = ReadQueue(self.progress), ReadQueue(self.progress)
        self._transaction = Transaction(self.saved, self._new_reads, self._live_reads)
        self._resharded: dict[ReadQueue, list[tuple[StoredShards, Tensor]]] = {}
        self._unplaced_shards: list[str] = []
        self.mismatches: list[str] = []
        self.name_mismatches: list[str] = []  # apart, so that neither kind crowds out the other
        self.advice = ""  # ends the error, if there is one
        # By the identity of each live tensor or container: the key and saved value that fill it.
        self._claims: dict[Hashable, tuple[str, Any]] = {}
        self._containers: dict[int, tuple[str, Any]] = {}
        self._materialised: dict[Hashable, Tensor] = {}
        self._swaps: dict[int, tuple[Tensor, Tensor]] = {}
        self._left_out: list[str] = []
        self._when_done: list[Callable[[], object]] = []
        self.buffers: dict[str, dict[str, Any]] = {}  # non-persistent ones, by module's key

    @property
    def has_overwritten(self) -> bool:
        """After `execute` has raised: whether it may have left live tensors changed."""
        return self._transaction.has_overwritten

    def add_mismatch(self, key: str, how: str) -> None:
        self.mismatches.append(f"{key} {how}")

    def compare_names(self, key: str, missing: Iterable[Any], unexpected: Iterable[Any]) -> None:
        missing, unexpected = list(missing), list(unexpected)
        if self.strict:
            self.name_mismatches += names.describe(key, missing, unexpected)
            return
        self._left_out += names.describe_prefixes(key, missing, unexpected)
        for side, how in ((missing, "missing from the file"), (unexpected, "only in the file")):
            if listed := ", ".join(map(repr, side)):
                self._left_out.append(f"of {key}, {how}: {listed}")

    def warn_nothing_loaded(self, key: str) -> None:
        self._left_out.append(f"nothing was loaded into {key}: no name matches")

    def add_step(
        self,
        step: Callable[[], object],
        *,
        changes: Any = None,
        undo: Callable[[], object] | None = None,
    ) -> None:
        """Queues a change to live objects. If the load fails, the object `changes` gets its
        attributes and items back, and `undo` is called."""
        self._transaction.steps.append(Step(step, changes, undo))

    def if_filled_before_steps(self, action: Callable[[], object]) -> None:
        """Live tensors are filled last, unless a step needs their values. Then `action` follows."""
        self._transaction.after_filling.append(action)

    def when_done(self, action: Callable[[], object]) -> None:
        """Queues an action for after a load that has succeeded."""
        self._when_done.append(action)

    def device_of(self, live: Tensor) -> torch.device:
        """The device that `live` will be on after the load."""
        return (self.device or CPU) if live.is_meta else live.device

    def new_state(
        self, saved: Any, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> Any:
        """Plans new tensors for saved state that has no live object to go into."""
        device = device or self.device

        def new_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, StoredTensor | StoredShards | Tensor):
                return self._new_value(leaf, device)
            cast = tensor_info.dtype_after_cast(dtype, leaf.dtype)
            if isinstance(leaf, StoredTensor):
                return self._new_reads.new_tensor(leaf, device or _saved_device(leaf), cast)
            if isinstance(leaf, StoredShards):
                whole = torch.empty(leaf.shape, dtype=cast, device=device or _saved_device(leaf))
                self._queue(self._new_reads, leaf, whole)
                return whole
            return leaf if leaf.is_meta else _moved(leaf, device or leaf.device, cast)

        return trees.map_leaves(saved, new_leaf)

    def _new_value(self, saved: Any, device: torch.device | None) -> Any:
        if isinstance(saved, SavedArray):
            array = self.new_state(saved.tensor, CPU).numpy()  # shares the memory to be read into
            self._transaction.largest_array = max(self._transaction.largest_array, array.nbytes)
            return array
        if isinstance(saved, SavedObjectArray):
            return saved.holding(self.new_state(saved.items, device))
        unread = StoredTensor | StoredShards | SavedArray | SavedObjectArray
        if not any(isinstance(part, unread) for _, part in composites.walk(saved, "")):
            return saved
        return composites.rebuild(saved, self.new_state(composites.items_of(saved), device))

    def note_unplaced_shards(self, key: str, saved: Any) -> None:
        """Shards with no live tensor are read whole, which suits only an unsharded job."""
        if any(isinstance(leaf, StoredShards) for _, leaf in trees.leaves(saved, key)):
            self._unplaced_shards.append(key)

    def load_again(self, build: Callable[["LoadPlan"], Any]) -> Any:
        """Runs a second load immediately, for a step that needs its own copy of the state."""
        second = LoadPlan(self.path, self.saved, self.progress, self.device)
        state = build(second)
        second.execute()
        return state

    def new_like(self, saved: StoredTensor | StoredShards, like: Tensor) -> Tensor:
        """Plans a new tensor of the saved dtype, with the layout and device of `like`."""
        tensor = tensor_info.empty_like(like, saved.dtype, self.device_of(like))
        self._queue(self._new_reads, saved, tensor)
        return tensor

    def _queue(
        self, reads: ReadQueue, saved: Any, target: Tensor, identity: Hashable = None
    ) -> None:
        if isinstance(saved, StoredShards) or dtensors.is_dtensor(target):
            self._resharded.setdefault(reads, []).append((StoredShards.of(saved), target))
        else:
            reads.add(saved, target, identity)

    def conflicting_key(self, identity: Hashable, saved: Any) -> str | None:
        """The key, if any, that already fills the same memory with different values."""
        if identity not in self._claims:
            return None
        key, other = self._claims[identity]
        are_unread = type(saved) is type(other) and isinstance(saved, StoredTensor | StoredShards)
        return key if are_unread and saved.surely_differs_from(other) else None

    def claim_container(self, key: str, live: Any, saved: Any) -> None:
        """A list, dict or set that appears under two keys cannot take two different values."""
        other_key, other = self._containers.setdefault(id(live), (key, saved))
        if _surely_differ(saved, other):
            same = f"is the same {type(live).__name__} as {other_key} here"
            self.add_mismatch(key, f"{same}, but differs from it in the file; copy it")

    def fill_tensor(self, key: str, live: Tensor, saved: Any, *, is_tied: bool = False) -> None:
        if why := why_not_fillable(live, saved):
            self.add_mismatch(key, why)
            return
        identity = tensor_info.identity_of(live)
        if not is_tied and (other_key := self.conflicting_key(identity, saved)):
            same = f"is the same memory as {other_key} here"
            self.add_mismatch(key, f"{same}, but differs from it in the file; clone it")
            return
        self._claims[identity] = key, saved
        if live.is_meta:
            self._queue(self._new_reads, saved, self._materialise(live))
        else:
            self._queue(self._live_reads, saved, live, identity)

    def _materialise(self, live: Tensor) -> Tensor:
        data = self._materialised.get(identity := tensor_info.identity_of(live))
        if data is None:
            dtype = tensor_info.dtype_after_cast(self.dtype, live.dtype)
            data = tensor_info.empty_like(live, dtype, self.device_of(live))
            self._materialised[identity] = data
        self._swaps[id(live)] = live, data
        return data

    def execute(
        self, *, verify_first: bool = True, together: Together = contextlib.nullcontext
    ) -> None:
        """Loads everything, or raises. On several ranks, `together` shares each stage's errors."""
        with together():
            self._check()
        # Before the other steps, whose hooks must not find a tensor on meta.
        self._transaction.steps[:0] = [_swap_step(*pair) for pair in self._swaps.values()]
        if self._left_out:
            listed = "\n  ".join(self._left_out)
            self.add_step(lambda: warn(f"strict=False left these out of {self.path}:\n  {listed}"))
        try:
            self._transaction.run(together, verify_first=verify_first)
            for action in self._when_done:
                action()
        finally:  # the steps refer to this plan, and such a cycle would keep tensors alive
            self._transaction.steps.clear()

    def mismatch_error(self, mismatches: list[str]) -> MismatchError:
        kinds = filter(None, (self.name_mismatches, mismatches))
        listed = "\n  ".join(join_truncated(lines, "\n  ", limit=50) for lines in kinds)
        outcome = (
            "the target is partly overwritten" if self.has_overwritten else "nothing was changed"
        )
        message = f"{self.path} does not fit, and {outcome}:\n  {listed}\n{self.advice}"
        return MismatchError(message.rstrip())

    def _check(self) -> None:
        if any(dtensors.is_dtensor(t) for pairs in self._resharded.values() for _, t in pairs):
            for key in self._unplaced_shards:
                self.add_mismatch(key, _UNPLACED_SHARDS)
        if self.mismatches or self.name_mismatches:
            raise self.mismatch_error(self.mismatches)
        self._claims.clear()
        for reads, pairs in self._resharded.items():
            from lowtide._io.loading.resharding import plan_reads  # slow to import

            plan_reads(pairs, reads)


def _swap_step(live: Tensor, data: Tensor) -> Step:
    """Gives a meta tensor its data. The Python object is kept, so ties and optimizers' references
    stay valid. `swap_tensors` would refuse weakly referenced weights, such as an LSTM's."""
    real = Tensor._make_subclass(type(live), data, live.requires_grad)
    swap = functools.partial(torch._C._swap_tensor_impl, live, real)
    return Step(swap, None, lambda: live.is_meta or swap())


def is_plain_tensor(value: Any) -> bool:
    """Whether a saved or live value is a tensor that can be copied a slice at a time."""
    return isinstance(value, (StoredTensor, StoredShards)) or tensor_info.is_strided(value)


def is_fillable(live: Any, saved: Any) -> bool:
    """Whether `fill_tensor` applies. A DTensor that torch.save pickled is left to torch."""
    return is_plain_tensor(live) or (dtensors.is_dtensor(live) and is_plain_tensor(saved))


def why_not_fillable(live: Tensor, saved: Any) -> str | None:
    """How `saved` does not fit `live`, for which `is_fillable` holds. None if it fits."""
    if not is_plain_tensor(saved):
        kind = tensor_info.special_kind(saved) if isinstance(saved, Tensor) else None
        return f"is a plain tensor here, but {kind or f'a {type(saved).__name__}'} in the file"
    if dtensors.is_dtensor(live):
        if dtensors.local_shard(live).is_meta:
            return "is a DTensor on the meta device; call to_empty() first"
        if reason := tensor_info.why_unusable_shard(live):
            return f"is {reason}"
    elif not live.is_meta and (reason := tensor_info.why_no_data(live)):
        return f"is {reason}"
    if live.shape != saved.shape:
        return f"has the shape {list(live.shape)} here, but {list(saved.shape)} in the file"
    if type(saved) is not StoredTensor and getattr(saved, "is_meta", False):
        return "was saved from the meta device, without data"
    if saved.dtype is not live.dtype and not _can_cast(saved.dtype, live.dtype):
        return f"is {live.dtype} here, but {saved.dtype} in the file"
    if live.is_meta or live.is_contiguous():
        return None
    if expanded := tensor_info.expanded_axes(live.shape, live.stride()):
        strides = saved.stride() if isinstance(saved, Tensor) else saved.strides
        if live.numel() and any(strides[axis] for axis in expanded):
            return "is an expanded view here, which cannot hold the file's values"
    return None


def _surely_differ(one: Any, other: Any) -> bool:
    """Compares two saved values. False if that would take reading their tensors."""
    if one is other:
        return False
    if isinstance(one, StoredTensor) and isinstance(other, StoredTensor):
        return one.surely_differs_from(other)
    if isinstance(one, deque) and isinstance(other, deque):
        return _surely_differ(list(one), list(other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() != other.keys() or any(_surely_differ(one[n], other[n]) for n in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) != len(other) or any(map(_surely_differ, one, other))
    if type(one) is type(other) and type(one) in (*trees.PRIMITIVES, bytes, complex, set):
        return bool(one != other and (one == one or other == other))  # two NaNs count as equal
    return type(one) is not type(other)


def _can_cast(saved: torch.dtype, live: torch.dtype) -> bool:
    return _category(saved) <= _category(live) and PACKED_FLOAT4 not in (saved, live)


def _category(dtype: torch.dtype) -> int:
    """Integer, real, complex: a cast to a lower category would lose information."""
    return 2 if dtype.is_complex else int(dtype.is_floating_point)


def _saved_device(stored: StoredTensor | StoredShards) -> torch.device:
    """The device type that the tensor was saved from if it is available, else the CPU."""
    kind = str(stored.location).partition(":")[0]
    is_available = getattr(getattr(torch, kind, None), "is_available", None)
    return torch.device(kind) if is_available and is_available() else CPU


def _moved(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    if tensor.device == device and tensor.dtype == dtype:
        return tensor
    with torch.no_grad():
        moved = tensor.to(device, dtype)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(moved, tensor.requires_grad)
    return moved
