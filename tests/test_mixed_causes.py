"""Causes in other shapes than the examples', two at a time, and with less to go by."""

import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, job, problems

SCOPE = "__main__.{}.<locals>."


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("trainer_and_workers", {"retained-objects": "outputs", "worker-growth": "dataset.seen"}),
        ("graph_and_objects", {"retained-graph": "total", "retained-objects": "frames"}),
        ("objects_and_native", {"retained-objects": "frames", "native-growth": None}),
        ("graph_within_each_epoch", {"retained-graph": "total"}),
        ("workers_anew_each_epoch", {"worker-growth": "dataset.seen"}),
        ("endless_batches", {"retained-batches": "kept"}),
        ("cycle_with_no_name", {"retained-batches": None}),
        ("figures", {"retained-objects": "matplotlib._pylab_helpers.Gcf.figs"}),
        ("graphs_after_backward", {"retained-graph": "losses"}),
        ("copy_for_validation", {"duplicate-weights": "half"}),
    ],
)
def test_each_cause_gets_its_finding(watch, name, expected):
    found = problems(watch(*job("mixed", name)).report)
    scope = SCOPE.format(name)
    holders = {f["cause"]: f["holder"] and f["holder"].removeprefix(scope) for f in found}
    assert (holders, len(found)) == (expected, len(expected)), found


def test_a_late_average_and_a_cache_in_validation_are_no_problem(watch):
    assert problems(watch(*job("mixed", "late_average_and_cache")).report) == []


def test_the_line_that_copies_for_a_save_is_named(watch):
    [finding] = problems(watch(*job("mixed", "cast_for_a_save")).report)
    file, line = re.search(r"set at `(.*):(\d+)`", " ".join(finding["evidence"])).groups()
    assert finding["cause"] == "save-spike"
    assert Path(file).read_text().splitlines()[int(line) - 1].endswith("# copies")


@pytest.mark.parametrize(
    ("program", "cause", "step_seconds"),
    [
        ("worker_copy_on_write", "worker-copy-on-write", 0.013),
        ("worker_growth", "worker-growth", 0.03),
        ("worker_pileup", "worker-pileup", 0.03),
        ("retained_batches", "retained-batches", 0.03),
        ("retained_objects", "unexplained-growth", 0.03),
    ],
)
def test_with_no_probe_the_kernel_s_figures_decide(
    watch, monkeypatch, program, cause, step_seconds
):
    # From outside, growth is judged against the clock, so the clock must set the job's pace.
    # Copying is known by its size, and a short run can afford the surveys that measure it.
    monkeypatch.setenv("DEVICE_SECONDS", str(step_seconds))
    path = ROOT / "examples/causes" / f"{program}.py"
    run = watch(sys.executable, path, "--slow", flags=["--no-probe"])
    found = [(finding["cause"], finding["holder"]) for finding in problems(run.report)]
    assert found == [(cause, None)], run.stderr


@pytest.mark.parametrize(
    ("figures", "causes"),
    [
        (["2.00 GiB", "21.50 GiB", "57.10 GiB"], ["gpu-fragmentation"]),
        (["20.00 MiB", "1.80 GiB", "76.80 GiB"], []),
    ],
)
def test_a_gpu_oom_is_judged_by_its_figures(watch, figures, causes):
    run = watch(*job("mixed", "out_of_gpu_memory", *figures), expect=1)
    assert [finding["cause"] for finding in problems(run.report)] == causes
