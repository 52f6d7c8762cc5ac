"""Jobs whose memory is known. The argument names the job. Some print the kernel's total."""

import ctypes
import mmap
import os
import sys
import time
from pathlib import Path

MiB = 2**20
GiB = 2**30


def touch(buffer):
    buffer[::4096] = b"x" * len(range(0, len(buffer), 4096))
    return buffer


def allocate(size, flags=mmap.MAP_PRIVATE):
    return touch(mmap.mmap(-1, size, flags=flags))


def kernel_total(pids):
    """From smaps_rollup, which lowtide does not read."""
    lines = [
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    ]
    return 1024 * sum(
        int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
    )


def with_four_workers(work):
    ready, done = os.pipe(), os.pipe()
    workers = []
    for index in range(4):
        if (pid := os.fork()) == 0:
            kept = work(index)  # noqa: F841
            os.write(ready[1], b"x")
            os.read(done[0], 1)
            os._exit(0)
        workers.append(pid)
    for _ in workers:
        os.read(ready[0], 1)
    time.sleep(2)
    print(kernel_total([os.getpid(), *workers]), flush=True)
    if "until_stdin_closes" in sys.argv:
        sys.stdin.read()
    os.write(done[1], b"xxxx")
    for pid in workers:
        os.waitpid(pid, 0)


def inherited():
    data = allocate(GiB)
    with_four_workers(lambda _: data[::4096])


def shared_mapping():
    data = allocate(GiB, mmap.MAP_SHARED)
    with_four_workers(lambda _: data[::4096])


def shared_in_quarters():
    data = memoryview(mmap.mmap(-1, GiB))
    with_four_workers(lambda index: touch(data[index * GiB // 4 : (index + 1) * GiB // 4]))


def copied_on_write():
    data = memoryview(allocate(GiB))
    with_four_workers(lambda _: touch(data[: 128 * MiB]))


def private_too():
    data = allocate(GiB)
    with_four_workers(lambda _: (data, allocate(100 * MiB)))


def held_but_not_mapped():
    segment = ctypes.CDLL(None).memfd_create(b"batch", 0)  # os.memfd_create may be missing
    os.posix_fallocate(segment, 0, 300 * MiB)
    time.sleep(1)


def filled_by_exited_children():
    data = memoryview(mmap.mmap(-1, 300 * MiB))
    time.sleep(0.3)
    for index in range(3):
        if os.fork() == 0:
            time.sleep(0.1)
            touch(data[index * 100 * MiB : (index + 1) * 100 * MiB])
            time.sleep(0.2)
            os._exit(0)
        os.wait()
        time.sleep(0.1)


def spike(size=300 * MiB, seconds=0.1):
    with allocate(size):
        time.sleep(seconds)


def brief_spike():
    time.sleep(1.3)
    spike()
    time.sleep(0.3)


def spike_below_an_earlier_one():
    import lowtide

    spike(500 * MiB)
    for epoch in range(1, 4):
        with lowtide.phase("epoch"):
            time.sleep(0.4)
            if epoch == 2:
                spike()
            time.sleep(0.4)


def spike_in_a_save():
    import lowtide

    for epoch in range(1, 4):
        with lowtide.phase("epoch"):
            time.sleep(0.1)
        with lowtide.phase("save"):
            spike(300 * MiB if epoch == 2 else MiB, seconds=0)


def short_lived_child():
    time.sleep(1.3)
    os.spawnv(os.P_WAIT, sys.executable, [sys.executable, __file__, "spike"])


def orphan():
    finished = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            time.sleep(0.3)
            spike(seconds=0.3)
            os.write(finished[1], b"x")
        os._exit(0)
    os.read(finished[0], 1)


def mapped_file():
    with open("data", "w+b") as file:
        file.truncate(300 * MiB)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            data[::4096]
            time.sleep(1)
    os.remove("data")


def cached_file_between_ticks():
    import lowtide

    with open("data", "w+b") as file:
        for _ in range(150):
            file.write(bytes(MiB))
        file.flush()
        time.sleep(0.3)
        with lowtide.phase("load"), mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            data[::4096]
        time.sleep(0.3)
    os.remove("data")


def temporary_file_between_ticks():
    import lowtide

    time.sleep(0.3)
    with lowtide.phase("save"), open("data", "w+b") as file:
        os.remove("data")
        file.truncate(60 * MiB)
        touch(mmap.mmap(file.fileno(), 0)).close()
    time.sleep(0.3)


def huge_pages_between_ticks():
    import lowtide

    time.sleep(0.3)
    with lowtide.phase("save"), mmap.mmap(-1, 150 * MiB, flags=mmap.MAP_PRIVATE) as data:
        data.madvise(mmap.MADV_HUGEPAGE)
        touch(data)
    time.sleep(0.3)


def leak(seconds=6, rate=50 * MiB):
    kept, started = [], time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        while len(kept) * MiB < elapsed * rate:
            kept.append(allocate(MiB))
        time.sleep(0.02)
    return kept


def warm_up():
    kept = leak(seconds=2.5, rate=100 * MiB)
    time.sleep(3.5)
    return kept


def loader_workers():
    """A real loader whose workers copy part of a list. Prints the total as each epoch ends."""
    import multiprocessing

    multiprocessing.set_start_method("fork")

    import torch

    class Names(torch.utils.data.Dataset):
        names = tuple(str(number) * 20 for number in range(1_000_000))

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return torch.tensor([float(sum(map(len, self.names)))])

    weight = torch.ones(1, requires_grad=True)
    for _ in range(3):
        for index, batch in enumerate(torch.utils.data.DataLoader(Names(), num_workers=2)):
            (weight * batch).sum().backward()
            if index == 7:
                workers = [child.pid for child in multiprocessing.active_children()]
                print(kernel_total([os.getpid(), *workers]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
