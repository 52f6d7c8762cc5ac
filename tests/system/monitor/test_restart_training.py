"""--restart, on real training that leaks."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from support.harness import (
    MiB,
    job,
    lowtide,
    problems,
    torchrun,
)


def outcomes(run):
    return [attempt["outcome"] for attempt in run.report["attempts"]]


def test_a_job_that_leaks_three_times_its_limit_finishes_with_the_same_weights(watch):
    run = watch(
        *job("monitor/leaking", "resumable", 768, 3), flags=["--limit=768M", "--restart=60"]
    )
    *early, last = outcomes(run)
    assert (set(early), last) == ({"rescued"}, "exited")
    assert len(early) >= 3
    assert sum(attempt["steps"] for attempt in run.report["attempts"]) == 768
    assert max(attempt["peak_bytes"] for attempt in run.report["attempts"]) < 768 * MiB
    compared = json.loads(lowtide("compare", run.folder, run.folder, "--format=json").stdout)
    assert compared["after"]["peak_bytes"] == max(a["peak_bytes"] for a in run.report["attempts"])
    assert "__main__.kept" in [finding["holder"] for finding in problems(run.report)]

    Path("unlimited").mkdir()
    unlimited = subprocess.check_output(
        job("monitor/leaking", "resumable", 768, 0), cwd="unlimited"
    )
    assert run.stdout == unlimited.decode()


@pytest.mark.parametrize("seed", ["0", "none"])
def test_a_job_that_starts_over_is_not_restarted_twice(watch, seed):
    command = job("monitor/leaking", "resumable", 10**6, 2, "forget", seed)
    run = watch(*command, flags=["--limit=700M", "--restart=5"], expect=75)
    assert outcomes(run) == ["rescued", "rescued"]
    assert "did not resume" in run.stderr


def test_an_unchanged_job_finishes_from_its_own_periodic_checkpoints(watch):
    run = watch(*job("monitor/leaking", "periodic", 300, 2), flags=["--limit=700M", "--restart=9"])
    *early, last = outcomes(run)
    assert (set(early), last) == ({"rescued"}, "exited")
    os.remove("last.pt")
    assert run.stdout == subprocess.check_output(
        job("monitor/leaking", "periodic", 300, 0), text=True
    )


@pytest.mark.parametrize("resume", ["never", "only_pretrained"])
def test_an_unchanged_job_that_starts_over_is_ended_before_it_saves(watch, resume):
    command = job("monitor/leaking", "periodic", 10**6, 2, resume)
    run = watch(*command, flags=["--limit=700M", "--restart=5"], expect=75)
    assert outcomes(run) == ["rescued", "rescued"]
    assert "did not resume" in run.stderr
    assert not run.report["steps"]
    assert torch.load("last.pt")["step"] > 0


def test_ranks_stop_on_one_step_and_restart_whatever_the_launcher_s_code(watch):
    command = torchrun(job("monitor/leaking", "ranks", 10**6))
    run = watch(*command, flags=["--limit=1500M", "--restart=1"], expect=75)
    assert outcomes(run) == ["rescued", "rescued"]
    first, again, second, also = (int(line.split()[1]) for line in run.stdout.splitlines())
    assert first == again
    assert second == also == first + run.report["steps"]
