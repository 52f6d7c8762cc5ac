"""--rescue on SIGTERM and on a GPU OOM: a plain loop resumes as if nothing had happened."""

import shlex
from pathlib import Path

import pytest
import torch
from support.harness import job, python
from support.jobs.rescued.plain_loop import train
from support.rescues import assert_identical, befallen, load_lines

LOOP = job("rescued/plain_loop")


def assert_resumes_exactly(run, *options):
    assert_identical(train(options, load_lines(run), seed=1), train(options))
    assert (run.report["not_rescued"], run.report["rescue"]["not_saved"]) == (None, [])
    assert run.report["phase_counts"].get("save", 0) == 0


def test_sigterm_to_every_process_is_put_off_until_the_step_is_over(watch):
    run = befallen(watch, "slurm@forward:43", *LOOP, "workers", "handler", expect=3)
    assert run.stdout == "handled\n"
    assert run.report["rescue"]["trigger"] == "sigterm"
    assert "Traceback" not in run.stderr
    assert_resumes_exactly(run)


def test_sigterm_to_lowtide_reaches_a_trainer_that_validates_below_a_shell(watch):
    script = shlex.join([*LOOP, "validates"]) + "; touch published"
    run = befallen(watch, "watcher@validation:12", "sh", "-c", script, expect=143)
    assert "taken from the job's backup" in " ".join(run.stderr.split())
    assert not Path("published").exists()
    assert_resumes_exactly(run, "validates")


def test_an_oom_in_a_forward_pass_is_rewound_to_the_step_s_start(watch):
    run = befallen(watch, "oom@forward:34", *LOOP, expect=1)
    assert (run.report["outcome"], run.report["rescue"]["trigger"]) == ("gpu-oom", "gpu-oom")
    assert_resumes_exactly(run)


@pytest.mark.parametrize(
    ("point", "reason"), [("optimizer", "in-update"), ("between", "between-updates")]
)
def test_a_half_made_step_is_not_saved(watch, point, reason):
    run = befallen(watch, f"oom@{point}:5", *LOOP, expect=1)
    assert run.report["not_rescued"]["reason"] == reason
    assert run.report["not_rescued"]["text"][:40] in run.stderr
    assert not (run.folder / "rescue").exists()


@pytest.mark.parametrize(
    ("ending", "expect", "reason"),
    [("pass", 0, "not-needed"), ("raise KeyError", 1, "other-ending")],
)
def test_an_ending_that_brings_no_rescue_has_its_reason(watch, ending, expect, reason):
    code = f"""
        from support.jobs.rescued.plain_loop import train
        train()
        {ending}
    """
    run = watch(*python(code), flags=["--rescue"], expect=expect)
    assert (run.report["rescue"], run.report["not_rescued"]["reason"]) == (None, reason)


def catching_its_oom(watch, card, handler):
    code = f"""
        import sys, torch
        def main():
            model = torch.nn.Linear(4, 4, device="cuda")
            optimizer = torch.optim.SGD(model.parameters())
            for rows in (1, 1, 1, 2**36):
                model(torch.ones(rows, 4, device="cuda")).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        try:
            main()
        except torch.OutOfMemoryError:
            {handler}
        sys.exit(2)
    """
    report = watch(*python(code), flags=["--rescue"], expect=2, env=card(1024).env).report
    assert report["outcome"] == "gpu-oom"
    return report


def test_a_job_that_catches_its_oom_only_to_exit_is_saved(watch, card):
    """Hydra wraps a job's main function in this way."""
    files = catching_its_oom(watch, card, "sys.exit(2)")["rescue"]["files"]
    assert {("model", 3), ("optimizer", 3)} <= {(file["role"], file["steps"]) for file in files}


def test_a_job_that_catches_its_oom_and_fails_later_is_not_saved(watch, card):
    assert catching_its_oom(watch, card, "pass")["not_rescued"]["reason"] == "caught"


def test_an_average_that_was_being_updated_is_left_out_and_named(watch):
    run = befallen(watch, "oom@average:5", *LOOP, expect=1)
    [omission] = run.report["rescue"]["not_saved"]
    assert (omission["what"], omission["reason"]) == ("listed", "in-average")
    assert torch.load(run.folder / "rescue/model.pt")


def test_the_jobs_of_a_sweep_stage_apart_and_clear_only_old_leftovers(watch):
    code = """
        import os
        from _lowtide_probe.rescue.writing import staging_in
        os.makedirs("runs/.lowtide-rescue-killed/part")
        os.utime("runs/.lowtide-rescue-killed", (0, 0))
        with staging_in("runs", "slow") as slow:
            with staging_in("runs", "fast"):
                pass
            print(os.listdir("runs") == [os.path.basename(slow)])
    """
    assert watch(*python(code), flags=["--rescue"]).stdout == "True\n"
    assert not list(Path("runs").iterdir())
