"""Jobs unlike those in examples/causes: several causes at once, no loader, one endless epoch."""

import copy
import ctypes
import itertools
import json
import multiprocessing
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

MiB = 2**20
torch.manual_seed(0)
torch.set_num_threads(1)


def step(model, inputs, seconds=0.015):
    loss = model(inputs).square().mean()
    model.zero_grad()
    loss.backward()
    time.sleep(seconds)
    return loss


class Rows(Dataset):
    def __init__(self, count, width=8, keeps=0):
        self.count, self.width, self.keeps, self.seen = count, width, keeps, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.seen.append(b"x" * self.keeps)
        return torch.ones(self.width)


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.ones(MiB // 4)


def trainer_and_workers():
    model, outputs = nn.Linear(8, 1), []
    loader = DataLoader(Rows(24, keeps=MiB), num_workers=2, persistent_workers=True)
    for _ in range(10):
        for rows in loader:
            step(model, rows)
            outputs.append(torch.ones(MiB // 3))


def graph_and_objects():
    model, frames, total = nn.Linear(MiB // 4, 1), [], 0
    for _ in range(300):  # with no loader
        step(model, torch.ones(MiB // 4))
        total = 0.1 * model(torch.ones(MiB // 4)) + 0.9 * total
        frames.append(torch.ones(MiB // 6).numpy())


def objects_and_native():
    model, frames, libc = nn.Linear(8, 1), [], ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for _ in range(12):
        for rows in DataLoader(Rows(24)):
            step(model, rows)
            frames.append(bytearray(b"x" * MiB))
            ctypes.memset(libc.malloc(700_000), 1, 700_000)


def graph_within_each_epoch():
    model = nn.Linear(MiB // 4, 1)
    for _ in range(5):
        total = 0
        for rows in DataLoader(Rows(60, width=MiB)):
            step(model, torch.ones(MiB // 4), 0.005)
            total += model(rows.view(4, -1)).sum()


def graphs_after_backward():
    """backward() frees the graphs' saved tensors, so this leak looks like fragmentation."""
    model, losses = (
        nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.ReLU()) for _ in range(150))),
        [],
    )
    for _ in range(20):
        for rows in DataLoader(Rows(200), batch_size=8):
            losses.append(step(model, rows, 0))


def late_average_and_cache():
    model, held_out = nn.Linear(8, 1), Rows(100, keeps=MiB)
    model.table = nn.Embedding(2**15, 2**10)
    for epoch in range(8):
        for rows in DataLoader(Rows(10)):
            step(model, rows)
        with torch.no_grad():
            for rows in DataLoader(held_out):
                model(rows)
        held_out.keeps = 0
        if epoch == 3:
            average = torch.optim.swa_utils.AveragedModel(model)
    return average


def workers_anew_each_epoch():
    model = nn.Linear(8, 1)
    for _ in range(5):
        for rows in DataLoader(Rows(50, keeps=4 * MiB), num_workers=2):
            step(model, rows)


def endless_batches():
    model, kept = nn.Linear(MiB // 4, 1), []
    for rows in itertools.islice(DataLoader(Endless(), num_workers=1), 300):
        step(model, rows)
        kept.append(rows)


def cycle_with_no_name():
    model = nn.Linear(MiB // 4, 1)
    loader = DataLoader(Rows(250, width=MiB // 4), num_workers=1)
    for rows in itertools.islice(itertools.cycle(loader), 300):
        step(model, rows)


def figures():
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams["figure.max_open_warning"] = 0
    from matplotlib import pyplot

    model = nn.Linear(8, 1)
    for _ in range(14):
        for rows in DataLoader(Rows(8)):
            step(model, rows)
        pyplot.figure(figsize=(24, 24)).canvas.draw()


def copy_for_validation():
    # malloc maps layers of this size afresh. Smaller ones may fit in free heap, and cost nothing.
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(3)))
    for number in range(8):
        step(model, torch.ones(4096))
        if number == 4:
            half = copy.deepcopy(model).bfloat16().eval()
            half(torch.ones(4096).bfloat16())
            del half


def out_of_gpu_memory(requested, unused, allocated):
    step(nn.Linear(8, 1), torch.ones(8))
    raise torch.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {requested}. GPU 0 has a total capacity of 79.15 "
        f"GiB of which 5.25 MiB is free. Of the allocated memory {allocated} is allocated by "
        f"PyTorch, and {unused} is reserved by PyTorch but unallocated."
    )


def private_bytes():
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))


class BesideALargeList(Rows):
    """Each item is how much the worker has dirtied, beyond what it keeps, since the one before."""

    def __getitem__(self, index):
        before = getattr(self, "after", None)
        dirtied = 0 if before is None else private_bytes() - before
        super().__getitem__(index)
        time.sleep(0.02)
        self.after = private_bytes()
        return dirtied


def worker_beside_a_large_list():
    dataset = BesideALargeList(12, keeps=8 * MiB)
    dataset.captions = [f"caption {number}" for number in range(1_000_000)]
    dataset.index = {caption: [caption] for caption in dataset.captions[:300_000]}
    print(max(DataLoader(dataset, batch_size=None, num_workers=1)))


class Distiller(nn.Module):
    def __init__(self):
        super().__init__()
        self.student = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
        self.teacher = nn.Linear(8, 8).requires_grad_(False)
        self.spare = nn.Linear(4096, 4096).requires_grad_(False)

    def forward(self, inputs):
        return self.student(inputs) - self.teacher.eval()(inputs)


def exact():
    model, kept = Distiller(), []
    optimizer = torch.optim.Adam(model.student.parameters())
    for number in range(24):
        if number == 16:
            model = torch.compile(model, backend="eager", fullgraph=True)
        kept.append((step(model, torch.rand(8)), torch.ones(MiB)))
        optimizer.step()
        if number == 8:
            copy.deepcopy(model).eval()(torch.rand(8))
            torch.utils.swap_tensors(model.spare.weight, nn.Parameter(torch.ones(1)))
    print(json.dumps([[loss.item() for loss, _ in kept], torch.rand(1).item()]))


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    globals()[sys.argv[1]](*sys.argv[2:])
