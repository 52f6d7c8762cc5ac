"""The jobs and the psutil peer of watching.py and causes.py. The first argument names the job."""

import mmap
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

MiB = 2**20
GiB = 2**30
CROWD = 200


def allocate(size: int, sharing: int = mmap.MAP_PRIVATE) -> mmap.mmap:
    pages = mmap.mmap(-1, size, flags=sharing | mmap.MAP_POPULATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages


def steps(per_epoch: str) -> None:
    """Prints the seconds that a near-empty step takes."""
    import torch

    torch.set_num_threads(1)
    weight = torch.ones(1, requires_grad=True)
    loader = torch.utils.data.DataLoader(range(int(per_epoch)))
    for timed in (False, True):
        total = 10_000 if timed else 1000
        started = time.perf_counter()
        for _ in range(total // int(per_epoch)):
            for batch in loader:
                (weight * batch).sum().backward()
    print((time.perf_counter() - started) / total)


def training() -> None:
    """A small convolutional net with two loader workers."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(1024, 3, 32, 32), torch.randint(9, (1024,)))
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2)
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 14 * 14, 9))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(12):
        for images, labels in loader:
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()


def averaging() -> None:
    """Calls all that `--fix` hooks and has nothing to fix: an EMA by `state_dict` at each step."""
    import copy

    import torch
    from torch import nn

    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    average = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(120):
        model.to("cpu").train()(torch.randn(4, 32, 128)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        weights = model.eval().state_dict()
        for name, mean in average.state_dict().items():
            mean.lerp_(weights[name], 0.01)


def ten_processes(layout: str, seconds: str) -> None:
    """8 GiB in small pages, `shared` by all through fork or a `private` tenth each."""
    import lowtide

    end = time.monotonic() + float(seconds)
    kept = allocate(8 * GiB) if layout == "shared" else None
    is_parent = all(os.fork() for _ in range(9))
    kept = kept or allocate(8 * GiB // 10)
    while time.monotonic() < end:
        if not is_parent:
            allocate(GiB // 256).close()  # a batch
            time.sleep(0.2)
            continue
        for phase, length in (("epoch", 8), ("validation", 1.5), ("save", 0.5)):
            with lowtide.phase(phase):
                time.sleep(length)
    if not is_parent:
        os._exit(0)


def stdin_stays_open(seconds: float | None = 0) -> bool:
    """The jobs of a crowd run until their standard input is closed."""
    return not select.select([sys.stdin], [], [], seconds)[0]


def epochs() -> Iterator[None]:
    import lowtide

    while stdin_stays_open():
        with lowtide.phase("epoch"):
            yield
        for phase, length in (("validation", 1.5), ("save", 0.5)):
            with lowtide.phase(phase):
                stdin_stays_open(length)


def print_kernel_total() -> None:
    """The anonymous and shared memory of this process and its descendants."""
    import psutil

    pids = [os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))]
    text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    lines = [line for line in text.splitlines() if line.startswith(("Pss_Anon", "Pss_Shmem"))]
    print(1024 * sum(int(line.split()[1]) for line in lines), flush=True)


def forked_crowd() -> None:
    """Forks inherit 512 MiB, copy 2 MiB of it each, and all map 128 MiB of shared memory."""
    inherited, shared = allocate(512 * MiB), allocate(128 * MiB, mmap.MAP_SHARED)
    ready, done = os.pipe()
    for _ in range(CROWD - 1):
        if os.fork() == 0:
            inherited[: 2 * MiB : 4096] = shared[::4096][:512]
            os.write(done, b"x")
            stdin_stays_open(None)
            os._exit(0)
        os.read(ready, 1)
    print_kernel_total()
    for _ in epochs():
        stdin_stays_open(8)


def rank() -> None:
    """Tells the watcher of a step each second, as a trainer's probe does, but needs no torch."""
    probe = sys.modules.get("_lowtide_probe")
    os.write(1, b"x")
    for _ in epochs():
        for _ in range(8):
            if stdin_stays_open(1) and probe:
                probe._tracker.count_step()


def probed_crowd() -> None:
    """Pythons that are started as ranks, each with a probe that sends messages."""
    ranks = []
    for number in map(str, range(CROWD - 1)):
        environment = os.environ | {"RANK": number, "LOCAL_RANK": number}
        command = [sys.executable, __file__, "rank"]
        ranks.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
        ranks[-1].stdout.read(1)
    stdin_stays_open(10)  # the first epoch imports more
    print_kernel_total()
    for process in ranks:
        process.wait()


def spiking_crowd(count: str) -> None:
    """Each epoch has 300 MiB for 100 ms, below an earlier high-water mark."""
    import lowtide

    sleepers = [subprocess.Popen(["sleep", "600"]) for _ in range(CROWD - 1)]
    allocate(500 * MiB).close()
    time.sleep(30)  # until the watcher has spent its start-up CPU budget
    for _ in range(int(count)):
        with lowtide.phase("epoch"):
            time.sleep(1)
            with allocate(300 * MiB):
                time.sleep(0.1)
            time.sleep(1)
    for sleeper in sleepers:
        sleeper.kill()


def many_epochs(count: str, leak: str) -> None:
    """Epochs of two steps and about 15 ms, each of which keeps `leak` bytes."""
    import torch

    torch.set_num_threads(1)
    weight, kept = torch.ones(1, requires_grad=True), []
    loader = torch.utils.data.DataLoader(range(2))
    for _ in range(int(count)):
        for batch in loader:
            (weight * batch).sum().backward()
        kept.append(b"x" * int(leak))
        time.sleep(0.015)
    print(flush=True)
    stdin_stays_open(None)


def long_training(leak: str, seconds: str) -> None:
    """Twenty steps a second, with two workers and a validation, leaking 5 MiB a second or not.

    A `native` leak costs most to watch: no census explains it, so every census is a deep one.
    """
    import ctypes

    import torch
    from torch.utils.data import DataLoader, TensorDataset

    end = time.monotonic() + float(seconds)
    torch.set_num_threads(1)
    libc, kept, size = ctypes.CDLL(None), [], 2**18
    libc.malloc.restype = ctypes.c_void_p
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(20)))
    optimizer = torch.optim.Adam(model.parameters())
    training, held_out = (
        DataLoader(TensorDataset(torch.rand(rows, 32)), num_workers=2, persistent_workers=True)
        for rows in (200, 20)
    )
    while time.monotonic() < end:
        model.train()
        for (inputs,) in training:
            model(inputs).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            if leak == "named":
                kept.append(torch.ones(size // 4))
            elif leak == "native":
                ctypes.memset(libc.malloc(size), 1, size)
            time.sleep(0.045)
        with torch.no_grad():
            for (inputs,) in held_out:
                model.eval()(inputs)
                time.sleep(0.02)


def psutil_loop(*command: str) -> None:
    """What people write for themselves: the PSS of the whole tree, once a second."""
    import psutil

    job = psutil.Popen(command)
    while True:
        try:
            sum(process.memory_full_info().pss for process in [job, *job.children(recursive=True)])
            sys.exit(job.wait(timeout=1))
        except (psutil.NoSuchProcess, psutil.TimeoutExpired, subprocess.TimeoutExpired):
            if job.poll() is not None:
                return


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
