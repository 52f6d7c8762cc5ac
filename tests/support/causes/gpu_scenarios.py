"""What lowtide must say about each job in jobs/gpu/causes.py."""

from dataclasses import dataclass
from pathlib import Path

from support.harness import problems

CARD_MIB = 2048


@dataclass(frozen=True)
class GpuCase:
    job: str
    cause: str | None  # None if there must be no finding on the GPU
    holder: str | None = None  # a part of it
    is_marked: bool = False  # a comment in the job marks the finding's line
    severity: str = "problem"
    exit_code: int = 1
    moment: str = "oom"
    note: str | None = None  # the cause of a second finding

    @property
    def name(self):
        return f"gpu-{self.job.replace('_', '-')}"

    def check(self, report):
        memory = report["gpu_memory"]
        assert (memory["device"], memory["moment"]) == ("cuda:0", self.moment)
        assert_figures_agree(report)
        findings = [finding for finding in report["findings"] if finding["device"] == "cuda:0"]
        expected = [(self.cause, self.severity)] if self.cause else []
        expected += [(self.note, "note")] if self.note else []
        assert [(f["cause"], f["severity"]) for f in findings] == expected, findings
        assert problems(report) == [f for f in findings if f["severity"] == "problem"]
        if self.cause:
            self._check_finding(findings[0], report)

    def _check_finding(self, finding, report):
        assert (self.holder or "") in (finding["holder"] or "")
        file, _, line = finding["location"].rpartition(":")
        assert file.endswith("jobs/gpu/causes.py") or not self.is_marked
        if self.is_marked and Path(file).exists():  # which it does not for a saved recording
            assert Path(file).read_text().splitlines()[int(line) - 1].endswith(f"# {self.cause}")
        if self.exit_code:
            assert (report["outcome"], report["ending"]["cause"]) == ("gpu-oom", "gpu-oom")
            assert f"`{self.cause}`" in report["ending"]["remedy"]
        changes = [option["change"] for option in report["gpu_memory"]["options"]]
        if self.cause == "activations":
            assert {"batch-size", "activation-checkpointing"} <= set(changes)
        if self.cause == "training-state":
            assert "batch-size" not in changes
            assert "batch" not in finding["remedy"] + report["ending"]["remedy"]


def assert_figures_agree(report):
    memory = report["gpu_memory"]
    sizes = [owner["bytes"] for owner in memory["owners"]]
    assert (sum(sizes), sizes) == (memory["allocated_bytes"], sorted(sizes, reverse=True))
    unused = memory["cached_bytes"] + (memory["fragmented_bytes"] or 0)
    assert memory["allocated_bytes"] + unused == memory["reserved_bytes"]
    assert memory["reserved_bytes"] <= report["gpu_peak_bytes"] <= memory["capacity_bytes"]
    savings = [option["saves_bytes"] for option in memory["options"]]
    assert savings == sorted(savings, reverse=True)


GPU_CASES = [
    GpuCase("large_batch", "activations", "layers[*]"),
    GpuCase("large_batch_beside_data", "activations", note="retained-objects"),
    GpuCase("large_state", "training-state", "optimizer", is_marked=True),
    GpuCase("large_state_and_batch", "training-state", "optimizer"),
    GpuCase("large_model", "training-state", "model"),
    GpuCase("kept_outputs", "retained-objects", "outputs", is_marked=True),
    GpuCase("kept_graphs", "retained-graph", "scores", is_marked=True),
    GpuCase("validation_with_gradients", "validation-spike", is_marked=True),
    GpuCase("validation_that_gathers", "validation-spike", "logits", is_marked=True),
    GpuCase("large_validation_batch", "validation-spike"),
    GpuCase("deleted_encoder", "idle-weights", "text_encoders", is_marked=True),
    GpuCase("reloaded_encoder", "duplicate-weights", "again", is_marked=True),
    GpuCase("gives_up", "activations"),
    GpuCase("skips_every_batch", "activations", exit_code=0),
    GpuCase("halves_the_batch", "activations", severity="note", exit_code=0),
    GpuCase("raises_the_batch", "activations", severity="note", exit_code=0),
    GpuCase("validation_with_gradients_that_fits", "validation-spike", exit_code=0, moment="peak"),
    GpuCase("nearly_full", None, exit_code=0, moment="peak"),
]
