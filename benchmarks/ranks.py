"""Checkpoints on several ranks, beside torch.distributed.checkpoint."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from measuring import run_parts
from support.faults import PRELOAD
from support.harness import job as test_job

STATE_MIB = 1024

# The sharding saved on two ranks, and each (sharding, ranks) that resumes from it.
PLANS = {
    "fsdp": [("fsdp", 2), ("fsdp", 1), ("fsdp", 3), ("columns", 3)],
    "ddp": [("ddp", 2)],
}


def cost_of(tool: str, action: str, kind: str, ranks: int, layers: int = 60) -> str:
    """The largest memory and time of any rank, measured in fresh processes."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    job = [*test_job("checkpoint/sharded_footprint")[1:], tool, action, kind, str(STATE_MIB), tool]
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    subprocess.run([*launcher, *job, str(layers)], env=env, check=True)
    costs = [json.loads(Path(f"cost-{rank}.json").read_text()) for rank in range(ranks)]
    extra, seconds = (max(cost[name] for cost in costs) for name in ("extra", "seconds"))
    return f"{tool} {extra:6.1f} MiB {seconds:5.1f} s"


def memory() -> None:
    tools = "lowtide", "dcp"
    for saved_as, resumes in PLANS.items():
        for action, kind, ranks in [("save", saved_as, 2), *(("resume", *r) for r in resumes)]:
            costs = [cost_of(tool, action, kind, ranks) for tool in tools]
            print(f"{action:6} {kind:7} on {ranks}:", *costs, sep="   ", flush=True)
        for tool in tools:
            shutil.rmtree(tool)


def many_tensors() -> None:
    for action in ("save", "resume"):
        costs = [cost_of(tool, action, "fsdp", 2, layers=500) for tool in ("lowtide", "dcp")]
        print(f"{action:6}", *costs, sep="   ", flush=True)


def crashes() -> None:
    env = os.environ | PRELOAD
    subprocess.run([*test_job("checkpoint/sharded_crashes"), "1"], env=env, check=True)


if __name__ == "__main__":
    run_parts(__doc__, [memory, many_tensors, crashes])
