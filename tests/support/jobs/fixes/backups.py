"""Backups that copy a model. Runs the cases that its arguments name, and prints their results."""

import concurrent.futures
import contextlib
import copy
import hashlib
import io
import json
import os
import pickle
import resource
import sys
import threading
from pathlib import Path

import torch

MiB = 2**20
torch.set_num_threads(1)


def anonymous_mib():
    _, resident, in_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - in_files) * os.sysconf("SC_PAGE_SIZE") / MiB


@contextlib.contextmanager
def measuring():
    """Yields a dict, in which `added` is then the most anonymous MiB that the block added."""
    result, readings, done = {}, [anonymous_mib()], threading.Event()

    def watch():
        while not done.wait(0.003):
            readings.append(anonymous_mib())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield result
    finally:
        done.set()
        thread.join()
    result["added"] = max(*readings, anonymous_mib()) - readings[0]


def mapping_of(tensor):
    """The permissions of the unnamed file's mapping that holds the tensor, or None in RAM."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return line.split()[1] if line.endswith("(deleted)") else None
    return None


def open_files():
    return len(os.listdir("/proc/self/fd"))


def digest(tensors):
    result = hashlib.sha256()
    for tensor in tensors:
        result.update(str((tensor.dtype, tensor.shape, tensor.stride())).encode())
        result.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return result.hexdigest()


def saved(path):
    return digest(torch.load(path, mmap=True).values())


class Model(torch.nn.Module):
    def __init__(self, mib=192, tensors=48):
        super().__init__()
        torch.manual_seed(0)
        row = torch.randn(256)
        rows = mib * MiB // tensors // row.nbytes
        self.weights = torch.nn.ParameterList(
            torch.outer(torch.randn(rows), row) for _ in range(tensors)
        )

    def forward(self):
        return self.weights[0].sum()


def step(model):
    model().backward()
    model.zero_grad()


def back_up(model):
    with measuring() as result:
        device = model.weights[0].device
        twin = copy.deepcopy(model.to("cpu"))
        model.to(device)
        for tensor in twin.state_dict().values():
            tensor.mul_(0.5)
        torch.save(twin.half().state_dict(), "backup.pt")
    return result | {"digest": saved("backup.pt")}


def deep_copy():
    return back_up(Model())


def one_large_tensor():
    return back_up(Model(tensors=1))


def many_small_tensors():
    return back_up(Model(tensors=6144))


def from_a_gpu():
    return back_up(Model().cuda())


def converted_keys():
    model = Model()
    step(model)
    with measuring() as result:
        tensors = list(model.state_dict().values())
        joined = {str(i): torch.cat(tensors[i : i + 3]) for i in range(0, len(tensors), 3)}
        state = {name: value.bfloat16().t().contiguous() for name, value in joined.items()}
        torch.save(state, "backup.pt")
    return result | {"digest": saved("backup.pt")}


def named_parameters():
    model = Model()
    with measuring() as result:
        state = {name: value.detach().clone() for name, value in model.named_parameters()}
        torch.save(state, "backup.pt")
    return result | {"digest": saved("backup.pt")}


def through_a_buffer():
    model = Model()
    with measuring() as result:
        buffer = io.BytesIO()
        torch.save(copy.deepcopy(model.state_dict()), buffer)
        with buffer.getbuffer() as view:
            Path("best.pt").write_bytes(view)
        Path("backup.pt").write_bytes(buffer.getvalue())
    size, before = buffer.tell(), buffer.getvalue()
    buffer.write(b"more")
    assert (size, buffer.getvalue()) == (len(before), before + b"more")
    assert saved("best.pt") == saved("backup.pt")
    return result | {"digest": [size, saved("backup.pt")]}


def reloaded():
    """As transformers loads: into an empty model, in other threads, and with a cast."""

    def from_pretrained(path):
        with torch.device("meta"):
            model = Model()
        stored = torch.load(path, mmap=True)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            jobs = {name: pool.submit(stored[name].double) for name in model.state_dict()}
        model.load_state_dict({name: job.result() for name, job in jobs.items()}, assign=True)
        return model

    trained = Model()
    torch.save(trained.state_dict(), "base.pt")
    step(trained)
    with measuring() as result:
        again = from_pretrained("base.pt")
        again()
    return result | {"digest": digest(again.parameters())}


def on_a_full_disk():
    """Both fall back half-way."""
    model = Model(96)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (48 * MiB, limits[1]))
    twin, buffer = copy.deepcopy(model), io.BytesIO()
    torch.save(twin.state_dict(), buffer)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    buffer.seek(0)
    assert digest(torch.load(buffer).values()) == digest(model.parameters())
    return sorted({str(mapping_of(tensor)) for tensor in twin.parameters()})


def ordinary_tensors():
    model = Model(64, 16)
    model.tied = model.weights[-1]
    model.register_buffer("whole", torch.arange(MiB, dtype=torch.float32))
    model.register_buffer("part", model.whole[5::2])
    files, twin = open_files(), copy.deepcopy(model)
    tensors, originals = ([w.detach() for w in m.weights][::-1] for m in (twin, model))
    in_files = all(map(mapping_of, tensors[1:6]))
    assert twin.tied is twin.weights[-1]
    assert twin.part.data_ptr() == twin.whole[5:].data_ptr()
    assert not any(t.is_shared() or t.data_ptr() % 64 for t in tensors)
    assert tensors[1].resize_(2 * len(tensors[1]), 256)[: len(originals[1])].equal(originals[1])
    assert tensors[2].share_memory_().is_shared()
    assert tensors[2].equal(originals[2])
    assert pickle.loads(pickle.dumps(tensors[3])).equal(originals[3])
    assert torch._lazy_clone(tensors[4]).add_(1).equal(originals[4] + 1)
    array = tensors[5].numpy()
    step(model)  # which ends the backup
    array += 1
    assert tensors[5].equal(originals[5] + 1)
    del twin, tensors, array
    return {
        "in_files": in_files,
        "left": ["/#" in Path("/proc/self/maps").read_text(), open_files() - files],
    }


def across_a_fork():
    model = Model(64, 16)
    twin = copy.deepcopy(model).requires_grad_(False)
    in_files, (reader, writer) = bool(mapping_of(twin.weights[-1])), os.pipe()
    if (child := os.fork()) == 0:
        twin.weights[-1].zero_()
        os.read(reader, 1)
        os._exit(not all(twin.weights[i].equal(model.weights[i]) for i in (-2, -3)))
    twin.weights[-2].zero_()
    twin.weights[-3].data = torch.empty(0)  # frees it
    os.write(writer, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert twin.weights[-1].equal(model.weights[-1])
    return in_files


def copies_that_live_on():
    """An average, and a snapshot at each step that is never saved."""
    model = Model(64, 16)
    average, snapshots = copy.deepcopy(model).requires_grad_(False), []
    for _ in range(4):
        step(model)
        for mean, weight in zip(average.weights, model.weights, strict=True):
            mean.lerp_(weight.detach(), 0.1)
        snapshots.append(mapping_of(copy.deepcopy(model).weights[-1]))
    return {"average": mapping_of(average.weights[-1]), "snapshots": snapshots}


def many_kept_copies():
    model, files, kept = Model(24, 6), open_files(), []
    for _ in range(12):
        kept.append(copy.deepcopy(model).weights[-1])
        torch.save(1, "backup.pt")
        step(model)
    assert all(tensor.equal(model.weights[-1]) and mapping_of(tensor) for tensor in kept)
    return open_files() - files


def compiled():
    """How often a model that lists its parameters is compiled, with backups between its steps."""

    class Listing(Model):
        def forward(self):
            return sum(weight.clone().sum() for _, weight in self.named_parameters())

    graphs, model = [], Listing(32, 2)
    fast = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    for _ in range(3):
        step(fast)
        torch.save(copy.deepcopy(model).state_dict(), "backup.pt")
    return len(graphs)


def unusual_buffers():
    state, skipped, used = torch.zeros(10 * MiB), io.BytesIO(), io.BytesIO(b"before")
    with torch.serialization.skip_data():
        torch.save(state, skipped)
    used.seek(0, os.SEEK_END)
    torch.save(state, used)
    used.seek(6)
    return [used.getvalue()[:8].decode(), len(skipped.getvalue()) > state.nbytes]


def no_backups():
    """Activations after a `state_dict`, a cast of the model itself, and copies in a constructor."""

    class Stack(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layers = torch.nn.ModuleList(copy.deepcopy(layer) for _ in range(4))

        def forward(self):
            return torch.ones(16 * MiB)

    model = Stack(Model(16, 4)).to(torch.float64)
    model.state_dict()
    return [mapping_of(tensor) for tensor in (model(), model.layers[-1].weights[-1])]


if __name__ == "__main__":
    results = {}
    for name in sys.argv[1:]:
        results[name] = globals()[name]()
        step(Model(1, 1))
    print(json.dumps(results))
