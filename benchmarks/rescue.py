"""Measures how reliably an unchanged job is rescued, and that a job that levels off is not.

Set PARALLEL (3); each job takes up to 4 GiB.
"""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from measuring import MiB, run_parts
from support.harness import lowtide, report_of

PARALLEL = int(os.environ.get("PARALLEL", "3"))
LIMIT = 4096  # MiB
RUNS = 30


def build() -> tuple[torch.nn.ModuleList, torch.optim.Optimizer]:
    """The weights and Adam's two moments make 256 MiB."""
    blocks = torch.nn.ModuleList(torch.nn.Linear(591, 591) for _ in range(64))
    return blocks, torch.optim.Adam(blocks.parameters())


def anonymous_mib() -> float:
    _, resident, backed, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - backed) * os.sysconf("SC_PAGE_SIZE") / MiB


def train(pace: float, top: float) -> None:
    """Grows by `pace` MiB a second up to `top`, and goes on for 15 s. A step trains one block."""
    torch.set_num_threads(1)
    blocks, optimizer = build()

    def step(trained: torch.nn.ModuleList) -> None:
        optimizer.zero_grad()
        sum(block(torch.ones(591)).square().mean() for block in trained).backward()
        optimizer.step()
        time.sleep(0.1)

    step(blocks)
    kept: list[bytes] = []
    started = time.monotonic()
    while anonymous_mib() < top:
        step(blocks[len(kept) % 64 :][:1])
        due = pace * (time.monotonic() - started) - len(kept)
        kept += (b"x" * MiB for _ in range(int(min(due, top + 1 - anonymous_mib()))))
    for _ in range(150):
        step(blocks[:1])


def watch(name: str, pace: float, top: float) -> dict[str, Any]:
    job = [sys.executable, __file__, "train", str(pace), str(top)]
    result = lowtide("run", "-o", name, f"--limit={LIMIT}M", "--rescue", "--", *job)
    return {**report_of(name), "code": result.returncode}


def is_rescued(number: int) -> bool:
    pace = 10 * 20 ** (number / (RUNS - 1))
    report = watch(str(number), pace, 2 * LIMIT)
    is_whole = (report["outcome"], report["code"]) == ("rescued", 75)
    if is_whole:
        blocks, optimizer = build()
        blocks.load_state_dict(torch.load(f"{number}/rescue/model.pt"))
        optimizer.load_state_dict(torch.load(f"{number}/rescue/optimizer.pt"))
        is_whole = len(optimizer.state) == len(list(blocks.parameters()))
        shutil.rmtree(f"{number}/rescue")
    share = report["peak_bytes"] / MiB / LIMIT
    print(f"{pace:4.0f} MiB/s: {report['outcome']}, peak {share:.1%} of the limit", flush=True)
    return is_whole


def leaking() -> None:
    with ThreadPoolExecutor(PARALLEL) as pool:
        print(f"rescued and loaded: {sum(pool.map(is_rescued, range(RUNS)))} of {RUNS}")


def levelling() -> None:
    with ThreadPoolExecutor(PARALLEL) as pool:
        reports = list(pool.map(lambda number: watch(str(number), 50, 0.8 * LIMIT), range(6)))
    peak = max(report["peak_bytes"] for report in reports) / MiB / LIMIT
    spared = sum(report["outcome"] == "exited" and not report["rescue"] for report in reports)
    print(f"left alone: {spared} of {len(reports)}, peak {peak:.1%} of the limit")


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"]:
        train(*map(float, sys.argv[2:]))
    else:
        run_parts(__doc__, [leaking, levelling])
