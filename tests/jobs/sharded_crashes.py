"""Breaks one of two ranks in the middle of a save, and checks that a whole checkpoint is left.

sharded_crashes.py EVERY    at every so many calls that change files; needs libfaults preloaded
"""

import ctypes
import errno
import itertools
import os
import shutil
import signal
import sys
import traceback
import warnings

import lowtide
import torch
import torch._dynamo  # or each rank would import it anew
import torch.distributed as dist
import torch.distributed.checkpoint
from sharded_training import join
from torch.distributed.tensor import DTensor, Shard

SUDDEN_DEATH = -2
CALLS = ["mkdir", "fallocate", "pwrite", "fsync", "rename", "unlink"]
SAVED, FAILED, UNHARMED = 0, 3, 4
libc = ctypes.CDLL(None)
libc.faults_arm.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_int, ctypes.c_char_p]
libc.faults_disarm.restype = ctypes.c_char_p
torch.set_num_threads(1)  # its thread pool does not survive a fork
launches = itertools.count()


def be_rank(rank, store, step, version, fault):
    join(rank, 2, store)
    mesh = dist.init_device_mesh("cpu", (2,))
    shard = DTensor.from_local(torch.full((2**19,), version), mesh, [Shard(0)])
    checkpoints = lowtide.Checkpoints("out", keep=1, group=dist.group.WORLD)
    culprit, call, number, kind = fault or (None, "", 0, 0)
    if rank == culprit:
        libc.faults_arm(number, number, kind, call.encode())
    try:
        checkpoints.save(step, {"weight": shard, "version": version + rank})
    except (OSError, RuntimeError):  # the latter is gloo's, for a rank that has gone
        return FAILED
    is_unharmed = rank == culprit and libc.faults_disarm().decode().split().count(call) <= number
    return UNHARMED if is_unharmed else SAVED


def save(step, version, fault=None):
    """Each rank's exit code."""
    store, pids = f"store{next(launches)}", []
    for rank in range(2):
        if (pid := os.fork()) == 0:
            try:
                os._exit(be_rank(rank, store, step, version, fault))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        pids.append(pid)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def version_on_disk():
    state = {"weight": torch.full((2**20,), -1), "version": None}
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as for falling back
        warnings.filterwarnings("ignore", ".*saved by 2 ranks")
        lowtide.Checkpoints("out").resume(state, rng=False)
    assert bool(state["weight"].eq(state["version"]).all()), "a mix"
    return state["version"]


def attempt(step, fault):
    """Whether the save got as far as that call."""
    shutil.rmtree("out")
    shutil.copytree("old", "out")
    codes = save(step, 20, fault)
    culprit, *_, kind = fault
    if codes[culprit] == UNHARMED:
        return False
    if kind == SUDDEN_DEATH:
        assert (codes[culprit], codes[1 - culprit]) == (-signal.SIGKILL, FAILED), (fault, codes)
    else:
        assert codes in ([SAVED, SAVED], [FAILED, FAILED]), (fault, codes)
    allowed = [20] if codes == [SAVED, SAVED] else [10] if culprit == 1 else [10, 20]
    assert version_on_disk() in allowed, fault
    lowtide.Checkpoints("out", keep=1).save(3, {})
    assert os.listdir("out") == ["step-000000003.pt"], (fault, os.listdir("out"))
    return True


def main(every):
    warnings.filterwarnings("ignore", ".*older ones stay")
    assert save(1, 10) == [SAVED, SAVED]
    shutil.copytree("out", "old")
    count = turn = 0
    # Step 1 replaces the old checkpoint, and step 2 prunes it.
    for step, kind, culprit in itertools.product((1, 2), (SUDDEN_DEATH, errno.ENOSPC), (0, 1)):
        for call in CALLS:
            turn += 1
            for number in itertools.count(turn % every, every):
                if not attempt(step, (culprit, call, number, kind)):
                    break
                count += 1
    print(count, "broken saves left a whole checkpoint, and the next one swept up")


if __name__ == "__main__":
    main(int(sys.argv[1]))
