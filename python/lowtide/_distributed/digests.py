"""Digests of a rank's values. Ranks compare them, so nothing is assumed to be replicated, and no
tensor is sent. A GPU computes those of its own tensors, which therefore need not cross the bus."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor

from lowtide._io import transfers
from lowtide._io.pickling import pickle_state
from lowtide._io.saving.stream import TensorStreamer
from lowtide._state import CPU, lazy_values, slicing, tensor_info, trees

_Name = TypeVar("_Name")

DICT_DIGEST = ("dict",)

_MAX_COPIED_BYTES = 2**14  # a smaller tensor is copied sooner than kernels are launched for it
_SLICE_WORDS = 2**19
_WORD_TYPES = {1: torch.uint8, 2: torch.int16}  # larger elements are read as int32

# The constants of the SplitMix64 generator, as int64.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING_STEPS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)


def digests_of(values: Iterable[tuple[_Name, str, Any]]) -> dict[_Name, Hashable]:
    """Takes a name, a key for messages, and a value. A container's digest leaves out its items."""
    parts: dict[_Name, list[Hashable]] = {}
    on_gpus: dict[torch.device, dict[_Name, Tensor]] = defaultdict(dict)
    crc = 0

    def update_crc(piece: Tensor, _dtype: torch.dtype) -> None:
        nonlocal crc
        crc = tensor_info.view_of(piece).checksum(crc)

    def end_crc(digest: list[Hashable]) -> None:
        nonlocal crc
        digest.append(crc)
        crc = 0

    with torch.no_grad(), TensorStreamer(update_crc) as streamer:
        for name, key, value in values:
            parts[name], contents = _split(value)
            for tensor, dtype in contents:
                if (
                    tensor_info.is_strided(value)
                    and value.is_cuda
                    and value.nbytes > _MAX_COPIED_BYTES
                ):
                    lazy_values.check_streamable(key, value)
                    on_gpus[value.device][name] = value
                else:
                    streamer.write(key, tensor, dtype)
                    streamer.then(partial(end_crc, parts[name]))
    for device, named in on_gpus.items():
        try:
            hashes = hashes_on(device, list(named.values()))
        except torch.OutOfMemoryError:  # another rank may have room, so the hash must be the same
            hashes = hashes_on(CPU, list(named.values()))
        for name, digest in zip(named, hashes, strict=True):
            parts[name].append(digest)
    return {name: tuple(digest) for name, digest in parts.items()}


def _split(value: Any) -> tuple[list[Hashable], list[tuple[Any, torch.dtype]]]:
    """What describes the value, and the tensors that it holds."""
    if type(value) in trees.DICTS:
        return [*DICT_DIGEST], []
    if trees.is_branch(value):
        return [type(value).__name__, len(value)], []
    if tensor_info.is_strided(value):
        # Not pickled, since the pickle names the device, which differs between ranks.
        return [value.dtype, tuple(value.shape)], [(value, value.dtype)]
    pickled = pickle_state(value)
    return [hashlib.sha256(pickled.data).digest()], list(pickled.storages)


@torch.no_grad()
def hashes_on(device: torch.device, tensors: list[Tensor]) -> list[bytes]:
    """Multiplies each word of a slice by the random 64-bit key of its place, and adds the products
    modulo 2^64. Different slices get the same sum once in 2^33 at most, on any device."""
    keys = _keys_on(device)
    products = torch.empty_like(keys)
    slices = [_slices_of(tensor) for tensor in tensors]
    sums = torch.zeros(sum(map(len, slices)), dtype=torch.int64, device=device)
    for number, piece in enumerate(chain.from_iterable(slices)):
        dense = piece.to(device).resolve_conj().resolve_neg().contiguous()
        flat = dense.as_strided([dense.numel()], [1])
        words = flat.view(_WORD_TYPES.get(flat.itemsize, torch.int32))
        count = words.numel()
        torch.sum(torch.mul(words, keys[:count], out=products[:count]), 0, out=sums[number])
    of_tensors = transfers.host_copies([sums])[0].split(list(map(len, slices)))
    return [hashlib.sha256(str(own.tolist()).encode()).digest() for own in of_tensors]


def _slices_of(tensor: Tensor) -> list[Tensor]:
    max_elements = _SLICE_WORDS // math.ceil(tensor.itemsize / 4)
    return [piece for (piece,) in slicing.slices(tensor, max_elements=max_elements)]


def _keys_on(device: torch.device) -> Tensor:
    """Not from torch's generator, whose numbers depend on the model of the GPU."""
    keys = torch.arange(1, _SLICE_WORDS + 1, device=device).mul_(_INCREMENT)
    for shift, factor in _MIXING_STEPS:
        keys.bitwise_xor_((keys >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    return keys
