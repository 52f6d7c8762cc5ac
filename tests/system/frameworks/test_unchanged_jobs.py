"""Unchanged jobs under the frameworks that people train with, against their own counts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.harness import job, problems

LAUNCH = [sys.executable, "-m", "accelerate.commands.launch"]
LOOP = job("unchanged/accelerate_loop")[1:]
# `--cpu` starts several processes only through MPI. This goes through torchrun, and so gloo.
ON_TWO = ["--multi_gpu", "--num_processes=2", "--main_process_port=0"]
COMMANDS = {
    "lightning": job("unchanged/lightning_fit"),
    "transformers": job("unchanged/transformers_trainer"),
    "accelerate": [*LAUNCH, "--cpu", "--num_processes=1", *LOOP],
    "accelerate-on-two": [*LAUNCH, *ON_TWO, *LOOP],
    "diffusers": job("unchanged/diffusers_script"),
    "ultralytics": job("unchanged/ultralytics_train"),
}
SAVES_TO_A_BUFFER = {"lightning", "ultralytics"}


def own_counts_in(folder=".", rank=0):
    return json.loads(Path(folder, f"counts-{rank}.json").read_text())


@pytest.mark.parametrize("framework", COMMANDS)
def test_phases_are_the_framework_s_own_and_fix_changes_no_result(watch, framework):
    os.mkdir("alone")
    alone = subprocess.run(COMMANDS[framework], cwd="alone", capture_output=True, text=True)
    assert alone.returncode == 0, alone.stderr
    run = watch(*COMMANDS[framework], flags=["--fix"])

    own_counts = own_counts_in()
    assert own_counts == own_counts_in("alone")  # also the weights resumed from --fix's files
    assert run.counts() == tuple(map(own_counts.get, ("epoch", "validation", "save", "load")))
    assert run.report["steps"] == own_counts["step"]
    assert [row["epoch"] for row in run.report["epochs"]] == list(range(1, own_counts["epoch"] + 1))
    assert problems(run.report) == []
    assert "probe" not in " ".join(run.report["notices"])

    fixes = run.fixes
    if framework in SAVES_TO_A_BUFFER:
        assert "a file object, not a path" in fixes["save-fallback"]["detail"]
    else:
        assert fixes["stream-save"]["count"] >= own_counts["save"]
        declined = fixes.get("save-fallback", {"detail": None})["detail"]
        assert declined is None or re.fullmatch(r".*: small saves come too often[^;]*", declined)


@pytest.mark.parametrize("framework", [name for name in COMMANDS if name != "accelerate-on-two"])
def test_a_rescue_holds_the_model_and_the_optimizer(watch, tmp_path, framework):
    files = tmp_path / "run0/rescue"
    run = watch(*COMMANDS[framework], files, flags=["--limit=900M", "--rescue"], expect=75)
    assert run.report["outcome"] == "rescued"
    assert own_counts_in()["reloaded"]
    assert {file["steps"] for file in run.report["rescue"]["files"]} == {own_counts_in()["step"]}
    assert not list(files.glob("*-2.pt"))
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("reader", ["each", "first"])
def test_ranks_halt_on_one_step_and_are_saved_once(watch, tmp_path, monkeypatch, reader):
    monkeypatch.setenv("READER", reader)
    files = tmp_path / "run0/rescue/rank-0"
    flags = ["--limit=1500M", "--rescue"]
    run = watch(*COMMANDS["accelerate-on-two"], files, flags=flags, expect=75)
    assert run.report["outcome"] == "rescued"
    assert os.listdir(files.parent) == ["rank-0"]
    assert own_counts_in(rank=0) == own_counts_in(rank=1)
    assert own_counts_in()["reloaded"]
    assert "[rank" not in run.stderr  # as torch prefixes a rank's traceback


def test_a_rank_with_weights_of_its_own_is_saved_too(watch):
    command = job("unchanged/split_head", "run0/rescue")
    run = watch(*command, flags=["--limit=1000M", "--rescue"], expect=75)
    assert len({file["steps"] for file in run.report["rescue"]["files"]}) == 1
    for rank in range(2):
        [head] = torch.load(run.folder / f"rescue/rank-{rank}/parameters.pt")
        assert head.shape == (rank + 1,)
