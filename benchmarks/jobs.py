"""The jobs that the benchmarks watch, and the psutil peer. The first argument names the job."""

import contextlib
import functools
import mmap
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

MiB = 2**20


def take_turns() -> None:
    """Each line of input names a function below and its arguments. Prints the result."""
    for line in sys.stdin:
        name, *arguments = line.split()
        print(globals()[name](*arguments), flush=True)


@functools.cache
def convolutional_net() -> tuple[Any, Any, Any]:
    import torch
    from torch import nn

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(1024, 3, 32, 32), torch.randint(9, (1024,)))
    loader = torch.utils.data.DataLoader(data, batch_size=32, num_workers=2)
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3, stride=2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 14 * 14, 9))
    return model, torch.optim.AdamW(model.parameters()), loader


def epoch() -> float:
    """The seconds of an epoch, which starts two loader workers."""
    import torch

    model, optimizer, loader = convolutional_net()
    started = time.perf_counter()
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - started


def tiny_steps(per_epoch: str) -> float:
    """The seconds of a near-empty step."""
    import torch

    count, weight = 2000, torch.ones(1, requires_grad=True)
    loader = torch.utils.data.DataLoader(range(int(per_epoch)))
    started = time.perf_counter()
    for _ in range(count // int(per_epoch)):
        for batch in loader:
            (weight * batch).sum().backward()
    return (time.perf_counter() - started) / count


def metrics(milliseconds: str) -> float:
    """The seconds of a call that follows a step of this length."""
    import lowtide

    assert lowtide.metrics()
    count, seconds = 600 // int(milliseconds), 0.0
    for _ in range(count):
        time.sleep(int(milliseconds) / 1000)
        started = time.perf_counter()
        lowtide.metrics()
        seconds += time.perf_counter() - started
    return seconds / count


@functools.cache
def net_on_gpu() -> tuple[Any, Any]:
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4))).cuda()
    return model, torch.optim.AdamW(model.parameters())


def gpu_steps() -> float:
    """The processor seconds of a small step. The sleep stands for the GPU's work."""
    import torch

    count, (model, optimizer) = 20, net_on_gpu()
    started = time.process_time()
    for batch in torch.utils.data.DataLoader(torch.zeros(count * 8, 256), 8):
        model(batch.cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.05)
    return (time.process_time() - started) / count


def out_of_gpu_memory() -> None:
    """A Llama 7B with frozen feed-forward layers, whose first forward pass needs over 24 GiB."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(), dtype=torch.bfloat16)
    for layer in model.model.layers:
        layer.mlp.requires_grad_(False)
    tokens = torch.ones(4, 1024, dtype=torch.long, device="cuda")
    with contextlib.suppress(torch.OutOfMemoryError):
        model(tokens, labels=tokens)


def allocate(size: int, sharing: int = mmap.MAP_PRIVATE) -> mmap.mmap:
    pages = mmap.mmap(-1, size, flags=sharing | mmap.MAP_POPULATE)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages


def stdin_stays_open(seconds: float | None) -> bool:
    """Waits that long at most. A benchmark ends a job by closing its standard input."""
    return not select.select([sys.stdin], [], [], seconds)[0]


def mark_epochs() -> None:
    """Prints a line to say that the job has started, and then marks an epoch every 10 s."""
    import lowtide

    print(flush=True)
    while stdin_stays_open(0):
        for phase, seconds in (("epoch", 8), ("validation", 1.5), ("save", 0.5)):
            with lowtide.phase(phase):
                stdin_stays_open(seconds)


def fork_all(count: int, prepare: Callable[[], object], go_on: Callable[[], None]) -> None:
    """Returns once each child has prepared."""
    ready, done = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            _kept = prepare()
            os.write(done, b"x")
            go_on()
            os._exit(0)
        os.read(ready, 1)


def private_workers(count: str, mib: str) -> None:
    """Each process has an equal part of the memory, and the workers keep making batches."""

    def make_batches() -> None:
        while stdin_stays_open(0.2):
            allocate(4 * MiB).close()

    take_part = functools.partial(allocate, int(mib) * MiB // int(count))
    fork_all(int(count) - 1, take_part, make_batches)
    with take_part():
        mark_epochs()


def sharing_forks(count: str, mib: str) -> None:
    """Forks inherit four fifths of the memory and copy 2 MiB of that. The rest is shared."""
    fifth = int(mib) * MiB // 5
    inherited, shared = allocate(4 * fifth), allocate(fifth, mmap.MAP_SHARED)

    def copy_some() -> None:
        inherited[: 2 * MiB : 4096] = shared[::4096][:512]

    fork_all(int(count) - 1, copy_some, lambda: stdin_stays_open(None))
    mark_epochs()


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
