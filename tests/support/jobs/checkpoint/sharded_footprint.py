"""Under torchrun, one save or resume of a model and its Adam. Each rank writes its own cost.

sharded_footprint.py (lowtide | dcp) (save | resume) (ddp | fsdp | columns) MIB FOLDER [LAYERS]
"""

import json
import os
import sys
import time
from pathlib import Path

import lowtide
import torch
import torch.distributed as dist
from support.cpu_fsdp import fully_shard
from support.gloo import exit_rank
from support.peak_memory import MiB, extra_memory
from torch import nn
from torch.distributed.tensor import Shard

WIDTH = 1536


def local(tensor):
    return getattr(tensor, "_local_tensor", tensor)


def training(kind, size, count, value):
    """A third of the state is weights, and half of those are one tensor."""
    rows = size * MiB // 3 // 2 // 4 // WIDTH // 6 * 6
    layers = [nn.Linear(WIDTH, rows // count // 6 * 6, device="meta") for _ in range(count)]
    model = nn.Sequential(nn.Embedding(rows, WIDTH, device="meta"), *layers)
    if kind != "ddp":
        by_columns = (lambda weight: Shard(weight.dim() - 1)) if kind == "columns" else None
        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        fully_shard(model, mesh=mesh, shard_placement_fn=by_columns)
    model.to_empty(device="cpu")
    optimizer = torch.optim.Adam(model.parameters())
    for weight in model.parameters():
        local(weight).detach().fill_(value)
    model = nn.parallel.DistributedDataParallel(model) if kind == "ddp" else model
    return model, optimizer


def add_moments(optimizer, value):
    for weight in optimizer.param_groups[0]["params"]:
        moments = {name: torch.full_like(weight, value) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.tensor(value), **moments}


def main(tool, action, kind, size, folder, layers=60):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    value = 1.0 if action == "save" else 0.0
    model, optimizer = training(kind, int(size), int(layers), value)
    creates_moments = (tool, action) == ("lowtide", "resume")  # stock `load` needs them to exist
    if not creates_moments:
        add_moments(optimizer, value)

    def with_lowtide():
        state = {"model": model, "optimizer": optimizer}
        checkpoints = lowtide.Checkpoints(folder, group=dist.group.WORLD)
        return checkpoints.save(1, state) if action == "save" else checkpoints.resume(state)

    def with_dcp():
        import torch.distributed.checkpoint as dcp

        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        (dcp.save if action == "save" else dcp.load)(state, checkpoint_id=folder)

    dist.barrier()
    started = time.perf_counter()
    extra, _ = extra_memory(with_lowtide if tool == "lowtide" else with_dcp)
    seconds = time.perf_counter() - started
    moments = [local(tensor) for state in optimizer.state.values() for tensor in state.values()]
    assert len(moments) == 3 * len(weights := list(map(local, model.parameters())))
    assert all(tensor.min() == tensor.max() == 1 for tensor in weights + moments)
    if creates_moments:
        extra -= sum(tensor.nbytes for tensor in moments) / MiB
    cost = {"extra": round(extra, 1), "seconds": seconds}
    Path(f"cost-{dist.get_rank()}.json").write_text(json.dumps(cost))
    dist.barrier()
    exit_rank()


if __name__ == "__main__":
    main(*sys.argv[1:])
