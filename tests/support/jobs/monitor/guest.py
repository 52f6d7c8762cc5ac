"""Jobs for the emulated machine, which has no torch. Never run them anywhere else."""

import itertools
import mmap
import os
import sys
import time
from pathlib import Path

import lowtide

MiB = 2**20


def leak(pause=0.02):
    kept = []
    while True:
        kept.append(b"x" * (2 * MiB))
        time.sleep(pause)


def leak_in_validation():
    for _ in range(2):
        with lowtide.phase("epoch"):
            pass
    with lowtide.phase("validation"):
        leak()


def join_what_it_has_read():
    parts = [b"x" * (4 * MiB) for _ in range(30)]
    time.sleep(10)
    return b"".join(parts)


def lose_a_worker(then):
    with lowtide.phase("epoch"):
        worker = os.fork()
        if worker == 0:
            Path("/proc/self/comm").write_text("pt_data_worker")  # as torch names its own
            time.sleep(3)
            leak()
        os.waitpid(worker, 0)
        if then == "raise":
            raise RuntimeError(f"DataLoader worker (pid {worker}) is killed by signal: Killed.")


def fill_shm():
    with open("/dev/shm/batch", "w+b") as file:
        os.unlink(file.name)
        file.truncate(64 * MiB)
        batch = mmap.mmap(file.fileno(), 0)
    for at in range(0, len(batch), MiB):
        batch[at : at + MiB] = b"x" * MiB
        time.sleep(0.2)


def thrash():
    """Cycles through more memory than memory.high allows. Creates a file after 3 s of stalls."""
    pressure = Path("/sys/fs/cgroup/thrash/memory.pressure")
    pages = mmap.mmap(-1, 56 * MiB, mmap.MAP_PRIVATE)
    Path("/tmp/pid").write_text(str(os.getpid()))
    stall_time_before = 0
    for at in itertools.cycle(range(0, len(pages), 4 * MiB)):
        pages[at : at + 4 * MiB : 4096] = b"x" * 1024
        full = dict(word.split("=") for word in pressure.read_text().split()[6:])
        if float(full["avg10"]) < 10:
            stall_time_before = int(full["total"])
        elif int(full["total"]) > stall_time_before + 3e6:
            Path("/tmp/stalled").touch()


def leak_until_the_power_goes():
    kept = []
    with lowtide.phase("epoch"):
        while True:
            kept.append(b"x" * (2 * MiB))
            time.sleep(0.15)
            if len(kept) == 40:
                Path("/tmp/large").touch()
                time.sleep(600)


if __name__ == "__main__":
    assert os.uname().nodename == "guest"
    globals()[sys.argv[1]](*sys.argv[2:])
