"""Runs a job until it is rescued, and checks what was saved."""

import os
import re

import torch

from support.harness import state_of
from support.jobs.monitor.leaking import Training

RESCUE = ["--limit", "700M", "--rescue"]


def rescued(watch, *command, **options):
    run = watch(*command, flags=RESCUE, expect=75, **options)
    assert run.report["outcome"] == "rescued"
    assert {state_of(process["pid"]) for process in run.report["processes"]} == {None}
    return run


def assert_holds_the_state_of_that_step(run):
    """Loads the rescue with the lines of code that the report prints."""
    loaded = Training(seed=1)
    lines = re.findall(r"^    (\w+\.load_state_dict.*)", run.stderr, re.MULTILINE)
    exec("\n".join(lines), {"torch": torch, **loaded.state})

    expected = Training()
    [steps] = {file["steps"] for file in run.report["rescue"]["files"]}
    for _, batch in zip(range(steps), expected.epochs(), strict=False):
        expected.step(batch)
    assert loaded.scheduler.state_dict() == expected.scheduler.state_dict()
    for states in (
        lambda training: training.optimizer.state_dict()["state"],
        lambda training: training.model.state_dict(),
    ):
        assert_identical(states(loaded), states(expected))


def befallen(watch, mishap, *command, expect, flags=("--rescue",), env=os.environ):
    """Runs a job of jobs/rescued with `mishap` as its $MISHAP (see mishaps.py there), in a process
    group that the job may signal."""
    env = {**env, "MISHAP": mishap}
    return watch(*command, flags=flags, expect=expect, env=env, start_new_session=True)


def load_lines(run):
    """The lines of Python that the closing report prints."""
    pattern = r"^    (import .*|.*(?:torch|lowtide)\.load\(.*)"
    return re.findall(pattern, run.stderr, re.MULTILINE)


def assert_identical(resumed, unbroken):
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
