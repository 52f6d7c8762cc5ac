"""The memory that a save, a resume or a validation adds. The jobs are those of the tests."""

import json
import multiprocessing
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from measuring import json_lines_of, scaled, table
from support.harness import free_port, job

CALLS = {
    "cast": "`save`, cast to bf16",
    "load-safetensors": "`load`, in place",
    "checkpoint": "`Checkpoints.save`, with AdamW",
    "resume": "`Checkpoints.resume`",
}
FRAMEWORKS = {
    "lightning_save": "Lightning's `save_checkpoint`",
    "accelerate_save": "accelerate's `save_state`",
    "accelerate_load": "accelerate's `load_state`",
    "transformers_cast": "A Llama's `save_pretrained`, cast to bf16",
    "transformers_experts": "A Mixtral's `save_pretrained`",
    "diffusers_cast": "A Stable Diffusion pipeline's, cast to bf16",
}
# The label, the action, the sharding and the number of ranks. A resume reads the save before it.
RANK_CALLS = [
    ("FSDP2, save on 2 ranks", "save", "fsdp", 2),
    ("FSDP2, resume on 3", "resume", "fsdp", 3),
    ("DDP, save on 2", "save", "ddp", 2),
    ("DDP, resume on 2", "resume", "ddp", 2),
]


def whole(*figures: float) -> list[str]:
    return [f"{round(figure):,}" for figure in figures]


def save_memory() -> str:
    sizes = scaled([256, 4096], [32, 64])
    runs = [json_lines_of(job("checkpoint/footprint", size, *CALLS)) for size in sizes]
    rows = [
        [label, *whole(small["extra"], large["extra"], max(small["cache"], large["cache"]))]
        for label, small, large in zip(CALLS.values(), *runs, strict=True)
    ]
    return table(
        ["MiB added by", *(f"State of {size:,} MiB" for size in sizes), "Page cache"], rows
    )


def many_tensors() -> str:
    count, ways = scaled(30_000, 1000), ["lowtide-checkpoint", "stock-checkpoint"]
    our_save, our_load, save, load = json_lines_of(job("checkpoint/many_tensors", count, *ways))
    rows = [
        ["Save", *whole(our_save["extra"], save["extra"])],
        ["Resume", *whole(our_load["extra"], load["extra"])],
    ]
    return table([f"MiB added, {count:,} small tensors", "`Checkpoints`", "torch"], rows)


def frameworks() -> str:
    lines = json_lines_of(job("frameworks/framework_footprint", scaled(512, 64)))
    found = {(line["scenario"], line["way"]): line for line in lines}
    rows = []
    for name, label in FRAMEWORKS.items():
        stock, ours = found[name, "stock"], found[name, "lowtide"]
        rows.append([label, *whole(ours["written"], stock["extra"], ours["extra"])])
    return table(["Call", "Files, MiB", "MiB added, stock", "With lowtide"], rows)


def validation() -> str:
    [sd3] = json_lines_of(job("checkpoint/finetuning", "sd3", *scaled((8, 4), (2, 2))))
    [sdxl] = json_lines_of(job("checkpoint/finetuning", "sdxl", *scaled((64, 6), (32, 1))))
    assert sd3["identical"], "the two validations gave different images"
    assert sdxl["identical"], "the two exports have different tensors"
    rows = [["SD3 ControlNet: validation", *whole(sd3["weights"], sd3["reloading"], sd3["live"])]]
    for step in ("backup", "export", "resume"):
        figures = sdxl["weights"], sdxl[f"usual {step}"], sdxl[step]
        rows.append([f"SDXL with AdamW and an EMA: {step}", *whole(*figures)])
    return table(["Step", "Weights, MiB", "MiB added, the usual way", "With lowtide"], rows)


def worst_rank(work: Callable[..., None], arguments: tuple, count: int) -> float:
    """Forks the ranks, where torchrun would import torch in each."""
    port = str(free_port())
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=str(count))
    processes = []
    for rank in range(count):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        context = multiprocessing.get_context("fork")
        processes.append(context.Process(target=work, args=arguments, daemon=True))
        processes[-1].start()
    for process in processes:
        process.join()
        assert process.exitcode == 0, arguments
    return max(json.loads(Path(f"cost-{rank}.json").read_text())["extra"] for rank in range(count))


def ranks() -> str:
    os.environ["OMP_NUM_THREADS"] = "1"
    # Imported before the fork, so that no rank counts them.
    import torch._dynamo
    import torch.distributed.checkpoint  # noqa: F401
    from support.jobs.checkpoint.sharded_footprint import main

    size, rows = scaled(768, 96), []
    for label, action, kind, count in RANK_CALLS:
        costs = [
            worst_rank(main, (tool, action, kind, size, tool), count) for tool in ("lowtide", "dcp")
        ]
        rows.append([label, *whole(*costs)])
        if action == "resume":
            shutil.rmtree("lowtide")
            shutil.rmtree("dcp")
    return table(["MiB added by", "`Checkpoints`", "`torch.distributed.checkpoint`"], rows)
