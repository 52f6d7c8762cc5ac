"""Jobs whose memory grows where no census can measure it. Usage: native.py NAME [mended]"""

import ctypes
import os
import sqlite3
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

MENDED = sys.argv[2:] == ["mended"]
torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def steps(epochs=8, each=8):
    for _ in range(epochs):
        for inputs in DataLoader(torch.rand(each, 4)):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
            time.sleep(0.02)
            yield inputs


def open_databases():
    """Each open database keeps its own cache of pages."""
    with sqlite3.connect("shard.db") as shard:
        shard.execute("CREATE TABLE rows AS SELECT zeroblob(3000000) AS data")
    shards = {}
    for index, _ in enumerate(steps()):
        shards[index] = sqlite3.connect("shard.db")  # culprit of open_databases
        shards[index].execute("PRAGMA cache_size = 10000")
        shards[index].execute("SELECT length(hex(data)) FROM rows").fetchall()
        if MENDED:
            shards.pop(index).close()
    os.remove("shard.db")


class Decoder:
    def __init__(self):
        self.library = ctypes.CDLL("libc.so.6")
        self.library.strdup.restype = ctypes.c_void_p
        self.text = b"x" * (3 << 20)

    def decode(self):
        copy = self.library.strdup(self.text)  # culprit of leaking_library
        if MENDED:
            self.library.free(ctypes.c_void_p(copy))


def leaking_library():
    decoder = Decoder()
    for _ in steps():
        decoder.decode()


def profiler_left_on():
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1) if MENDED else None
    profiler = torch.profiler.profile(schedule=schedule)  # culprit of profiler_left_on
    profiler.start()
    for inputs in steps():
        for _ in range(3000):
            inputs.t()
        profiler.step()
    print(model.weight.tolist(), flush=True)
    os._exit(0)  # stopping would take a minute to sort the records


def varying_shapes():
    def collate(rows):
        return torch.zeros(2, 16, 24 + rows[0], 24 + rows[0])  # culprit of varying_shapes

    network = nn.Sequential(*(nn.Conv2d(16, 16, 3, padding=1) for _ in range(2)), nn.GELU())
    for first in range(0, 128, 16):
        for images in DataLoader(range(first, first + 16), collate_fn=collate):
            network(images).sum().backward()
            time.sleep(0.02)


def pinned_results():
    """A loader with workers beside it, which is not to blame."""
    outputs, results = torch.zeros(3 << 18, device="cuda"), []
    loader = DataLoader(torch.rand(8, 4), num_workers=1, persistent_workers=True)
    for _ in range(8):
        for inputs in loader:
            model(inputs).mean().backward()
            kept = outputs[:4] if MENDED else outputs
            results.append(kept.to("cpu", non_blocking=not MENDED))  # culprit of pinned_results
            time.sleep(0.02)


globals()[sys.argv[1]]()
print(model.weight.tolist())
