"""Compares `lowtide fit` with the GPU in this machine: each job runs on it, and simulated."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from fit_jobs import SOURCES, UNPUBLISHED, Job, Peaks, comparison, simulate
from support.gpu import USE_REAL
from support.harness import LOWTIDE, MiB


def measure(job: Job) -> tuple[Peaks, str]:
    """The peaks on the real GPU, and its context or else the job's error."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "peaks.json")
        done = subprocess.run([*job.command, result], env=job.env, capture_output=True, text=True)
        if done.returncode != 0:
            return Peaks(), done.stderr.strip().rpartition("\n")[2].partition(". ")[0]
        peaks = json.loads(result.read_text())
    return Peaks(peaks["allocated"], peaks["reserved"]), f"{peaks['context'] / MiB:,.0f}"


def twin_of(name: str, capacity: int) -> str:
    """The card's name if `fit` knows it, and otherwise its size."""
    for choice in (name, f"{name} {round(capacity / 2**30)}G"):
        with tempfile.TemporaryDirectory() as folder:
            command = [LOWTIDE, "fit", "--gpu", choice, "-o", f"{folder}/fit", "--", "true"]
            if "--gpu" not in subprocess.run(command, capture_output=True, text=True).stderr:
                return choice
    return f"{capacity // MiB}M"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of jobs' names")
    words = parser.parse_args().only
    if not USE_REAL:
        sys.exit("This needs a real GPU: run `make test-gpu-simulator`.")
    jobs = [job for source in SOURCES for job, _ in source.measured] + UNPUBLISHED
    jobs = [job for job in jobs if any(word in job.name for word in words)]

    card = torch.cuda.get_device_properties(0)
    twin = twin_of(card.name, card.total_memory)
    print(f"{card.name}, {card.total_memory // MiB:,} MiB, torch {torch.__version__}.")
    print(f"Simulated with --gpu '{twin}'. A miss is in bold.\n")
    rows = []
    with ThreadPoolExecutor(max(1, min(4, len(os.sched_getaffinity(0)) // 2))) as pool:
        # These jobs write only temporary files, and a rented container may allow no sandbox.
        answers = [pool.submit(simulate, job, twin, "--allow-writes") for job in jobs]
        for job, answer in zip(jobs, answers, strict=True):
            real, context = measure(job)
            simulated, remark = answer.result()
            rows.append(([job.name + f" ({remark})" * bool(remark), context], real, simulated))
            print(rows[-1], file=sys.stderr)  # a rented machine may be taken away mid-run
    print(comparison(["Job", "Context, MiB"], rows))


if __name__ == "__main__":
    main()
