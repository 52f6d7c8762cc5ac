"""DDP with no loader, and on each rank a weight that no other has. It leaks until it is stopped."""

import os

import torch
import true_counts
from torch import nn


def train(rank):
    store = f"file://{os.path.abspath('store')}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
    head = torch.ones(rank + 1, requires_grad=True)
    optimizer = torch.optim.SGD([*model.parameters(), head], lr=0)
    while True:
        (model(torch.ones(4)) * head).sum().backward()
        optimizer.step()
        true_counts.note_step(leaks=rank == 1)


torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
