"""The arithmetic of an EMA's updates."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from lowtide import _core
from lowtide._io import transfers
from lowtide._signals import defer_signals
from lowtide._state import CPU, slicing, tensor_info

_CAST_BYTES = 16 * 2**20  # of the latest values that a device casts at a time

_Pair = tuple[Tensor, Tensor]  # an average and its latest values
_Seeded = tuple[Tensor, Tensor, int]
_Job = tuple[_core.View, _core.View, int]


class Averager:
    """Moves averages towards the latest weights, on any devices, with no large temporaries."""

    def __init__(self) -> None:
        self._noise: dict[torch.device, Tensor] = {}

    def move(self, pairs: list[_Pair], weight: float, step: int) -> None:
        """`step` seeds the stochastic rounding."""
        seeds = random.Random(step)
        jobs: list[_Job] = []
        to_download: list[_Seeded] = []
        on_one_device: dict[tuple[torch.device, torch.dtype, torch.dtype], list[_Pair]]
        on_one_device = defaultdict(list)
        for average, latest in pairs:
            if not average.is_contiguous():
                order = tensor_info.memory_order(average.stride())
                average, latest = average.permute(order), latest.permute(order)
            seed = seeds.getrandbits(32)
            if average.is_cpu and tensor_info.is_addressable(latest):
                jobs += _move_on_host(average, latest, weight, seed)
            elif average.is_cpu:
                to_download.append((average, latest, seed))
            elif average.device == latest.device and average.dtype is not torch.bfloat16:
                on_one_device[average.device, average.dtype, latest.dtype].append((average, latest))
            else:
                self._move_in_slices(average, latest, weight, seed)
        for group in on_one_device.values():
            _move_on_one_device(group, weight)
        _core.lerp(iter([jobs]), weight, torch.get_num_threads())
        if to_download:
            with defer_signals(), transfers.Downloads(ahead=2, kept=1) as downloads:
                _core.lerp(
                    _downloaded_jobs(downloads, to_download, weight), weight, _cores_of_this_rank()
                )

    def _move_in_slices(self, average: Tensor, latest: Tensor, weight: float, seed: int) -> None:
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


def _move_on_host(average: Tensor, latest: Tensor, weight: float, seed: int) -> list[_Job]:
    """Returns a job for the C++ kernel if that can read both dtypes. Otherwise does the work."""
    if all(tensor_info.kernels_can_cast(each.dtype, torch.float32) for each in (average, latest)):
        return [(tensor_info.view_of(average), tensor_info.view_of(latest), seed)]
    if average.dtype is torch.float64:
        _move_on_one_device([(average, latest)], weight)
    else:
        _move_after_cast(average, latest, weight, seed)
    return []


def _cores_of_this_rank() -> int:
    """A GPU job's cores are idle, though torchrun has cut torch's threads to one."""
    share = _core.usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(share, torch.get_num_threads())


def _seeded_slices(
    average: Tensor, latest: Tensor, seed: int, max_elements: int
) -> Iterator[_Seeded]:
    """Each element gets the seed that it has in the whole tensor."""
    for part, values in slicing.slices(average, latest, max_elements=max_elements):
        yield part, values, seed
        seed = (seed + part.numel()) % 2**32


def _downloaded_jobs(
    downloads: transfers.Downloads, tensors: list[_Seeded], weight: float
) -> Iterator[list[_Job]]:
    """Yields the kernel's jobs, a buffer at a time, while the next buffers cross the bus."""
    jobs: list[_Job] = []

    def on_download(average: Tensor, seed: int, latest: Tensor) -> None:
        jobs.extend(_move_on_host(average, latest, weight, seed))

    for whole in tensors:
        max_elements = transfers.piece_elements(whole[1])
        for average, latest, seed in _seeded_slices(*whole, max_elements):
            if downloads.add(latest, partial(on_download, average, seed)):
                yield jobs
                jobs = []
    downloads.flush()
    yield jobs


def _move_after_cast(average: Tensor, latest: Tensor, weight: float, seed: int) -> None:
    for part, values, part_seed in _seeded_slices(average, latest, seed, slicing.SLICE_BYTES // 4):
        cast = values.float()
        job = tensor_info.view_of(part), tensor_info.view_of(cast), part_seed
        _core.lerp(iter([[job]]), weight, torch.get_num_threads())


def _move_on_one_device(pairs: list[_Pair], weight: float) -> None:
    """All pairs have the same device, and the same two dtypes."""
    first, first_latest = pairs[0]
    if first.dtype == first_latest.dtype:
        torch._foreach_lerp_([pair[0] for pair in pairs], [pair[1] for pair in pairs], weight)
        return
    # lerp takes one dtype only. So each batch has two launches: a cast, and then the lerp.
    total = sum(_padded(average) for average, _ in pairs)
    try:
        capacity = (slicing.SLICE_BYTES if first.is_cpu else _CAST_BYTES) // first.itemsize
        scratch = first.new_empty(min(capacity, total))
    except torch.OutOfMemoryError:
        capacity = slicing.SLICE_BYTES // first.itemsize
        scratch = first.new_empty(min(capacity, total))
    batch: list[tuple[Tensor, Tensor, Tensor]] = []
    used = 0
    for pair in pairs:
        for average, latest in slicing.slices(*pair, max_elements=capacity):
            if used + average.numel() > capacity:
                _cast_and_move(batch, weight)
                batch, used = [], 0
            batch.append(
                (average, latest, scratch.as_strided(average.shape, average.stride(), used))
            )
            used += _padded(average)
    _cast_and_move(batch, weight)


def _padded(tensor: Tensor) -> int:
    """Its number of elements, rounded up so that the next tensor is aligned for vector loads."""
    return -(-tensor.numel() // 8) * 8


def _cast_and_move(batch: list[tuple[Tensor, Tensor, Tensor]], weight: float) -> None:
    averages, latest, casts = map(list, zip(*batch, strict=True))
    if len(batch) == 1:  # a kernel for one tensor fills a GPU better than one for a list
        averages[0].lerp_(casts[0].copy_(latest[0]), weight)
    else:
        torch._foreach_copy_(casts, latest)
        torch._foreach_lerp_(averages, casts, weight)
