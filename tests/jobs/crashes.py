"""Breaks saves, and checks that the old or the new state is left, whole.

crashes.py kills COUNT      SIGKILL at random moments
crashes.py faults SHARE     a fault at that share of all calls; needs libfaults preloaded
"""

import ctypes
import errno
import itertools
import os
import random
import shutil
import signal
import sys
import time
import warnings
from pathlib import Path

import lowtide
import safetensors.torch
import torch

SHORT_TRANSFER, SUDDEN_DEATH = -1, -2
FOREVER = 2**62
torch.set_num_threads(1)  # its thread pool does not survive a fork
rng = random.Random(0)
libc = ctypes.CDLL(None)


def state_at(version):
    return {name: torch.full((size,), version) for name, size in [("a", 2**19), ("b", 99)]}


def version_of(state):
    version = int(state["a"][0])
    assert all(torch.equal(state[name], t) for name, t in state_at(version).items()), "a mix"
    return version


class File:
    def __init__(self, name):
        self.path = Path("out", name)

    def save(self, version):
        lowtide.save(state_at(version), self.path)

    def load(self):
        return lowtide.load(self.path)


class Shards(File):
    def save(self, version):
        lowtide.save(state_at(version), self.path, max_shard_size=1)


class ShardsOverOneFile(Shards):
    def save(self, version):
        if version > 0:
            return super().save(version)
        return safetensors.torch.save_file(state_at(0), "out/model.safetensors")

    def load(self):
        return lowtide.load("out")


class Steps:
    def save(self, version):
        lowtide.Checkpoints("out", keep=1).save(version, state_at(version))

    def load(self):
        lowtide.Checkpoints("out").resume(state := state_at(-1), rng=False)
        return state


INDEX = "model.safetensors.index.json"
TARGETS = [File("x.safetensors"), File("x.pt"), Shards(INDEX), ShardsOverOneFile(INDEX), Steps()]


def start_afresh(target):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    target.save(0)


def check(target, allowed):
    """Returns the version that was left, having seen that the next save clears all away."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as it would be for a damaged checkpoint
        version = version_of(target.load())
    assert version in allowed, (version, allowed)
    target.save(version + 1)
    assert len(os.listdir("out")) == (3 if isinstance(target, Shards) else 1), os.listdir("out")
    return version


def kills(count):
    mid_save = 0
    for target in itertools.islice(itertools.cycle(TARGETS), int(count)):
        start_afresh(target)
        read_end, write_end = os.pipe()
        if (child := os.fork()) == 0:
            for version in itertools.count(1):
                target.save(version)
                os.write(write_end, b".")
        os.close(write_end)
        time.sleep(rng.uniform(0.005, 0.08))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        with open(read_end, "rb") as pipe:
            finished = len(pipe.read())
        mid_save += any(name.startswith(".") for name in os.listdir("out"))
        check(target, {finished, finished + 1})
    print(f"{count} kills left a whole state; {mid_save} of them left files to clean up")


def with_faults(work, first=0, last=-1, fault=0, only=""):
    """Returns the error, if any, and the calls that were made."""
    libc.faults_disarm.restype = ctypes.c_char_p
    libc.faults_arm(ctypes.c_long(first), ctypes.c_long(last), fault, only.encode())
    error = None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            work()
    except (OSError, lowtide.CorruptError) as caught:
        error = caught
    return error, libc.faults_disarm().decode().split()


def spoil_a_save(target, call, fault, last):
    start_afresh(target)
    if fault == SUDDEN_DEATH:
        if (child := os.fork()) == 0:
            with_faults(lambda: target.save(1), call, last, fault)
            os._exit(0)
        os.waitpid(child, 0)
        return check(target, {0, 1})
    error, calls = with_faults(lambda: target.save(1), call, last, fault)
    spoilt = calls[min(call, len(calls) - 1)]
    if fault == SHORT_TRANSFER:
        assert error is None, (spoilt, error)
    elif error is None:
        assert spoilt not in {"pwrite", "fsync", "rename", "sync_file_range"}, "an error was lost"
    else:
        assert error.errno == fault, (spoilt, error)
    return check(target, {0, 1} if error else {1})


def spoil_a_load(target, call, fault):
    loaded = []
    error, _ = with_faults(lambda: loaded.append(target.load()), call, call, fault)
    assert (error and fault != SHORT_TRANSFER) or version_of(loaded[0]) == 0, error


def faults(share):
    tried = 0
    for target in TARGETS:
        start_afresh(target)
        _, loading = with_faults(target.load)
        for call, fault in itertools.product(range(len(loading)), (errno.EIO, SHORT_TRANSFER)):
            spoil_a_load(target, call, fault)

        _, calls = with_faults(lambda target=target: target.save(1))
        durable = [name for name in calls if name in ("pwrite", "fsync", "rename")]
        renames = [n for n, name in enumerate(durable) if name == "rename"]
        assert renames
        assert all(durable[n - 1] == durable[n + 1] == "fsync" for n in renames), durable
        for call, name in enumerate(calls):
            plans = [(errno.EIO, call), (errno.ENOSPC, FOREVER), (SUDDEN_DEATH, call)]
            for fault, last in plans + [(SHORT_TRANSFER, FOREVER)] * (name == "pwrite"):
                if rng.random() < float(share) or name in ("fsync", "rename"):
                    spoil_a_save(target, call, fault, last)
                    tried += 1

        # Without locks, preallocation or sync_file_range, and with direct writes refused late.
        lacks = {"flock": errno.ENOSYS, "fallocate": errno.EOPNOTSUPP}
        lacks |= {"sync_file_range": errno.ENOSYS}
        lacks |= {} if "REFUSE_DIRECT" in os.environ else {"pwrite": errno.EINVAL}
        for name, code in lacks.items():
            start_afresh(target)
            last = 0 if name == "pwrite" else FOREVER
            error, _ = with_faults(lambda target=target: target.save(1), 0, last, code, name)
            assert error is None, (name, error)
            check(target, {1})
    print(f"{tried} faults left a whole state")


{"kills": kills, "faults": faults}[sys.argv[1]](sys.argv[2])
