"""Each copy of the weights gets its line and a remedy, which removes it and changes no result."""

import inspect
from pathlib import Path

import pytest
from support.harness import MiB, Run, job

# The job, its cause, the end of its holder, its size in MiB, and what the remedy must say.
CASES = [
    ("cast_inline", "save-spike", None, 80, "'half.pt', dtype=torch.float16)"),
    ("cast_in_a_helper", "save-spike", "state", 80, "dtype=torch.bfloat16)"),
    ("model_in_a_checkpoint", "save-spike", "checkpoint['model']", 160, "Drop the `deepcopy`"),
    ("through_a_buffer", "save-spike", "buffer", 160, "Save to a path"),
    ("export_of_averages", "save-spike", "stash", 240, "Keep the backup"),
    ("fused_export", "save-spike", "fused", 160, "lowtide.concat"),
    ("copied_while_swapped", "save-spike", "other", 160, "write them where they are copied"),
    ("kept_checkpoint", "load-spike", "checkpoint['model']", 160, '"optimizer": optimizer}'),
    ("loaded_inline", "load-spike", None, 160, "mmap=True"),
    ("swapped_averages", "validation-spike", "ema.backup", 160, "no `clone` is needed"),
    ("backup_with_no_average", "validation-spike", "original", 160, "into=model)`. Turn off"),
    ("gathered_and_joined", "validation-spike", "outputs", None, "Reduce each batch"),
    ("gradients_left_on", "validation-spike", None, None, "torch.no_grad"),
    ("reloaded_to_validate", "duplicate-weights", "second", 160, "the live `encoder`"),
    ("best_weights", "duplicate-weights", "best", 160, "best.pt"),
    ("deleted_encoders", "idle-weights", "encoders[0]", 120, "del encoders, embed_batch"),
]
IN_FRAMEWORKS = [
    ("trainer_logits", "validation-spike", "all_preds.tensors", None, "preprocess_logits_for"),
    ("stored_by_diffusers", "validation-spike", "ema.temp_stored_params", 160, "Keep the backup"),
    ("reloaded_pipeline", "duplicate-weights", "pipe.vqvae", 152, '"vqvae": decoder}'),
]


def findings_of(run):
    return [finding for finding in run.report["findings"] if finding["cause"] != "file-cache"]


def assert_is_culprit(finding, name):
    """The marked line is in the job's own function, unless the mark names the job."""
    file, _, number = finding["location"].rpartition(":")
    lines = Path(file).read_text().splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith(f"def {name}("))
    is_own = start < int(number) <= start + len(inspect.getblock([f"{x}\n" for x in lines[start:]]))
    assert lines[int(number) - 1].endswith("# culprit" if is_own else f"# culprit of {name}")


@pytest.mark.parametrize(
    ("program", "name", "cause", "holder", "mib", "remedy"),
    [pytest.param("copying", *case, id=case[0]) for case in CASES]
    + [pytest.param("copying_in_frameworks", *case, id=case[0]) for case in IN_FRAMEWORKS],
)
def test_the_remedy_removes_the_finding(program, name, cause, holder, mib, remedy):
    command = job(f"monitor/{program}", name)
    before = Run(Path("before"), command)
    [finding] = findings_of(before)
    assert finding["cause"] == cause
    assert finding["holder"].endswith(f".{holder}") if holder else finding["holder"] is None
    assert_is_culprit(finding, name)
    assert mib is None or finding["bytes"] == pytest.approx(mib * MiB, rel=0.15)
    assert remedy in finding["remedy"]

    after = Run(Path("after"), [*command, "mended"])
    left = {(one["cause"], one["severity"]) for one in findings_of(after)}
    # A module that only the final validation uses is indeed idle in training.
    assert left <= {("idle-weights", "note")}
    assert cause not in [one["cause"] for one in findings_of(after)]
    assert after.stdout.splitlines()[-1] == before.stdout.splitlines()[-1]


def test_a_second_model_is_known_before_it_is_built():
    command = job("monitor/copying", "dies_while_reloading")
    run = Run(Path("run"), command, ("--limit", "900M"), expect=124)
    [finding] = findings_of(run)
    assert finding["cause"] == "duplicate-weights"
    assert finding["holder"].endswith(".second")
    assert "the live `encoder`" in finding["remedy"]
    assert_is_culprit(finding, "dies_while_reloading")
