"""Whether the job has ranks. Asking does not import torch."""

import sys


def has_ranks() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def world_size() -> int:
    return int(sys.modules["torch.distributed"].get_world_size()) if has_ranks() else 1
