"""The time of saves and resumes beside their peers and the disk, and kills during saves."""

import mmap
import os
import shutil
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lowtide
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from measuring import interleaved, mean_seconds, ratio, scaled, table, timed
from support.harness import MiB
from support.jobs.checkpoint import crashes

warnings.filterwarnings("ignore", "torch.distributed is disabled")

ROUNDS = 5
RAW = "raw copy"
Work = Callable[[], object]


def model_of_1_gib() -> torch.nn.Module:
    """One tensor of 256 MiB, 48 of 16 MiB and 130 of 8 KiB."""
    shapes = [*scaled([(32768, 2048), *[(2048, 2048)] * 48], [(2048, 2048)] * 4), *[(2048,)] * 130]
    return torch.nn.ParameterDict({f"w{n}": torch.rand(shape) for n, shape in enumerate(shapes)})


def raw_copy(size: int, *, writing: bool) -> None:
    """Four threads move 4 MiB at a time between a buffer each and the disk, and do nothing else."""
    chunk, lanes = 4 * MiB, 4
    fd = os.open("out/raw", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    if writing:
        os.posix_fallocate(fd, 0, size)
    noise = os.urandom(4096) * (chunk // 4096)
    offsets = iter(range(0, size, chunk))

    def lane(_: int) -> None:
        with mmap.mmap(-1, chunk, flags=mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)
            if writing:
                buffer.write(noise)
            for offset in offsets:
                (os.pwritev if writing else os.preadv)(fd, [buffer], offset)

    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(lane, range(lanes)))
    if writing:
        os.fsync(fd)
    os.close(fd)


def files() -> list[Path]:
    return [path for path in Path("out").rglob("*") if path.is_file()]


def sync() -> None:
    for path in [*files(), Path("out")]:
        fd = os.open(path, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)


def evict() -> None:
    sync()
    for path in files():
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm_up() -> None:
    evict()
    for path in files():
        with path.open("rb", buffering=0) as file:
            while file.read(8 * MiB):
                pass


def empty_the_folder() -> None:
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    os.sync()


def writers(model: torch.nn.Module) -> dict[str, Work]:
    state = model.state_dict()
    return {
        RAW: lambda: raw_copy(sum(tensor.nbytes for tensor in state.values()), writing=True),
        "`lowtide.save`": lambda: lowtide.save(state, "out/x.safetensors"),
        "`Checkpoints.save`": lambda: lowtide.Checkpoints("out").save(1, {"model": model}),
        "safetensors": lambda: safetensors.torch.save_file(state, "out/x.safetensors"),
        "`torch.save`": lambda: torch.save(state, "out/x.pt"),
        "distributed checkpoint": lambda: dcp.save(
            state, storage_writer=dcp.FileSystemWriter("out", sync_files=False)
        ),
    }


def save_time() -> str:
    for write in writers(torch.nn.Linear(1024, 1024)).values():  # a first call imports modules
        timed(empty_the_folder, write)
    writes = writers(model_of_1_gib())
    returned: dict[str, list[float]] = {name: [] for name in writes}

    def until_durable(name: str) -> float:
        returned[name].append(timed(empty_the_folder, writes[name]))
        return returned[name][-1] + timed(sync)

    durable = interleaved(ROUNDS, {name: partial(until_durable, name) for name in writes})
    rows = [
        [name, mean_seconds(returned[name]), mean_seconds(own), ratio(own, durable[RAW])]
        for name, own in durable.items()
    ]
    return table(["Save", "Seconds until it returns", "Until durable", "Ratio"], rows)


def readers(model: torch.nn.Module) -> dict[str, tuple[str, Work]]:
    """Each with the name of the writer whose files it reads."""
    fill = model.load_state_dict

    def resume(**options: bool) -> None:
        lowtide.Checkpoints("out").resume({"model": model}, **options)

    return {
        RAW: (RAW, lambda: raw_copy(os.path.getsize("out/raw"), writing=False)),
        "`Checkpoints.resume`": ("`Checkpoints.save`", resume),
        "with `verify_first=False`": ("`Checkpoints.save`", partial(resume, verify_first=False)),
        "safetensors": (
            "safetensors",
            lambda: fill(safetensors.torch.load_file("out/x.safetensors")),
        ),
        "`torch.load`, mapped": ("`torch.save`", lambda: fill(torch.load("out/x.pt", mmap=True))),
        "`torch.load`": ("`torch.save`", lambda: fill(torch.load("out/x.pt"))),
        "distributed checkpoint": (
            "distributed checkpoint",
            lambda: dcp.load(model.state_dict(), checkpoint_id="out"),
        ),
    }


def resume_time() -> str:
    model = model_of_1_gib()
    reads, writes = readers(model), writers(model)
    for writer in {writer for writer, _ in reads.values()}:
        os.mkdir("out")
        writes[writer]()
        evict()
        os.rename("out", writer)

    def measure(prepare: Work, folder: str, read: Work) -> float:
        os.symlink(folder, "out")
        seconds = timed(prepare, read)
        evict()
        os.remove("out")
        return seconds

    for reader in reads.values():  # a first call imports modules
        measure(evict, *reader)
    cold = interleaved(ROUNDS, {name: partial(measure, evict, *reads[name]) for name in reads})
    del reads[RAW]  # direct I/O has no use for the cache
    warm = interleaved(3, {name: partial(measure, warm_up, *reads[name]) for name in reads})
    warm_cells = {name: mean_seconds(own) for name, own in warm.items()}
    rows = [
        [name, mean_seconds(own), ratio(own, cold[RAW]), warm_cells.get(name, "")]
        for name, own in cold.items()
    ]
    return table(["Resume", "Seconds, cold cache", "Ratio", "Seconds, warm cache"], rows)


def kills() -> str:
    """`kill_saves` raises an error unless the old or the new state loads, whole."""
    torch.set_num_threads(1)  # torch's thread pool does not survive a fork
    targets = crashes.TARGETS.values()
    count = sum(len(crashes.kill_saves(target, scaled(20, 1))) for target in targets)
    return f"Each of {count} saves that got SIGKILL at a random moment left a whole state."
