"""DDP training with loader workers, for torchrun. The first argument names the job."""

import atexit
import os
import sys
import time

import lowtide
import torch
import torch.distributed as dist
from support.gloo import exit_rank
from torch import nn
from torch.utils.data import DataLoader

MiB = 2**20
kept = []


class Training:
    def __init__(self):
        dist.init_process_group("gloo")
        torch.manual_seed(0)
        self.rank = dist.get_rank()
        self.model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def step(self, batch):
        self.optimizer.zero_grad()
        self.model(batch).square().mean().backward()
        self.optimizer.step()
        time.sleep(0.05)


def epochs(*leaking_ranks):
    """Rank 0 has one worker, and the others two. Only rank 0 saves."""
    training = Training()
    workers = 1 + min(training.rank, 1)
    loader = DataLoader(torch.randn(60, 8), 4, num_workers=workers, persistent_workers=True)
    for _ in range(12):
        for batch in loader:
            training.step(batch)
            if str(training.rank) in leaking_ranks:
                kept.append(b"x" * 2 * MiB)
        if training.rank == 0:
            torch.save(training.model.state_dict(), "last.pt")
    dist.destroy_process_group()
    exit_rank()


def resumable(steps):
    """Rank 1 leaks until its first stop. Only rank 0 saves, and it is slow to save and to exit."""
    training, done = Training(), 0
    if os.path.exists("last.pt"):
        done, weights = torch.load("last.pt")
        training.model.load_state_dict(weights)
    for step in range(done, done + 5 if done else int(steps)):
        training.step(torch.ones(4, 8))
        if training.rank == 1 and not done:
            kept.append(b"x" * 4 * MiB)
        if lowtide.should_stop():
            print(f"stop {step}\n", end="", flush=True)
            if training.rank == 0:
                time.sleep(4)
                torch.save((step + 1, training.model.state_dict()), "last.pt")
                # A slow exit makes this launcher's store outlive the other node's job.
                atexit.register(time.sleep, 10)
            lowtide.stop()
    print(f"done {step}\n", end="", flush=True)
    dist.destroy_process_group()
    exit_rank()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
