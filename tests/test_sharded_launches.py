"""Checkpoints of several ranks under real launchers, with kills, and what they cost."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
from harness import ROOT, job
from tensors import assert_same


def torchrun(*options):
    return [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", *options]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"--master-port={server.getsockname()[1]}"


def test_two_nodes_resume_what_one_saved_and_the_watcher_sees_one_phase(start, watch):
    def on_two_nodes(steps):
        options = "--nnodes=2", "--nproc-per-node=1", free_port()
        script = job("sharded_training", steps)[1:]
        second = start(*torchrun(*options, "--node-rank=1"), *script)
        first = watch(*torchrun(*options, "--node-rank=0"), *script)
        assert second.wait() == 0, second.stderr.read()
        return first.counts()[2:]

    script = job("sharded_training", 2)[1:]
    subprocess.run([*torchrun("--nproc-per-node=2", free_port()), *script], check=True)
    losses = [torch.load(f"final-{rank}.pt")["losses"] for rank in (0, 1)]
    assert on_two_nodes(4) == (2, 1)  # the job's own torch.save is the other
    assert_same([torch.load(f"final-{rank}.pt")["losses"][:2] for rank in (0, 1)], losses)
    assert losses[0] != losses[1]
    assert torch.load("final-1.pt")["ema"]["updates"] == 4


def test_a_rank_that_is_killed_or_fails_in_a_save_leaves_a_whole_checkpoint():
    env = {**os.environ, "LD_PRELOAD": str(ROOT / "build" / "libfaults.so")}
    output = subprocess.check_output(job("sharded_crashes", 5), env=env, text=True)
    assert int(output.split()[0]) > 15


def test_memory_stays_bounded_on_saving_and_on_resharding():
    for ranks, action, kind in [(2, "save", "columns"), (3, "resume", "fsdp")]:
        script = job("sharded_footprint", "lowtide", action, kind, 768, "run")[1:]
        subprocess.run([*torchrun(f"--nproc-per-node={ranks}", free_port()), *script], check=True)
        costs = [json.loads(Path(f"cost-{rank}.json").read_text()) for rank in range(ranks)]
        assert max(cost["extra"] for cost in costs) <= 32, (action, costs)
