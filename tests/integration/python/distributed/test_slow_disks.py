"""Each access to the disk takes longer than a collective may wait."""

import os
import threading
import time
from datetime import timedelta

import lowtide
import pytest
import torch
import torch.distributed as dist
from lowtide._distributed import meeting
from support import faults
from support.jobs.checkpoint.sharded_training import join
from torch.distributed.tensor import DTensor, Shard

SIZE = 2**19
TIMEOUT = timedelta(seconds=faults.STALL_SECONDS / 2)


def impatient_group(rank):
    join(rank, 2, "store")
    # Shorter than a stall, so a rank waits that long only if the stalled one shows signs of life.
    meeting.PATIENCE_SECONDS = TIMEOUT.total_seconds() / 2
    group = dist.new_group()
    dist.barrier(group)
    dist.distributed_c10d._set_pg_timeout(TIMEOUT, group)
    return group


def resume_and_save(rank):
    """Stalls one rank in each of: verifying, writing its shard, and rereading in order to prune."""
    group = impatient_group(rank)
    mesh = dist.device_mesh.DeviceMesh.from_group(group, "cpu")
    checkpoints = lowtide.Checkpoints("run", keep=2, group=group)
    with faults.injected(faults.STALL * rank, only="large pread"):
        assert checkpoints.resume({"weight": torch.zeros(SIZE)}) == 2
    state = {"weight": DTensor.from_local(torch.ones(9), mesh, [Shard(0)])}
    with faults.injected(faults.STALL, only="fsync" if rank else "large pread"):
        checkpoints.save(3, state)


def save_on_rank_0_alone(rank):
    group = impatient_group(rank)
    checkpoints = lowtide.Checkpoints("run", keep=2, group=False)
    checkpoints.resume(state := {"weight": torch.zeros(SIZE)})
    dist.barrier()
    with faults.injected(faults.STALL, only="large pread"):
        if rank == 0:
            checkpoints.save(3, state)
        dist.barrier(group)
        for thread in threading.enumerate():
            if thread.name == "lowtide pruning":
                thread.join()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("job", [resume_and_save, save_on_rank_0_alone])
def test_no_collective_waits_for_the_disk(fork_server, job):
    for step in (1, 2):
        lowtide.Checkpoints("run").save(step, {"weight": torch.ones(SIZE)})
    started = time.monotonic()
    fork_server.call_each(job, [(0,), (1,)])
    assert time.monotonic() - started > faults.STALL_SECONDS, "the disk did not stall"
    heads = sorted(name for name in os.listdir("run") if name.endswith(".pt"))
    assert heads == ["step-000000002.pt", "step-000000003.pt"]
