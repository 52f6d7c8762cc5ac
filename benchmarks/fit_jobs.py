"""The jobs that `lowtide fit` is measured on, and what others measured for them on real GPUs."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measuring import count_of, table
from support.harness import LOWTIDE, GiB, MiB

GB = 10**9
GOALS = {"allocated": 0.02, "reserved": 0.10}


@dataclass(frozen=True)
class Peaks:
    allocated: float | None = None
    reserved: float | None = None


@dataclass(frozen=True)
class Job:
    name: str
    function: str  # in benchmarks/training
    settings: dict[str, Any] = field(default_factory=dict)
    allocator: str = ""

    @property
    def command(self) -> list[str]:
        folder = Path(__file__).resolve().with_name("training")
        return [sys.executable, str(folder), self.function, json.dumps(self.settings)]

    @property
    def env(self) -> dict[str, str]:
        """A real GPU, too, is to run torch's kernels, and download none."""
        return os.environ | {"PYTORCH_CUDA_ALLOC_CONF": self.allocator, "USE_HUB_KERNELS": "0"}


@dataclass(frozen=True)
class Source:
    name: str
    card: str  # A100-40G where the source names none
    measured: list[tuple[Job, Peaks]]


def fit_command(job: Job, card: str, folder: str, *flags: str) -> list[str]:
    options = ["--gpu", card, "--format", "json", "-o", f"{folder}/fit", *flags]
    return [str(LOWTIDE), "fit", *options, "--", *job.command]


def peaks_in(report: dict[str, Any]) -> Peaks:
    phases = report["gpu_peaks"]
    return Peaks(*(max(p[f"{kind}_bytes"] for p in phases) for kind in ("allocated", "reserved")))


def simulate(job: Job, card: str, *flags: str) -> tuple[Peaks, str]:
    """The peaks, and a remark unless the answer is that the job fits."""
    with tempfile.TemporaryDirectory() as folder:
        command = fit_command(job, card, folder, *flags)
        done = subprocess.run(command, env=job.env, capture_output=True, text=True)
    report = json.loads(done.stdout or "{}")
    if not report.get("gpu_peaks"):
        print(done.stderr, file=sys.stderr)
        return Peaks(), "no answer"
    return peaks_in(report), {True: "", False: "does not fit", None: "cannot tell"}[report["fits"]]


def comparison(headings: list[str], jobs: list[tuple[list[str], Peaks, Peaks]]) -> str:
    """A table of each job's labels, real peaks and simulated error, and how many meet the goal."""
    met: dict[str, list[bool]] = {kind: [] for kind in GOALS}

    def cells(kind: str, real: float | None, simulated: float | None) -> list[str]:
        if real is None:
            return ["", ""]
        error = None if simulated is None else simulated / real - 1
        met[kind].append(error is not None and abs(error) <= GOALS[kind])
        text = "none" if error is None else f"{error:+.1%}"
        return [f"{real / MiB:,.0f}", text if met[kind][-1] else f"**{text}**"]

    rows = [
        labels
        + cells("allocated", real.allocated, simulated.allocated)
        + cells("reserved", real.reserved, simulated.reserved)
        for labels, real, simulated in jobs
    ]
    totals = [f"{count_of(met[kind])} {kind} peaks are within {GOALS[kind]:.0%}" for kind in GOALS]
    columns = [*headings, "Allocated, MiB", "Error", "Reserved, MiB", "Error"]
    return f"{table(columns, rows)}\n\n{', and '.join(totals)}."


def cs336(length: int, *, autocast: bool) -> Job:
    name = f"423M decoder, {length:,} tokens, {'bf16 autocast' if autocast else 'fp32'}"
    return Job(name, "decoders.cs336", {"length": length, "autocast": autocast})


def vit_large(precision: str, **settings: str) -> Job:
    settings = {"name": "vit_l_16", "batch": 64} | settings
    return Job(f"ViT-L/16, {precision}", "vision.with_adam", settings)


def bert_large(name: str, **settings: int) -> Job:
    return Job(f"BERT-large, {name}", "language.bert_large", settings)


# docs/benchmarks.md links to each source. A snapshot's peaks come from replaying its trace.
SOURCES = [
    Source(
        "CS336",
        "A100-40G",
        [
            (cs336(128, autocast=False), Peaks(6688.4 * MiB, 6900 * MiB)),
            (cs336(256, autocast=False), Peaks(8681.8 * MiB, 8836 * MiB)),
            (cs336(512, autocast=True), Peaks(11851.0 * MiB, 12074 * MiB)),
            (cs336(1024, autocast=True), Peaks(23085.8 * MiB, 24012 * MiB)),
        ],
    ),
    Source(
        "ftcourse",
        "A100-40G",
        [
            (
                Job("TinyLlama 1.1B, 4-bit, LoRA", "language.tinyllama_in_4_bits"),
                Peaks(5603.9 * MiB, 6172 * MiB),
            )
        ],
    ),
    # Its snapshots start after the weights, of 474.7 MiB, were loaded.
    Source(
        "Mosaic tutorial",
        "A100-40G",
        [
            (
                Job("GPT-2", "language.gpt2", {"checkpointing": False}),
                Peaks(allocated=4.62 * GiB + 474.7 * MiB),
            ),
            (
                Job("GPT-2, checkpointing", "language.gpt2", {"checkpointing": True}),
                Peaks(allocated=2.55 * GiB + 474.7 * MiB),
            ),
        ],
    ),
    Source(
        "LLMs from scratch",
        "A100-40G",
        [
            (
                Job("GPT-2, unfused, fp32", "decoders.gpt2", {"fused": False}),
                Peaks(reserved=26.2617 * GiB),
            ),
            (
                Job("GPT-2, fused, bf16", "decoders.gpt2", {"fused": True}),
                Peaks(reserved=5.9004 * GiB),
            ),
        ],
    ),
    Source(
        "Memory optimisation",
        "A100-40G",
        [
            (vit_large("fp32"), Peaks(reserved=26.79 * GB)),
            (vit_large("fp16 autocast", autocast="float16"), Peaks(reserved=18.21 * GB)),
            (vit_large("bf16", weights="bfloat16"), Peaks(reserved=13.82 * GB)),
        ],
    ),
    # It gives NVML's figures, which include a context of 1,343 MiB.
    Source(
        "Transformers guide",
        "V100-16G",
        [
            (bert_large("batch 4", batch=4), Peaks(reserved=(14949 - 1343) * MiB)),
            (bert_large("batch 1, accumulated", batch=1), Peaks(reserved=(8681 - 1343) * MiB)),
            (
                bert_large("batch 1, checkpointing", batch=1, checkpointing=True),
                Peaks(reserved=(6775 - 1343) * MiB),
            ),
        ],
    ),
    # One notebook ran these in turn. The weights and gradients of earlier models are subtracted,
    # and what the last two reserved says more about those models than about their own.
    Source(
        "vramexp",
        "RTX-4090",
        [
            (
                Job("One convolution", "vision.with_sgd", {"name": "one_convolution"}),
                Peaks(530.9 * MiB, 604 * MiB),
            ),
            (
                Job("VGG-16", "vision.with_sgd", {"name": "vgg16_bn"}),
                Peaks((17231.9 - 7.5) * MiB, 18752 * MiB),
            ),
            (
                Job("ResNet-50", "vision.with_sgd", {"name": "resnet50"}),
                Peaks(allocated=(11738.2 - 1035.3) * MiB),
            ),
            (
                Job("ViT-B/16", "vision.with_sgd", {"name": "vit_b_16"}),
                Peaks(allocated=(17218.1 - 1217.2) * MiB),
            ),
        ],
    ),
    Source(
        "Fusion tutorial",
        "A100-40G",
        [(Job("MNIST, batch 2,048", "vision.digits"), Peaks(allocated=1.90 * GiB))],
    ),
]


def resnet(variant: str, **settings: bool) -> Job:
    common = {"name": "resnet50", "batch": 32, "autocast": "float16"}
    return Job(f"ResNet-50, {variant}", "vision.with_adam", common | settings)


# Mechanisms for which no published figure was found, so that only a real GPU can check them.
UNPUBLISHED = [
    Job("Perceptron", "layers.perceptron"),
    Job("LSTM", "layers.recurrent"),
    resnet("fp16"),
    resnet("fp16, channels last", channels_last=True),
    resnet("fp16, autotuned", autotune=True),
    Job("Llama 170M, bf16", "language.small_llama"),
    Job("Llama 170M, checkpointing", "language.small_llama", {"checkpointing": True}),
    Job("Llama 170M, expandable", "language.small_llama", allocator="expandable_segments:True"),
]
