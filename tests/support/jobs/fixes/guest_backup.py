"""Backs a model up under a real limit, then on a disk that is nearly full.

Importing torch takes a minute in an emulated machine, so each case is a forked child, in a cgroup
that allows it the model and 128 MiB more.
"""

import copy
import io
import os
import shutil
import sys
from pathlib import Path

import torch

MiB = 2**20
MODEL_MIB = 256


def build(mib):
    """One weight has half of the bytes."""
    sizes = [mib * MiB // 8] + [mib * MiB // 8 // 64] * 64
    return torch.nn.ParameterList(torch.full((n,), i / 7) for i, n in enumerate(sizes))


def check(path, model, dtype):
    for saved, weight in zip(torch.load(path, mmap=True).values(), model, strict=True):
        assert (saved.dtype, saved.shape) == (dtype, weight.shape)
        assert saved[::997].equal(weight[::997].to(dtype))
    os.remove(path)


def export():
    model = build(MODEL_MIB)
    torch.save(copy.deepcopy(model.to("cpu")).to(torch.bfloat16).state_dict(), "export.pt")
    check("export.pt", model, torch.bfloat16)


def buffer():
    model, contents = build(MODEL_MIB), io.BytesIO()
    torch.save(model.state_dict(), contents)
    Path("buffer.pt").write_bytes(contents.getvalue())
    check("buffer.pt", model, torch.float32)


def full_disk():
    """There is room for the copy or for the checkpoint, but not for both."""
    with open("ballast", "wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(".").free - 110 * MiB)
    model = build(80)
    twin = copy.deepcopy(model)
    assert shutil.disk_usage(".").free < 80 * MiB
    torch.save(twin.state_dict(), "full.pt")
    check("full.pt", model, torch.float32)
    os.remove("ballast")


for case in sys.argv[1:]:
    group = Path("/sys/fs/cgroup", f"{case}-{os.getpid()}")
    group.mkdir()
    limit = next(group.glob("memory.limit_in_bytes"), group / "memory.max")
    limit.write_text(str((MODEL_MIB + 128) * MiB))
    if (child := os.fork()) == 0:
        (group / "cgroup.procs").write_text(str(os.getpid()))
        globals()[case]()
        sys.exit()
    print(case, "ended with", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
