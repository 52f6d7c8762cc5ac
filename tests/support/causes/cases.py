"""What lowtide must say about each program in examples/causes. The benchmark reads this too."""

import sys
from dataclasses import dataclass

from support.harness import ROOT

_ONLY_ON_A_GPU = ("activations", "training-state", "step-spike", "other-process")


@dataclass(frozen=True)
class Case:
    cause: str  # also names the program
    way: str | None = None
    holder: str | None = None  # the end of the holder's path; None if no variable is to blame
    severity: str = "problem"
    exit_code: int = 0

    def __str__(self):
        return f"{self.cause}:{self.way}" if self.way else self.cause

    @property
    def needs_gpu(self):
        return self.cause.startswith("gpu-") or self.cause in _ONLY_ON_A_GPU

    def command(self, *, slow=False, mended=False):
        program = ROOT / "examples" / "causes" / f"{self.cause.replace('-', '_')}.py"
        command = [sys.executable, program]
        command += ["--way", self.way] if self.way else []
        return command + ["--slow"] * slow + ["--mended"] * mended

    def has_right_cause(self, report):
        first = first_finding(report)
        return (first.get("cause"), first.get("severity")) == (self.cause, self.severity)

    def has_right_holder(self, report):
        holder = first_finding(report).get("holder") or ""
        return self.holder is None or f".{holder}".endswith(f".{self.holder}")


def first_finding(report):
    return next(iter(report["findings"]), {})


CASES = [
    Case("retained-graph", "list", "trainer.history"),
    Case("retained-graph", "sum", "trainer.running_loss"),
    Case("retained-objects", "closure", "log.<closure>.seen"),
    Case("retained-objects", "cache", "noise_for"),
    Case("uncollected-cycles"),
    Case("heap-fragmentation"),
    Case("native-growth"),
    Case("backlog", holder="main.<locals>.uploader"),
    Case("worker-copy-on-write", holder="dataset.captions"),
    Case("worker-growth", "fork", "dataset.cache"),
    Case("worker-growth", "spawn", "dataset.cache"),
    Case("worker-pileup", holder="streams"),
    Case("retained-batches", "list", "train_with_thumbnails.<locals>.thumbnails"),
    Case("retained-batches", "cycle", "train_with_mixup.<locals>.backgrounds"),
    Case("loader-queue"),
    Case("file-cache", severity="note"),
    Case("save-spike", "clone"),
    Case("save-spike", "buffer"),
    Case("load-spike", "peak"),
    Case("load-spike", "kept", "main.<locals>.checkpoint"),
    Case("validation-spike", "gathered"),
    Case("validation-spike", "gradients"),
    Case("validation-spike", "ema"),
    Case("duplicate-weights"),
    Case("idle-weights", holder="main.<locals>.text_encoders", severity="note"),
    Case("gpu-growth", holder="__main__.examples"),
    Case("gpu-fragmentation", exit_code=1),
    Case("activations", exit_code=1),
    Case("training-state", holder="optimizer", exit_code=1),
    Case("step-spike", exit_code=1),
    Case("other-process", exit_code=1),
    Case("unexplained-growth"),
]

# The jobs in jobs/monitor/healthy.py, with their exit codes.
HEALTHY = {"transformers": 0, "diffusers": 0, "failing": 1}
