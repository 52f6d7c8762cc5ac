"""--rescue, for a job that polls and for one that is unchanged."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support.harness import MiB, job, lowtide, python
from support.rescues import assert_holds_the_state_of_that_step, rescued


def test_an_unchanged_job_is_saved_and_stopped(watch):
    script = shlex.join(job("monitor/leaking", "unchanged")) + "; touch published"
    run = rescued(watch, "sh", "-c", script)
    expected = {"model.pt", "optimizer.pt", "scheduler.pt", "loader.pt", "random-torch.pt"}
    assert expected <= set(os.listdir(run.folder / "rescue"))
    assert_holds_the_state_of_that_step(run)
    assert run.stdout == "cleaned up\n"
    assert run.report["peak_bytes"] < 700 * MiB
    assert not Path("published").exists()
    assert lowtide("verify", run.folder / "rescue").returncode == 0
    for form in ("markdown", "html"):
        assert "rescue/model.pt" in lowtide("report", run.folder, "--format", form).stdout


def test_a_job_that_polls_saves_its_own_way(watch):
    run = rescued(watch, *job("monitor/leaking", "resumable", 10**6, 2))
    assert run.report["rescue"]["by_job"]
    assert run.report["rescue"]["alarm"]["threat"] == "flag"
    assert lowtide("verify", "checkpoints").returncode == 0
    assert not (run.folder / "rescue").exists()


def test_a_job_with_no_steps_is_ended_at_the_limit(watch):
    run = watch(*job("monitor/memory", "leak"), flags=["--limit", "100M", "--rescue"], expect=124)
    assert (run.report["outcome"], run.report["rescue"]) == ("over-limit", None)
    assert run.report["not_rescued"]["reason"] == "no-step"


def test_without_rescue_polling_does_nothing(watch):
    code = (
        "import lowtide, sys; print(lowtide.should_stop(), 'torch' in sys.modules); lowtide.stop()"
    )
    alone = subprocess.run(python(code), capture_output=True, text=True)
    assert (alone.returncode, alone.stdout) == (75, "False False\n")
    assert watch(*python(code), expect=75).report["outcome"] == "exited"


@pytest.mark.parametrize("flag", [["--rescue"], ["--restart", "2"], ["--fix"]])
def test_acting_needs_the_probe(flag):
    result = lowtide("run", *flag, "--no-probe", "--", "true")
    assert (result.returncode, "--no-probe" in result.stderr) == (125, True)
