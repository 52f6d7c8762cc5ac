"""Prints the processor seconds and the extra MiB of one save or load of many small tensors.

many_tensors.py COUNT [WAY...]     each runs in a process of its own
"""

import gc
import json
import multiprocessing
import shutil
import sys
import time
from pathlib import Path

import lowtide
import safetensors.torch
import torch
from support.peak_memory import extra_memory


def weights(count):
    """Named as a mixture of experts is, which is where such counts come from."""
    name = "model.layers.{}.mlp.experts.{}.down_proj.weight"
    return {name.format(*divmod(n, 1000)): torch.ones(32, 32) for n in range(count)}


def training(count):
    """Adam keeps three tensors for each weight."""
    model = torch.nn.ModuleList(
        torch.nn.ModuleList(torch.nn.Linear(32, 32, bias=False) for _ in range(250))
        for _ in range(count // 1000)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for weight in model.parameters():
        moments = {name: torch.ones_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.tensor(1.0), **moments}
    return {"model": model, "optimizer": optimizer}


def fill(state, loaded):
    for name, tensor in loaded.items():
        state[name].copy_(tensor)


def stock_checkpoint(state):
    torch.save({name: part.state_dict() for name, part in state.items()}, "out/x.pt")


def stock_resume(state):
    for name, saved in torch.load("out/x.pt").items():
        state[name].load_state_dict(saved)


# The state, how to save it, and how to load it in place.
WAYS = {
    "lowtide-safetensors": (
        weights,
        lambda state: lowtide.save(state, "out/x.safetensors"),
        lambda state: lowtide.load("out/x.safetensors", into=state),
    ),
    "stock-safetensors": (
        weights,
        lambda state: safetensors.torch.save_file(state, "out/x.safetensors"),
        lambda state: fill(state, safetensors.torch.load_file("out/x.safetensors")),
    ),
    "lowtide-checkpoint": (
        training,
        lambda state: lowtide.Checkpoints("out").save(1, state),
        lambda state: lowtide.Checkpoints("out").resume(state),
    ),
    "stock-checkpoint": (training, stock_checkpoint, stock_resume),
}


def measure(way, action, count):
    make, save, load = WAYS[way]
    state = make(count)
    gc.collect()
    started = time.process_time()
    extra, _ = extra_memory(lambda: (save if action == "save" else load)(state))
    seconds = round(time.process_time() - started, 2)
    print(
        json.dumps({"way": way, "action": action, "seconds": seconds, "extra": extra}), flush=True
    )


if __name__ == "__main__":
    torch.optim.Adam([torch.zeros(1)])  # the first optimizer imports much of torch
    for way in sys.argv[2:] or WAYS:
        Path("out").mkdir()
        for action in ("save", "load"):
            child = multiprocessing.get_context("fork").Process(
                target=measure, args=(way, action, int(sys.argv[1]))
            )
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(child.exitcode)
        shutil.rmtree("out")
