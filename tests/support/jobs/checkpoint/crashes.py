"""Breaks saves, and checks that the old or the new state is left, whole.

Faults need the fault library preloaded.
"""

import errno
import itertools
import os
import random
import shutil
import signal
import time
import warnings
from pathlib import Path

import lowtide
import safetensors.torch
import torch
from support import faults
from support.files import INDEX

rng = random.Random(0)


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


TARGETS = {
    "safetensors": File("x.safetensors"),
    "torch": File("x.pt"),
    "shards": Shards(INDEX),
    "shards over one file": ShardsOverOneFile(INDEX),
    "checkpoints": Steps(),
}
# What some file systems lack, and the errno that says so. EINVAL from pwrite refuses O_DIRECT.
UNSUPPORTED = {
    "flock": errno.ENOSYS,  # Lustre with noflock
    "flock on DVS": 524,
    "fallocate": errno.EOPNOTSUPP,
    "sync_file_range": errno.ENOSYS,
    "pwrite": errno.EINVAL,
}


def start_afresh(target):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    target.save(0)


def check(target, allowed_versions):
    """An allowed version loads without a warning, and the next save removes all leftovers."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # a damaged checkpoint gives a warning
        version = version_of(target.load())
    assert version in allowed_versions, (version, allowed_versions)
    target.save(version + 1)
    assert len(os.listdir("out")) == (3 if isinstance(target, Shards) else 1), os.listdir("out")


def kill_a_save(target):
    """Returns whether the kill left files to clean up."""
    start_afresh(target)
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        for version in itertools.count(1):
            target.save(version)
            os.write(write_end, b".")
    os.close(write_end)
    with open(read_end, "rb", buffering=0) as pipe:
        # Half of the kills wait for one whole save, so a slow machine also reaches later saves.
        finished = len(pipe.read(1)) if rng.random() < 0.5 else 0
        time.sleep(rng.uniform(0.005, 0.08))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        finished += len(pipe.read())
    has_leftovers = any(name.startswith(".") for name in os.listdir("out"))
    check(target, {finished, finished + 1})
    return has_leftovers


def kill_saves(target, count):
    return [kill_a_save(target) for _ in range(count)]


def with_faults(work, *plan):
    """Returns the error, if any, and the calls that were made."""
    error = None
    with faults.injected(*plan) as calls, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            work()
        except (OSError, lowtide.CorruptError) as caught:
            error = caught
    return error, calls


def calls_of_a_save(target):
    start_afresh(target)
    return with_faults(lambda: target.save(1))[1]


def break_a_save(target, fault, first, last):
    start_afresh(target)
    if fault == faults.SIGKILL:
        if (child := os.fork()) == 0:
            with_faults(lambda: target.save(1), fault, first, last)
            os._exit(0)
        os.waitpid(child, 0)
        check(target, {0, 1})
        return
    error, calls = with_faults(lambda: target.save(1), fault, first, last)
    failed = calls[min(first, len(calls) - 1)]
    if fault == faults.SHORT_TRANSFER:
        assert error is None, (failed, error)
    elif error is None:
        assert failed not in {"pwrite", "fsync", "rename", "sync_file_range"}, "an error was lost"
    else:
        assert error.errno == fault, (failed, error)
    check(target, {0, 1} if error else {1})


def break_saves(target, share):
    """Breaks every fsync and rename, and `share` of the other calls. Returns how many in all."""
    count = 0
    for call, name in enumerate(calls_of_a_save(target)):
        plans = [(errno.EIO, call), (errno.ENOSPC, faults.FOREVER), (faults.SIGKILL, call)]
        if name == "pwrite":
            plans.append((faults.SHORT_TRANSFER, faults.FOREVER))
        for fault, last in plans:
            if rng.random() < share or name in ("fsync", "rename"):
                break_a_save(target, fault, call, last)
                count += 1
    return count


def break_loads(target):
    """Breaks each call of a load. Returns how many there are."""
    start_afresh(target)
    _, calls = with_faults(target.load)
    for call, fault in itertools.product(range(len(calls)), (errno.EIO, faults.SHORT_TRANSFER)):
        loaded = []
        error, _ = with_faults(lambda loaded=loaded: loaded.append(target.load()), fault, call)
        assert (error and fault != faults.SHORT_TRANSFER) or version_of(loaded[0]) == 0, error
    return len(calls)


def save_without(target, function):
    """Returns the error, if any, of a save on a file system that lacks `function`."""
    start_afresh(target)
    last = 0 if function == "pwrite" else faults.FOREVER
    error, _ = with_faults(
        lambda: target.save(1), UNSUPPORTED[function], 0, last, function.split()[0]
    )
    check(target, {0 if error else 1})
    return error
