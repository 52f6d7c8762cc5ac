"""`lowtide isolate` on real training."""

import os
from pathlib import Path

import pytest
from support.experiments import result_of, verdicts
from support.harness import MiB, job

TRAINING_INPUTS = {"workers": "2", "cache": "1", "augment": "1", "log": "1"}


def train(leak, names=TRAINING_INPUTS):
    inputs = [word for name in names for word in ("--vary", name, "0", TRAINING_INPUTS[name])]
    command = job(
        "monitor/inputs", "--out={run_dir}", f"--leak={leak}", *(f"--{n}={{{n}}}" for n in names)
    )
    return result_of(["isolate", *inputs, "--epochs", "8", "--format", "json", "--", *command])


def test_one_culprit_among_four_inputs():
    result = train("augment")
    assert (result["reproduced"], result["culprits"]) == (True, ["augment"])
    assert list(verdicts(result).items()) == [
        ("workers+cache+augment+log", "problem"),
        ("", "healthy"),
        ("workers", "healthy"),
        ("cache", "healthy"),
        ("augment", "problem"),
        ("log", "healthy"),
        ("workers+cache+log", "healthy"),
    ]
    runs = {"+".join(run["restored"]): run for run in result["runs"]}
    assert runs["cache"]["peak_bytes"] > runs[""]["peak_bytes"] + 64 * MiB
    assert runs["augment"]["growth"]["bytes_per_epoch"] == pytest.approx(48 * MiB, rel=0.25)
    for run in result["runs"]:
        assert (run["outcome"], run["epoch_count"]) == ("stopped", 8)
        assert os.listdir(Path(run["folder"], "run_dir")) == ["last.pt"]


def test_a_pair_that_leaks_only_together():
    result = train("workers+log", ["workers", "cache", "log"])
    assert (result["culprits"], result["sets"]) == (["workers", "log"], [["workers", "log"]])
    assert "`workers` and `log` together" in result["conclusion"]


def test_none_to_blame():
    result = train("always")
    assert (result["reproduced"], result["culprits"]) == (True, [])
    assert list(verdicts(result).values()) == ["problem", "problem"]
    assert "none of the inputs is to blame" in result["conclusion"]


def test_not_reproduced():
    result = train("never")
    assert (result["reproduced"], result["culprits"], result["conclusive"]) == (False, [], True)
    assert list(verdicts(result).values()) == ["healthy"]
    assert "not reproduced" in result["conclusion"]
