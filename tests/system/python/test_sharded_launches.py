"""Checkpoints of several ranks under real launchers, and what they cost."""

import json
import subprocess
from pathlib import Path

import torch
from support.harness import job, torchrun, two_launchers
from support.tensors import assert_same


def test_two_nodes_resume_what_one_saved_and_the_watcher_sees_one_phase(start, watch):
    def on_two_nodes(steps):
        launchers = two_launchers(job("checkpoint/sharded_training", steps))
        second = start(*launchers[1])
        first = watch(*launchers[0])
        assert second.wait() == 0, second.stderr.read()
        return first.counts()[2:]

    subprocess.run(torchrun(job("checkpoint/sharded_training", 2)), check=True)
    losses = [torch.load(f"final-{rank}.pt")["losses"] for rank in (0, 1)]
    assert on_two_nodes(4) == (2, 1)  # the job's own torch.save is the other
    assert_same([torch.load(f"final-{rank}.pt")["losses"][:2] for rank in (0, 1)], losses)
    assert losses[0] != losses[1]
    assert torch.load("final-1.pt")["ema"]["updates"] == 4


def test_memory_stays_bounded_on_saving_and_on_resharding():
    for ranks, action, kind in [(2, "save", "columns"), (3, "resume", "fsdp")]:
        command = job("checkpoint/sharded_footprint", "lowtide", action, kind, 768, "run")
        subprocess.run(torchrun(command, "--standalone", f"--nproc-per-node={ranks}"), check=True)
        costs = [json.loads(Path(f"cost-{rank}.json").read_text()) for rank in range(ranks)]
        assert max(cost["extra"] for cost in costs) <= 32, (action, costs)
