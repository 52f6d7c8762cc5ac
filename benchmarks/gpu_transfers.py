"""Measures the paths to and from a GPU, beside their peers and their physical limits.

With no GPU it runs on the simulated one, where a copy is the processor's work and nothing overlaps
it. Those times show the host's side only. It needs 8 GiB of memory and of disk.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial

import lowtide
import safetensors.torch
import torch
from checkpoints import RAW, Work, empty_the_folder, evict, raw_copy, sync, warm_up
from measuring import SCRATCH, interleaved, ratio, table, timed, with_interval
from support import gpu

ROUNDS = 5
PINNED = "plain pinned copy"
SHAPES = [(2048, 2048), (2048,)] * 64


def model_on_gpu(dtype: torch.dtype = torch.float32) -> torch.nn.Module:
    """256 Mi weights in 128 tensors."""
    return torch.nn.ParameterList(torch.rand(shape).to(dtype) for shape in SHAPES).cuda()


def pinned_copy(model: torch.nn.Module, *, to_gpu: bool) -> Work:
    """The limit of the bus: one copy for each tensor, with pinned memory for all of them."""
    weights = [weight.detach() for weight in model.parameters()]
    pinned = [weight.cpu().pin_memory() for weight in weights]
    pairs = list(zip(*((weights, pinned) if to_gpu else (pinned, weights)), strict=True))
    return lambda: [target.copy_(source, non_blocking=True) for target, source in pairs]


def race(works: dict[str, Work], baseline: str, prepare: Work = lambda: None) -> None:
    def finished(work: Work) -> None:
        work()
        torch.cuda.synchronize()

    measures = {name: partial(timed, prepare, partial(finished, w)) for name, w in works.items()}
    times = interleaved(ROUNDS, measures)
    rows = [[name, with_interval(t, 3), ratio(t, times[baseline])] for name, t in times.items()]
    print(table(["Way", "Seconds", "Ratio"], rows), flush=True)


def saving() -> None:
    state = (model := model_on_gpu()).state_dict()
    size = sum(tensor.nbytes for tensor in state.values())
    works: dict[str, Work] = {
        RAW: partial(raw_copy, size, writing=True),
        PINNED: pinned_copy(model, to_gpu=False),
        "lowtide": partial(lowtide.save, state, "out/x.safetensors"),
        "safetensors, with fsync": lambda: (safetensors.torch.save_file(state, "out/x"), sync()),
        "torch.save, with fsync": lambda: (torch.save(state, "out/x"), sync()),
    }
    race(works, RAW, empty_the_folder)


def loading() -> None:
    model, path = model_on_gpu(), "out/x.safetensors"
    empty_the_folder()
    lowtide.save(model, path)
    os.link(path, "out/raw")
    torch.save(model.state_dict(), "out/x.pt")
    fill = model.load_state_dict
    works: dict[str, Work] = {
        RAW: partial(raw_copy, os.path.getsize(path), writing=False),
        PINNED: pinned_copy(model, to_gpu=True),
        "lowtide": partial(lowtide.load, path, into=model),
        "lowtide, one pass": partial(lowtide.load, path, into=model, verify_first=False),
        "safetensors": lambda: fill(safetensors.torch.load_file(path, device="cuda")),
        "torch.load, mmap": lambda: fill(torch.load("out/x.pt", "cpu", mmap=True)),
    }
    if gpu.USE_REAL:
        works["fastsafetensors"] = partial(load_with_fastsafetensors, model, path)
    print("cold")
    race(works, RAW, evict)
    print("warm")
    del works[RAW]
    race(works, PINNED, warm_up)


def load_with_fastsafetensors(model: torch.nn.Module, path: str) -> None:
    from fastsafetensors import fastsafe_open

    with fastsafe_open([path], nogds=True, device="cuda:0") as file:
        model.load_state_dict({name: file.get_tensor(name) for name in model.state_dict()})


def parking() -> None:
    model, twin = model_on_gpu(), model_on_gpu()
    down, up = pinned_copy(twin, to_gpu=False), pinned_copy(twin, to_gpu=True)
    size = sum(weight.nbytes for weight in model.parameters())

    def park() -> None:
        with lowtide.validation(park=model):
            pass

    works: dict[str, Work] = {
        PINNED: lambda: (down(), up()),
        "filling and freeing as much RAM": lambda: torch.ones(size, dtype=torch.uint8),
        "lowtide": park,
        "cpu(), then cuda()": lambda: model.cpu().cuda(),
    }
    race(works, PINNED)


def averaging_on_the_cpu() -> None:
    from diffusers.training_utils import EMAModel

    weights = list((model := model_on_gpu(torch.bfloat16)).parameters())
    theirs = EMAModel(weights)
    theirs.to("cpu", torch.float32)

    @torch.no_grad()
    def after_moving_each() -> None:
        """The way of OneTrainer: each weight crosses, and torch's operators do the rest."""
        for shadow, weight in zip(theirs.shadow_params, weights, strict=True):
            shadow.add_(weight.to("cpu", torch.float32).sub_(shadow), alpha=0.001)

    def offloaded() -> None:
        """The way of diffusers' examples: the shadows visit the GPU."""
        theirs.to("cuda", non_blocking=True)
        theirs.step(weights)
        theirs.to("cpu")

    on_cpu = torch.nn.ParameterList(weight.cpu() for weight in weights)
    works: dict[str, Work] = {
        PINNED: pinned_copy(model, to_gpu=False),
        "RAM: the lerp alone": lowtide.EMA(on_cpu).update,
        "lowtide": lowtide.EMA(model, device="cpu").update,
        "moving each weight": after_moving_each,
        "diffusers": offloaded,
    }
    race(works, "lowtide")


def averaging_on_the_gpu() -> None:
    if not gpu.USE_REAL:
        print("the simulated GPU computes nothing")
        return
    weights = list((model := model_on_gpu(torch.bfloat16)).parameters())
    shadows = [weight.detach().float() for weight in weights]

    @torch.no_grad()
    def cast_then_lerp() -> None:
        for shadow, weight in zip(shadows, weights, strict=True):
            shadow.lerp_(weight.float(), 0.001)

    race({"lowtide": lowtide.EMA(model).update, "cast, then lerp_": cast_then_lerp}, "lowtide")


def main() -> None:
    parts = [saving, loading, parking, averaging_on_the_cpu, averaging_on_the_gpu]
    names = [part.__name__ for part in parts]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().only
    print(torch.cuda.get_device_name())
    for part in (part for part in parts if part.__name__ in chosen):
        print(f"\n## {part.__name__}\n", flush=True)
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, contextlib.chdir(folder):
            part()


if __name__ == "__main__":
    if not gpu.USE_REAL and "SIMULATED_GPU_MIB" not in os.environ:
        card = gpu.Card(8 * 1024, ledger=SCRATCH / "ledger")
        sys.exit(subprocess.run([sys.executable, *sys.argv], env=card.env).returncode)
    main()
