"""Prints the extra memory, in MiB at its peak, of each framework's way to save or resume.

framework_footprint.py MIB [stock|lowtide]     each runs in a process of its own
"""

import copy
import functools
import json
import logging
import multiprocessing
import shutil
import sys
import warnings
from pathlib import Path

import torch
from accelerate import Accelerator
from lightning import LightningModule, Trainer
from lowtide.integrations.accelerate import add_hooks
from lowtide.integrations.diffusers import save_pretrained
from lowtide.integrations.lightning import CheckpointIO
from support import frameworks
from support.peak_memory import MiB, extra_memory


class Layers(LightningModule):
    """The weights and the optimizer's moments together take `size` bytes."""

    def __init__(self, size):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.ones(MiB) for _ in range(size // 12 // MiB))

    def training_step(self, batch=None):
        return sum(weight.sum() for weight in self.weights)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def lightning_save(size, is_ours):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    quiet["enable_model_summary"] = False
    plugins = [CheckpointIO()] if is_ours else []
    trainer = Trainer(accelerator="cpu", max_steps=1, plugins=plugins, **quiet)
    trainer.fit(Layers(size), [0])
    return lambda: trainer.save_checkpoint("out/last.ckpt")


def accelerated(size, is_ours):
    accelerator, model = Accelerator(cpu=True), Layers(size)
    optimizer = accelerator.prepare(model, model.configure_optimizers())[1]
    model.training_step().backward()
    optimizer.step()
    if is_ours:
        add_hooks(accelerator)
    return accelerator


def accelerate_save(size, is_ours):
    return functools.partial(accelerated(size, is_ours).save_state, "out")


def accelerate_load(size, is_ours):
    accelerator = accelerated(size, is_ours)
    accelerator.save_state("out")
    return functools.partial(accelerator.load_state, "out")


def export(model, is_ours, dtype=torch.bfloat16):
    if is_ours:
        return lambda: save_pretrained(model, "out", dtype=dtype)
    if dtype is None:
        return lambda: model.save_pretrained("out")
    return lambda: cast_copy(model, dtype).save_pretrained("out")


def cast_copy(model, dtype):
    """The cheapest stock way that leaves the live weights alone: each is cast as it is copied."""
    parts = [model] if isinstance(model, torch.nn.Module) else model.components.values()
    weights = [w for part in parts if isinstance(part, torch.nn.Module) for w in part.parameters()]
    return copy.deepcopy(model, {id(w): torch.nn.Parameter(w.detach().to(dtype)) for w in weights})


def transformers_cast(size, is_ours):
    return export(frameworks.language_model(width=512, layers=size // 10 // MiB), is_ours)


def transformers_experts(size, is_ours):
    model = frameworks.language_model("mixtral", 512, size // 52 // MiB, num_local_experts=8)
    return export(model, is_ours, dtype=None)


def diffusers_cast(size, is_ours):
    return export(frameworks.diffusion_pipeline(320, max(size // 88 // MiB - 1, 1)), is_ours)


SCENARIOS = [
    *(lightning_save, accelerate_save, accelerate_load),
    *(transformers_cast, transformers_experts, diffusers_cast),
]


def measure(scenario, size, way):
    extra, _ = extra_memory(scenario(size, way == "lowtide"))
    written = sum(path.stat().st_size for path in Path("out").rglob("*")) // MiB
    row = {"scenario": scenario.__name__, "way": way, "extra": extra, "written": written}
    print(json.dumps(row), flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # torch's thread pool does not survive a fork
    frameworks.diffusion_pipeline(), frameworks.language_model()  # so each fork has the imports
    for scenario in SCENARIOS:
        for way in sys.argv[2:] or ("stock", "lowtide"):
            child = multiprocessing.get_context("fork").Process(
                target=measure, args=(scenario, int(sys.argv[1]) * MiB, way)
            )
            child.start()
            child.join()
            shutil.rmtree("out", ignore_errors=True)
