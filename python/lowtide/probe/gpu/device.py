"""Facts about one device and its allocator, which cost no allocation and no wait."""

from __future__ import annotations

import os
import re
from typing import Any

from ..memory_stats import MiB
from .owners.ledger import Fields

_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


def describe_device(torch: Any, device: int, reserved: int) -> Fields:
    properties = torch.cuda.get_device_properties(device)
    free, capacity = torch.cuda.mem_get_info(device)
    fraction = getattr(torch._C, "_cuda_getMemoryFraction", lambda _: 1.0)(device)
    read_settings = getattr(torch._C, "_accelerator_getAllocatorSettings", str)
    settings = read_settings() or ",".join(os.environ.get(name, "") for name in _SETTINGS)
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return {
        "device": f"cuda:{device}",
        "name": properties.name,
        "uuid": str(properties.uuid),
        "emulates_bf16": properties.major < 8 and not torch.version.hip,
        "capacity": capacity,
        "free": free,
        "outside": max(capacity - free - reserved, 0),
        "allowed": int(fraction * capacity) if 0 < fraction < 1 else None,
        "allocator": torch._C._cuda_getAllocatorBackend(),
        "expandable_segments": bool(re.search(r"expandable_segments\s*:\s*True", settings)),
        "world_size": torch.distributed.get_world_size() if distributed else None,
    }


def largest_free_block(torch: Any, device: int) -> int | None:
    """None while the job records the allocator's history, which would show the snapshot."""
    is_recording = getattr(torch._C, "_cuda_isHistoryEnabled", lambda: True)
    is_ours = "LOWTIDE_FIT_TRACE" in os.environ
    if torch._C._cuda_getAllocatorBackend() != "native" or (is_recording() and not is_ours):
        return None
    segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == device]
    blocks = (block for segment in segments for block in segment["blocks"])
    return max((block["size"] for block in blocks if block["state"] == "inactive"), default=0)


def blas_workspace_bytes(torch: Any, device: int) -> int:
    """What torch keeps for each thread that multiplies matrices, for cuBLAS and for cuBLASLt."""
    config = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    size = sum(int(kib) * int(count) * 1024 for kib, count in config)
    is_hopper_or_later = torch.cuda.get_device_properties(device).major >= 9
    return MiB + (size if config else 32 * MiB if is_hopper_or_later else 8 * MiB + 128 * 1024)
