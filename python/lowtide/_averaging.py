"""Moves averages towards their weights, wherever the two are, with no large temporaries."""

import random
from collections import defaultdict

import torch
from torch import Tensor

from lowtide import _core, _tensors

_Job = tuple[_core.View, _core.View, int]


class Averager:
    def __init__(self) -> None:
        self._staging = _tensors.Staging()
        self._noise: dict[torch.device, Tensor] = {}

    def move(self, pairs: list[tuple[Tensor, Tensor]], weight: float, seed: int) -> None:
        """Each pair is an average and its latest values. `seed` decides all random rounding."""
        dice = random.Random(seed)
        jobs: list[_Job] = []
        alike: dict[torch.device, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for average, latest in pairs:
            if not average.is_contiguous():
                order = _tensors.memory_order(average.stride())
                average, latest = average.permute(order), latest.permute(order)
            roll = dice.getrandbits(32)
            if not average.is_cpu or average.dtype is torch.float64:
                if (
                    latest.device == average.device
                    and latest.dtype == average.dtype != torch.bfloat16
                ):
                    alike[average.device].append((average, latest))
                else:
                    self._move_with_torch(average, latest, weight, roll)
            elif _tensors.is_addressable(latest) and _is_real(latest):
                jobs.append((_tensors.view_of(average), _tensors.view_of(latest), roll))
            else:
                self._move_staged(average, latest, weight, roll)
        _core.lerp(jobs, weight, torch.get_num_threads())
        for group in alike.values():
            torch._foreach_lerp_([pair[0] for pair in group], [pair[1] for pair in group], weight)

    def _move_staged(self, average: Tensor, latest: Tensor, weight: float, roll: int) -> None:
        dtype = latest.dtype if _is_real(latest) else torch.float32
        for box in _tensors.boxes(average.shape, _tensors.SLICE_BYTES // dtype.itemsize):
            part = _tensors.cut(average, box)
            staged = self._staging.tensor(part.shape, dtype).copy_(_tensors.cut(latest, box))
            job = _tensors.view_of(part), _tensors.view_of(staged), roll
            _core.lerp([job], weight, torch.get_num_threads())
            roll = (roll + part.numel()) % 2**32

    def _move_with_torch(self, average: Tensor, latest: Tensor, weight: float, roll: int) -> None:
        for part, values in _tensors.slices(average, latest):
            if part.dtype is not torch.bfloat16:
                part.lerp_(values.to(part.device, part.dtype), weight)
                continue
            exact = part.float().lerp_(values.to(part.device, torch.float32), weight)
            # A fresh mask over fixed noise is as even as fresh noise, and needs no generator there.
            nudges = self._noise_on(part.device)[: part.numel()].view(part.shape) ^ (roll % 2**16)
            rounded = nudges.add_(exact.view(torch.int32)).bitwise_and_(-(2**16))
            part.copy_(torch.where(exact.isnan(), exact, rounded.view(torch.float32)))

    def _noise_on(self, device: torch.device) -> Tensor:
        if device not in self._noise:
            noise = torch.empty(_tensors.SLICE_BYTES // 2, dtype=torch.int32, device=_tensors.CPU)
            noise.random_(2**16, generator=torch.Generator().manual_seed(0))
            self._noise[device] = noise.to(device)
        return self._noise[device]


def _is_real(tensor: Tensor) -> bool:
    return _tensors.kernels_can_cast(tensor.dtype, torch.float32)
