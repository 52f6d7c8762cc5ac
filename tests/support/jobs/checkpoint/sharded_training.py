"""A small training run with all that is awkward to shard, for any number of ranks."""

import os
import random
import sys
from datetime import timedelta

import lowtide
import numpy as np
import torch
import torch.distributed as dist
from support.cpu_fsdp import fully_shard
from support.gloo import exit_rank
from torch import nn
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def join(rank, size, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    options = {"rank": rank, "world_size": size, "timeout": timedelta(seconds=240)}
    dist.init_process_group("gloo", f"file://{os.path.abspath(store)}", **options)


def rank_and_size():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class Net(nn.Module):
    """A model with uneven and empty shards, buffers and a tied weight."""

    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(7, 12)
        self.up = nn.Linear(12, width)
        self.down = nn.Linear(width, 12)
        self.norm = nn.BatchNorm1d(12)
        self.gate = nn.Linear(12, 1)
        self.head = nn.Linear(12, 7, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.norm(self.down(self.up(self.embed(tokens)).relu()))
        return self.head(nn.functional.dropout(hidden, 0.2, self.training) * self.gate(hidden))


def spread(model, kind):
    size = rank_and_size()[1]
    if kind == "plain":
        return model
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if kind in ("fsdp", "columns"):
        mesh = dist.init_device_mesh("cpu", (size,))
        by_columns = (lambda weight: Shard(weight.dim() - 1)) if kind == "columns" else None
        fully_shard(model.up, mesh=mesh, shard_placement_fn=by_columns)
        return fully_shard(model, mesh=mesh)
    mesh = dist.init_device_mesh("cpu", (2, size // 2), mesh_dim_names=("outer", "inner"))
    if kind == "hybrid":
        return fully_shard(model, mesh=mesh)
    parallelize_module(model, mesh["inner"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return fully_shard(model, mesh=mesh["outer"])


def new_state(kind, seed, width=24):
    rank = rank_and_size()[0] // (2 if kind == "tensor parallel" else 1)  # pairs share a batch
    torch.manual_seed(seed)
    model = spread(Net(width), kind)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for seeder in (torch.manual_seed, random.seed, np.random.seed):
        seeder(100 * seed + rank)
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5),
        "ema": lowtide.EMA(model, decay=0.5, warmup=True),
        "noise": torch.Generator().manual_seed(100 * seed + rank),
        "losses": [],
        "name": f"seed {seed}",
    }


def train(state, steps):
    for _ in range(steps):
        tokens = torch.randint(7, (6,), generator=state["noise"])
        loss = state["model"](tokens).square().mean() * (random.random() + np.random.rand())
        state["optimizer"].zero_grad()
        loss.backward()
        for name in ("optimizer", "scheduler"):
            state[name].step()
        state["ema"].update()
        state["losses"].append(loss.item())
    return state


def whole(value):
    """A copy of any state, gathered. For sharded state, every rank must call this."""
    if isinstance(value, torch.Generator):
        return value.get_state()
    if hasattr(value, "state_dict"):
        return whole(getattr(value, "module", value).state_dict())
    if isinstance(value, torch.Tensor):
        return (value.full_tensor() if isinstance(value, DTensor) else value).detach().clone()
    if isinstance(value, dict):
        return {name: whole(item) for name, item in value.items()}
    return type(value)(map(whole, value)) if isinstance(value, list | tuple) else value


def draws():
    return torch.rand(1).item(), random.random(), np.random.rand()


def main(steps):
    """Under torchrun: trains up to that step, from wherever the last run got to."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    state, checkpoints = new_state("fsdp", seed=1), lowtide.Checkpoints("run")
    checkpoints.save(steps, train(state, steps - (checkpoints.resume(state) or 0)))
    torch.save(whole(state), f"final-{dist.get_rank()}.pt")
    dist.barrier()
    exit_rank()


if __name__ == "__main__":
    main(int(sys.argv[1]))
