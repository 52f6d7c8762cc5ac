"""The samples of the README, the tutorial and the guides run, and print what the pages quote.

The guide to LoRA needs peft, so its test is in tests/system/frameworks.
"""

import os
import shutil
from pathlib import Path

import lowtide
import pytest
import torch
from support.harness import DATA, JOBS, free_port, problems, report_of
from support.harness import lowtide as program
from support.manual.pages import PAGES
from support.manual.samples import assert_quotes, run_page, shell, stand_in

LEAKING = JOBS / "monitor/manual_leaking.py"


def follow(page):
    """Runs the page, checks its quotes, and returns the names that its samples define."""
    names, output = run_page(page)
    assert_quotes(page, output)
    return names


def causes_in(folder):
    return [finding["cause"] for finding in problems(report_of(folder))]


@pytest.fixture
def gpu_of_24_gib(card, monkeypatch):
    for name, value in card(24 * 1024).variables.items():
        monkeypatch.setenv(name, value)


def test_the_readme():
    follow("README.md")


def test_the_tutorial():
    follow("tutorial.md")
    assert (causes_in("before"), causes_in("after")) == (["retained-objects"], [])
    assert torch.load("model.pt", mmap=True)["0.weight"].dtype == torch.float16
    os.remove("model.pt")


@pytest.mark.simulated
@pytest.mark.usefixtures("gpu_of_24_gib")
def test_cuda_out_of_memory():
    assert follow("guides/cuda-out-of-memory.md")["total"] > 0


def test_killed_while_saving():
    names = follow("guides/killed-while-saving.md")
    assert (causes_in("plain"), causes_in("fixed")) == (["save-spike"], [])
    assert lowtide.load("export.safetensors")["qkv"].shape == (192, 64)
    assert names["checkpoints"].resume(names["state"]) == 20


def test_ram_grows():
    shutil.copy(LEAKING, "train.py")
    follow("guides/ram-grows.md")
    assert "PSS" in Path("report.md").read_text()


@pytest.mark.simulated
@pytest.mark.usefixtures("gpu_of_24_gib")
def test_dies_in_validation():
    names = follow("guides/dies-in-validation.md")
    assert names["score"] > 0
    assert names["pipe"].unet is names["unet"]
    assert len(names["images"]) == 1


def test_clusters(monkeypatch):
    """On one node. The first command gets a job that leaks, and the rest the page's own script."""
    page = PAGES["guides/clusters.md"]
    one_node, *slurm = (commands for _, _, commands in page.blocks("sh"))
    shutil.copy(LEAKING, "train.py")
    assert_quotes("guides/clusters.md", shell(one_node))

    ((_, _, script),) = page.blocks("python")
    Path("train.py").write_text(script)
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("SLURM_NNODES", "1")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "2")
    shell("".join(slurm))
    assert len(report_of("runs/1234-0")["ranks"]) == 2
    assert lowtide.load("checkpoints/step-000000200.pt")["model"].keys() == {"weight", "bias"}


def test_windows(monkeypatch):
    """A script stands in for the batch file; tests/system/windows runs real ones under Wine."""
    stand_in("train.py")
    Path("start-ui.bat").write_text("#!/bin/sh\npython train.py\n")
    Path("start-ui.bat").chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    run_page("guides/windows.md")
    assert report_of()["phase_counts"]["epoch"] == 8
    assert_quotes("guides/windows.md", program("report", DATA / "format-1-windows").stdout)
