"""`fully_shard` for the CPU. In torch 2.6 it trains only on GPUs, so the gaps are filled here."""

import torch
from torch.distributed.fsdp import fully_shard

__all__ = ["fully_shard"]


def copy_unnoticed_by_autograd(gathered, sizes, *, dim, out):
    torch.split_with_sizes_copy(gathered, sizes, dim=dim, out=[tensor.data for tensor in out])


def divide_after_summing(shards, replicas, dtype):  # gloo cannot average
    return 1, shards.size() * (replicas.size() if replicas else 1)


if torch.__version__ < "2.7":
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives

    torch.cpu.Stream.record_event = lambda stream: torch.cpu.Event()
    torch.cpu.Stream.wait_event = lambda stream, event: None
    torch.ops.fsdp.split_with_sizes_copy = copy_unnoticed_by_autograd
    _fsdp_collectives._get_gradient_divide_factors = divide_after_summing
