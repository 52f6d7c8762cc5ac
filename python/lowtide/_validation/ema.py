"""`EMA`, and the arithmetic of its updates."""

import operator
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lowtide import _core
from lowtide._errors import MismatchError, UnsupportedError, UsageError, join_truncated
from lowtide._state import CPU, dtensors, slicing, storage_marks, tensor_info
from lowtide._state.stateful import WeightAverage, unwrap

_SHADOW_DTYPES = (torch.float32, torch.bfloat16, torch.float64)
_BUFFER_MODES = ("copy", "average", "live")


@dataclass
class _Followed:
    """A tensor of the model that the EMA tracks. The shadow is its average, or its copy."""

    name: str
    shadow: Tensor
    is_averaged: bool


class EMA(WeightAverage):
    """An exponential moving average of a model's trainable weights, in one shadow copy.

    Args:
        decay: How much of the average each update keeps.
        device: The shadow's device. By default each weight's shadow is on that weight's device.
        dtype: The shadow's dtype. bfloat16 halves its size, and is rounded stochastically so that
            it still follows the true average.
        warmup: Limit the decay to (1 + n) / (10 + n) after n updates, to forget the start sooner.
        every: Only every nth call of `update` has an effect. The decay is not adjusted.
        buffers: "copy" them at each update, "average" the floating ones, or use the "live" ones.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        decay: float = 0.999,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype = torch.float32,
        warmup: bool = False,
        every: int = 1,
        buffers: str = "copy",
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"EMA takes a module, not a {type(model).__name__}")
        if dtype not in _SHADOW_DTYPES:
            raise UsageError(f"the shadow must be float32, bfloat16 or float64, not {dtype}")
        if operator.index(every) < 1:
            raise UsageError(f"every must be at least 1, not {every}")
        if buffers not in _BUFFER_MODES:
            raise UsageError(f"buffers must be one of {_BUFFER_MODES}, not {buffers!r}")
        self.decay = decay
        self._model: nn.Module = unwrap(model)
        self._warmup = warmup
        self._every = every
        self._calls = self._updates = 0
        self._averager = Averager()
        self._followed: list[_Followed] = []
        if not any(weight.requires_grad for weight in self._model.parameters()):
            raise UsageError("the model has no trainable weights to average")
        dtensors.reshard(self._model)
        for name, tensor, is_averaged in _tensors_to_follow(self._model, buffers):
            local = dtensors.local_shard(tensor)
            if problem := tensor_info.special_kind(local) or tensor_info.why_no_data(local):
                raise UnsupportedError(f"an EMA cannot follow {name}, which is {problem}")
            if is_averaged and tensor.is_complex():
                raise UnsupportedError(f"an EMA cannot follow {name}, which is complex")
            target = tensor.device if device is None else torch.device(device)
            shadow = tensor_info.empty_like(tensor, dtype if is_averaged else tensor.dtype, target)
            _copy(shadow, tensor)
            self._followed.append(_Followed(name, shadow, is_averaged))

    @property
    def decay(self) -> float:
        """The decay may be changed between updates."""
        return self._decay

    @decay.setter
    def decay(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise UsageError(f"decay must be from 0 to 1, not {value}")
        self._decay = float(value)

    @torch.no_grad()
    def update(self) -> None:
        """Moves the average towards the current weights. Call it after each optimizer step."""
        pairs = self._pairs()
        for followed, (shadow, live) in zip(self._followed, pairs, strict=True):
            if problem := storage_marks.mark_of(shadow) or tensor_info.why_no_data(live):
                raise UsageError(f"cannot update the EMA: {followed.name} is {problem}")
        self._calls += 1
        if self._calls % self._every:
            return
        averaged = []
        for followed, (shadow, live) in zip(self._followed, pairs, strict=True):
            if followed.is_averaged:
                averaged.append((shadow, live))
                continue
            if (shadow.shape, shadow.dtype) != (live.shape, live.dtype):
                followed.shadow = tensor_info.empty_like(live, live.dtype, shadow.device)
            _copy(followed.shadow, live)
        limit = (1 + self._updates) / (10 + self._updates) if self._warmup else 1
        self._averager.move(averaged, 1 - min(self._decay, limit), step=self._updates)
        self._updates += 1

    def weights(self) -> dict[str, Any]:
        """The averaged model, keyed like its `state_dict()`. Nothing is copied, so the tensors
        change with the next update."""
        pairs = self._pairs()
        storage_marks.check_unmarked("read the EMA", (shadow for shadow, _ in pairs))
        shadows = {
            tensor_info.identity_of(live): followed.shadow
            for followed, (_, live) in zip(self._followed, pairs, strict=True)
        }
        state = self._model.state_dict(keep_vars=True)
        averaged = {followed.name for followed in self._followed if followed.is_averaged}
        for name, value in state.items():
            if isinstance(value, Tensor):
                identity = None if _is_special(value) else tensor_info.identity_of(value)
                if name in averaged and identity not in shadows:
                    raise UnsupportedError(
                        f"state_dict() transforms {name}; its average would not be"
                    )
                state[name] = shadows.get(identity, value).detach()
        return state

    def state_dict(self) -> dict[str, Any]:
        """What a resume needs. The decay and the other arguments are not part of it."""
        shadow = {followed.name: followed.shadow for followed in self._followed}
        storage_marks.check_unmarked("read the EMA", map(dtensors.local_shard, shadow.values()))
        return {"shadow": shadow, "calls": self._calls, "updates": self._updates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        shadows, given = self.state_dict()["shadow"], state["shadow"]
        differing = [
            name
            for name in {**shadows, **given}
            if name not in shadows
            or name not in given
            or not _have_same_layout(shadows[name], given[name])
        ]
        if differing:
            raise MismatchError(f"the EMA's names or shapes differ: {join_truncated(differing)}")
        self._calls, self._updates = int(state["calls"]), int(state["updates"])
        for name, shadow in shadows.items():
            if given[name] is not shadow:
                _copy(shadow, given[name])

    def _pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Each shadow with its live tensor, or this rank's shards of both. The live tensors are
        looked up on every call, since modules may replace them."""
        if any(dtensors.is_dtensor(followed.shadow) for followed in self._followed):
            dtensors.reshard(self._model)
        tensors: dict[str, Tensor] = dict(self._model.named_buffers(remove_duplicate=False))
        tensors.update(self._model.named_parameters(remove_duplicate=False))
        pairs = []
        for followed in self._followed:
            shadow, live = followed.shadow, tensors.get(followed.name)
            if live is None or (followed.is_averaged and not _have_same_layout(live, shadow)):
                storage_marks.check_unmarked(
                    "use the EMA", [shadow] if live is None else [shadow, live]
                )
                change = "has gone or changed its shape in the model, or been sharded since"
                raise MismatchError(f"{followed.name} {change}")
            pairs.append((dtensors.local_shard(shadow), dtensors.local_shard(live)))
        return pairs


def _tensors_to_follow(model: nn.Module, buffers: str) -> Iterator[tuple[str, Tensor, bool]]:
    """Yields each name and tensor, tied ones once, and whether the tensor is averaged."""
    found: list[tuple[str, Tensor, bool]]
    found = [(name, p, True) for name, p in model.named_parameters() if p.requires_grad]
    owners = dict(model.named_modules())
    for name, buffer in model.named_buffers() if buffers != "live" else ():
        path, _, attribute = name.rpartition(".")
        is_saved = attribute not in owners[path]._non_persistent_buffers_set
        if is_saved and not _is_special(buffer):
            found.append((name, buffer, buffers == "average" and buffer.is_floating_point()))
    seen = set()
    for name, tensor, is_averaged in found:
        identity = id(tensor) if _is_special(tensor) else tensor_info.identity_of(tensor)
        if identity not in seen:
            seen.add(identity)
            yield name, tensor, is_averaged


def _is_special(tensor: Tensor) -> bool:
    return tensor_info.special_kind(dtensors.local_shard(tensor)) is not None


def _have_same_layout(one: Tensor, other: Tensor) -> bool:
    """Whether both have the same shape and sharding."""
    placements = [getattr(tensor, "placements", None) for tensor in (one, other)]
    return one.shape == other.shape and placements[0] == placements[1]


def _copy(target: Tensor, source: Tensor) -> None:
    target, source = dtensors.local_shard(target), dtensors.local_shard(source)
    for part, values in slicing.slices(target, source.detach()):
        part.copy_(values)


class Averager:
    """Moves averages towards the latest weights, on any devices, with no large temporaries."""

    def __init__(self) -> None:
        self._staging = slicing.Staging()
        self._noise: dict[torch.device, Tensor] = {}

    def move(self, pairs: list[tuple[Tensor, Tensor]], weight: float, step: int) -> None:
        """Each pair is an average and its latest values. `step` seeds the stochastic rounding."""
        seeds = random.Random(step)
        jobs: list[tuple[_core.View, _core.View, int]] = []
        same_type: dict[torch.device, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for average, latest in pairs:
            if not average.is_contiguous():
                order = tensor_info.memory_order(average.stride())
                average, latest = average.permute(order), latest.permute(order)
            seed = seeds.getrandbits(32)
            if not average.is_cpu or average.dtype is torch.float64:
                if (
                    latest.device == average.device
                    and latest.dtype == average.dtype != torch.bfloat16
                ):
                    same_type[average.device].append((average, latest))
                else:
                    self._move_with_torch(average, latest, weight, seed)
            elif tensor_info.is_addressable(latest) and _is_kernel_float(latest):
                jobs.append((tensor_info.view_of(average), tensor_info.view_of(latest), seed))
            else:
                self._move_staged(average, latest, weight, seed)
        _core.lerp(jobs, weight, torch.get_num_threads())
        for group in same_type.values():
            torch._foreach_lerp_([pair[0] for pair in group], [pair[1] for pair in group], weight)

    def _move_staged(self, average: Tensor, latest: Tensor, weight: float, seed: int) -> None:
        dtype = latest.dtype if _is_kernel_float(latest) else torch.float32
        for box in slicing.boxes(average.shape, slicing.SLICE_BYTES // dtype.itemsize):
            part = slicing.select_box(average, box)
            staged = self._staging.tensor(part.shape, dtype).copy_(slicing.select_box(latest, box))
            job = tensor_info.view_of(part), tensor_info.view_of(staged), seed
            _core.lerp([job], weight, torch.get_num_threads())
            seed = (seed + part.numel()) % 2**32

    def _move_with_torch(self, average: Tensor, latest: Tensor, weight: float, seed: int) -> None:
        for part, values in slicing.slices(average, latest):
            if part.dtype is not torch.bfloat16:
                part.lerp_(values.to(part.device, part.dtype), weight)
                continue
            exact = part.float().lerp_(values.to(part.device, torch.float32), weight)
            # Fixed noise XOR a new mask is as uniform as new noise, and needs no RNG on the device.
            noise = self._noise_on(part.device)[: part.numel()].view(part.shape) ^ (seed % 2**16)
            rounded = noise.add_(exact.view(torch.int32)).bitwise_and_(-(2**16))
            part.copy_(torch.where(exact.isnan(), exact, rounded.view(torch.float32)))

    def _noise_on(self, device: torch.device) -> Tensor:
        if device not in self._noise:
            noise = torch.empty(slicing.SLICE_BYTES // 2, dtype=torch.int32, device=CPU)
            noise.random_(2**16, generator=torch.Generator().manual_seed(0))
            self._noise[device] = noise.to(device)
        return self._noise[device]


def _is_kernel_float(tensor: Tensor) -> bool:
    """Whether the C++ kernels can read the tensor's dtype as a float."""
    return tensor_info.kernels_can_cast(tensor.dtype, torch.float32)
