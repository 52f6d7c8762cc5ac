"""How reliably an unchanged job is rescued, and that a job that levels off is left alone."""

import os
import shutil
import sys
import time
from pathlib import Path

import torch
from measuring import count_of, scaled, side_by_side, table
from support.harness import MiB, lowtide, report_of

LIMIT = 2048  # MiB
PLATEAU = 0.8 * LIMIT
# In MiB a second
LEAKS = [40, 50, 70, 90, 120, 150, 175, 200]
WARM_UPS = [50, 60]


def build() -> tuple[torch.nn.ModuleList, torch.optim.Optimizer]:
    """The weights and Adam's two moments make 256 MiB."""
    blocks = torch.nn.ModuleList(torch.nn.Linear(591, 591) for _ in range(64))
    return blocks, torch.optim.Adam(blocks.parameters())


def anonymous_mib() -> float:
    _, resident, backed, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - backed) * os.sysconf("SC_PAGE_SIZE") / MiB


def train(pace: float, top: float) -> None:
    """Grows by `pace` MiB a second up to `top`, and goes on for 10 s. A step trains one block."""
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
    for _ in range(100):
        step(blocks[:1])


def files_load(folder: Path) -> bool:
    blocks, optimizer = build()
    blocks.load_state_dict(torch.load(folder / "model.pt"))
    optimizer.load_state_dict(torch.load(folder / "optimizer.pt"))
    return len(optimizer.state) == len(list(blocks.parameters()))


def trial(plan: tuple[float, float]) -> tuple[bool, float]:
    """Whether lowtide did the right thing, and the peak as a share of the limit."""
    pace, top = plan
    folder, job = Path(f"{pace}-{top}"), [sys.executable, __file__, str(pace), str(top)]
    code = lowtide("run", "-o", folder, f"--limit={LIMIT}M", "--rescue", "--", *job).returncode
    report = report_of(folder)
    if top > LIMIT:
        is_right = (report["outcome"], code) == ("rescued", 75) and files_load(folder / "rescue")
    else:
        is_right = code == 0 and not report["rescue"]
    shutil.rmtree(folder)
    return is_right, report["peak_bytes"] / MiB / LIMIT


def row(label: str, verdict: str, trials: list[tuple[bool, float]]) -> list[str]:
    answers, peaks = zip(*trials, strict=True)
    return [label, f"{count_of(answers)} {verdict}", f"{min(peaks):.0%} to {max(peaks):.0%}"]


def rescue() -> str:
    warm_ups, leaks = scaled(WARM_UPS, WARM_UPS[-1:]), scaled(LEAKS, LEAKS[-1:])
    plans = [(pace, PLATEAU) for pace in warm_ups] + [(pace, 2 * LIMIT) for pace in leaks]
    trials = side_by_side(trial, plans, at_once=4)
    levelled, leaked = trials[: len(warm_ups)], trials[len(warm_ups) :]
    rows = [
        row(f"leaks {leaks[0]} to {leaks[-1]} MiB/s", "rescued, with files that load", leaked),
        row(f"grows to {PLATEAU / LIMIT:.0%} of the limit, and stays", "left alone", levelled),
    ]
    return table(["The job", "Result", "Peak, of the limit"], rows)


if __name__ == "__main__":
    train(*map(float, sys.argv[1:]))
