"""Breaks one of two ranks in the middle of a save, and checks that a whole checkpoint is left.

It needs the fault library preloaded.
"""

import errno
import itertools
import os
import shutil
import signal
import traceback
import warnings

import lowtide
import torch
import torch._dynamo  # or each rank would import it anew
import torch.distributed as dist
import torch.distributed.checkpoint
from lowtide._distributed import meeting
from support import faults
from support.jobs.checkpoint.sharded_training import join
from torch.distributed.tensor import DTensor, Shard

CALLS = ["mkdir", "fallocate", "pwrite", "fsync", "rename", "unlink"]
SAVED, FAILED, FAULT_NOT_REACHED = 0, 3, 4
STEPS = {"replacing the old checkpoint": 1, "pruning the old checkpoint": 2}
FAULTS = {"kill": faults.SIGKILL, "full disk": errno.ENOSPC}
launches = itertools.count()


def run_rank(rank, store, step, version, fault):
    join(rank, 2, store)
    meeting.PATIENCE_SECONDS = 0.1  # for a killed rank
    mesh = dist.init_device_mesh("cpu", (2,))
    shard = DTensor.from_local(torch.full((2**19,), version), mesh, [Shard(0)])
    checkpoints = lowtide.Checkpoints("out", keep=1, group=dist.group.WORLD)
    with warnings.catch_warnings(action="ignore"):  # it warns of the names that it skips
        checkpoints.resume({}, strict=False, rng=False)
    faulty_rank, call, number, kind = fault or (None, "", 0, 0)
    try:
        with faults.injected(kind if rank == faulty_rank else 0, number, only=call) as calls:
            checkpoints.save(step, {"weight": shard, "version": version + rank})
    except (OSError, RuntimeError):  # gloo raises the latter when a rank has gone
        return FAILED
    return FAULT_NOT_REACHED if rank == faulty_rank and calls.count(call) <= number else SAVED


def save(step, version, fault=None):
    """Saves on two forked ranks, and returns their exit codes."""
    store, pids = f"store{next(launches)}", []
    for rank in range(2):
        if (pid := os.fork()) == 0:
            try:
                os._exit(run_rank(rank, store, step, version, fault))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        pids.append(pid)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def version_on_disk():
    state = {"weight": torch.full((2**20,), -1), "version": None}
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # a fallback to an older step warns
        warnings.filterwarnings("ignore", ".*saved by 2 ranks")
        lowtide.Checkpoints("out").resume(state, rng=False)
    assert bool(state["weight"].eq(state["version"]).all()), "a mix"
    return state["version"]


def attempt(step, fault):
    """Returns whether the save reached the call that `fault` names."""
    shutil.rmtree("out")
    shutil.copytree("old", "out")
    codes = save(step, 20, fault)
    faulty_rank, *_, kind = fault
    if codes[faulty_rank] == FAULT_NOT_REACHED:
        return False
    if kind == faults.SIGKILL:
        assert (codes[faulty_rank], codes[1 - faulty_rank]) == (-signal.SIGKILL, FAILED), (
            fault,
            codes,
        )
    else:
        assert codes in ([SAVED, SAVED], [FAILED, FAILED]), (fault, codes)
    allowed = [20] if codes == [SAVED, SAVED] else [10] if faulty_rank == 1 else [10, 20]
    assert version_on_disk() in allowed, fault
    lowtide.Checkpoints("out", keep=1).save(3, {})
    assert os.listdir("out") == ["step-000000003.pt"], (fault, os.listdir("out"))
    return True


def break_saves(step, kind, faulty_rank, every):
    """Breaks every `every`th call of each function in turn. Returns how many saves it broke."""
    warnings.filterwarnings("ignore", ".*older ones stay")
    for folder in ("old", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    assert save(1, 10) == [SAVED, SAVED]
    shutil.copytree("out", "old")
    count = 0
    for offset, call in enumerate(CALLS, step + faulty_rank):
        for number in itertools.count(offset % every, every):
            if not attempt(step, (faulty_rank, call, number, kind)):
                break
            count += 1
    return count
