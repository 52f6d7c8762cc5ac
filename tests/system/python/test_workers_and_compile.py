"""Phases of jobs that start loader workers in each way, or use `torch.compile`."""

import subprocess

import pytest
from support.harness import job


@pytest.mark.parametrize(
    ("loop", "workers"), [("forked_workers", 12), ("spawned_workers", 4), ("forkserver_workers", 4)]
)
def test_workers_are_found(watch, loop, workers):
    run = watch(*job("monitor/loops", loop))
    assert run.counts() == (3, 3, 3, 1)
    roles = [process["role"] for process in run.report["processes"]]
    assert roles.count("trainer") == 1
    assert workers / 2 <= roles.count("worker") <= workers  # some may end between samples
    assert all(row["workers_bytes"] > 0 for row in run.report["epochs"])
    assert "left processes" not in run.stderr
    assert any(
        "heap_used" in message for message in run.records("probe") if message["role"] == "worker"
    )


def test_torch_compile_gets_no_new_graph_break(watch):
    unwatched = subprocess.check_output(job("monitor/compiled"), text=True)
    run = watch(*job("monitor/compiled"))
    assert run.stdout == unwatched
    assert (run.counts(), run.report["steps"]) == ((2, 0, 1, 0), 12)
