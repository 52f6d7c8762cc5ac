"""safetensors' names for torch's dtypes and shapes."""

from collections.abc import Sequence

import torch

from lowtide._errors import UnsupportedError

_TORCH_NAMES = {
    "BOOL": "bool",
    "F4": "float4_e2m1fn_x2",
    "U8": "uint8",
    "I8": "int8",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "I16": "int16",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "I32": "int32",
    "U32": "uint32",
    "F32": "float32",
    "C64": "complex64",
    "F64": "float64",
    "I64": "int64",
    "U64": "uint64",
}
_DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, ours) for name, ours in _TORCH_NAMES.items() if hasattr(torch, ours)
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

# torch counts pairs of 4-bit floats, and safetensors counts each one.
PAIRED = _DTYPES.get("F4")


def as_written(key: str, dtype: torch.dtype, shape: Sequence[int]) -> tuple[str, list[int]]:
    if dtype not in _NAMES or (dtype == PAIRED and not shape):
        raise UnsupportedError(f"{key} is {dtype}, which only a torch file (.pt) can hold")
    return _NAMES[dtype], [*shape[:-1], 2 * shape[-1]] if dtype == PAIRED else list(shape)


def rank_of(dtype: torch.dtype) -> int:
    """safetensors' own writer puts the highest first, and its loader keeps that order."""
    return list(_NAMES).index(dtype)


def as_read(name: str, written: str, shape: list[int]) -> tuple[torch.dtype, tuple[int, ...]]:
    dtype = _DTYPES.get(written)
    if dtype is None or (dtype == PAIRED and shape[-1] % 2):
        raise UnsupportedError(f"{name!r} is {shape} of {written}, which this torch cannot hold")
    return dtype, (*shape[:-1], shape[-1] // 2) if dtype == PAIRED else tuple(shape)
