"""`lowtide fit` gives each rank's peak, for jobs that use NCCL."""

import re
from pathlib import Path

import pytest
from support.fitting import fit
from support.harness import MiB, job, python, torchrun

pytestmark = pytest.mark.simulated

LAYER = 64 * MiB  # of jobs/sharded_layers.py
MODEL = 8 * LAYER
ROW = 4096 * 4
WORKSPACES = 20 * MiB  # at most, for cuBLAS


def answer(command, *, expect, gpu="A100-40G"):
    return fit("--gpu", gpu, "-o", "out", "--", *command, expect=expect)


def peaks_of(report):
    return {device["device"]: device["allocated_bytes"] for device in report["fit"]["devices"]}


def log():
    return Path("out/run-01/output.log").read_text()


def last_steps():
    """Each rank's last step, and the peak that torch gave it then."""
    lines = re.findall(r"rank (\d) step (\d+) peak (\d+)", log())
    return {f"cuda:{rank}": (int(step), int(peak)) for rank, step, peak in lines}


def test_ddp_ranks_have_their_own_peaks_and_end_on_the_same_step(monkeypatch):
    monkeypatch.setenv("SETTLE_LATE", "1")
    report = answer(torchrun(job("sharded_layers", "ddp", 1, 16384)), expect=0)
    first, second = peaks_of(report).values()
    # Weights, DDP's buckets, gradients, and Adam's two moments.
    assert 0 <= first - 5 * MODEL <= WORKSPACES
    # As backward starts: no gradients yet but one layer's, 8 saved inputs, and two gradients of
    # that size, one of which is the sum's, made contiguous.
    by_hand = 4 * MODEL + LAYER + 10 * 16384 * ROW + 7 * MiB
    assert 0 <= second - by_hand <= WORKSPACES
    step = last_steps()["cuda:0"][0]
    assert step > 8
    assert last_steps() == {"cuda:0": (step, first), "cuda:1": (step, second)}
    assert report["fit"]["peak"]["device"] == "cuda:1"
    assert report["fit"]["nccl_bytes"] == 544 * MiB


def test_fsdp_ranks_hold_a_share_each():
    report = answer(torchrun(job("sharded_layers", "fsdp", 1, 1)), expect=0)
    # At the second layer's backward: half of the weights and moments, and of 6 layers' gradients;
    # and, whole, its weights and gradient, the next layer's weights and the last reduction's input.
    by_hand = (3 * MODEL + 6 * LAYER) // 2 + 4 * LAYER
    assert [0 <= peak - by_hand <= WORKSPACES for peak in peaks_of(report).values()] == [True] * 2


def test_one_rank_that_runs_out_decides_and_the_others_still_get_their_peaks():
    report = answer(torchrun(job("sharded_layers", "ddp", 1, 16384)), gpu="4G", expect=1)
    assert report["gpu_memory"]["device"] == "cuda:1"
    peaks = peaks_of(report)
    assert 0 <= peaks["cuda:0"] - 5 * MODEL <= WORKSPACES
    assert peaks["cuda:1"] > 4096 * MiB


def test_a_job_that_leaves_no_room_for_nccl_does_not_fit():
    code = """
        import torch, torch.distributed as dist
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        taken = torch.empty(torch.cuda.mem_get_info()[0] - 2**26, dtype=torch.uint8, device="cuda")
        dist.all_reduce(torch.ones(1, device="cuda"))
    """
    assert answer(python(code), expect=1)["fit"]["verdict"] == "too-large"


def test_collectives_carry_known_values_and_spread_unknown_ones():
    """The master's name does not resolve, as on a machine other than the one it was meant for."""
    options = ("--nproc-per-node=3", "--master-addr=cluster.invalid")
    report = answer(torchrun(job("collectives"), *options), expect=0)
    [doubt] = report["fit"]["doubts"]
    lines = Path(job("collectives")[1]).read_text().splitlines()
    assert "int(count)" in lines[int(doubt["location"].rpartition(":")[2]) - 1]


def test_several_machines_are_refused_at_once():
    report = answer(torchrun(job("collectives"), "--nnodes=2"), expect=2)
    assert "--nnodes 1" in report["fit"]["reason"]
