"""Measures what watching costs and how true it is. Run it on an idle machine with 12 GiB free."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import (
    ROOT,
    MiB,
    cost_so_far,
    interleaved,
    output_of,
    run_parts,
    test_job,
    with_interval,
)

LOWTIDE = os.environ.get("LOWTIDE_PROGRAM", str(Path(sys.executable).with_name("lowtide")))
JOBS = [sys.executable, str(ROOT / "benchmarks" / "jobs.py")]
KNOWN_JOBS = test_job("memory")
WATCH = [LOWTIDE, "run", "--"]
PSUTIL = [*JOBS, "psutil_loop"]


def seconds_of(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def latest_report() -> Any:
    return json.loads(output_of(LOWTIDE, "report", "--format", "json"))


def probe() -> None:
    for per_epoch in ("1000", "10"):
        job = [*JOBS, "steps", per_epoch]
        results = interleaved(
            8,
            {
                "bare": lambda job=job: float(output_of(*job)),
                "watched": lambda job=job: float(output_of(*WATCH, *job)),
            },
        )
        added = [(b - a) * 1e6 for a, b in zip(results["bare"], results["watched"], strict=True)]
        bare = statistics.mean(results["bare"]) * 1e6
        print(f"{per_epoch} steps an epoch: {bare:.0f} us a step, plus {with_interval(added, 1)}")


def wall_time() -> None:
    job = [*JOBS, "training"]

    def memray() -> float:
        with tempfile.TemporaryDirectory() as folder:
            tracer = [sys.executable, "-m", "memray", "run", "--follow-fork", "-o", f"{folder}/out"]
            return seconds_of(*tracer, *job[1:])

    seconds_of(*job)  # fills the page cache
    results = interleaved(
        6,
        {
            "bare": lambda: seconds_of(*job),
            "lowtide": lambda: seconds_of(*WATCH, *job),
            "psutil loop": lambda: seconds_of(*PSUTIL, *job),
            "memray": memray,
        },
    )
    for name, times in results.items():
        ratios = [own / bare for own, bare in zip(times, results["bare"], strict=True)]
        print(f"{name}: {with_interval(times, 2)} s, ratio {with_interval(ratios, 3)}")


def watcher() -> None:
    for layout in ("private", "shared"):
        for name, prefix, part, parts in (
            ("lowtide", WATCH, 30, 8),
            ("psutil loop", PSUTIL, 30, 1),
        ):
            command = [*prefix, *JOBS, "ten_processes", layout, str(part * parts + 1)]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as monitor:
                before, shares, peaks = 0.0, [], []
                for _ in range(parts):
                    time.sleep(part)
                    seconds, peak = cost_so_far(monitor.pid)
                    shares.append(f"{(seconds - before) / part:.2%}")
                    peaks.append(f"{peak:.1f}")
                    before = seconds
            print(f"{layout}, {name}, each {part} s: {', '.join(shares)}; {', '.join(peaks)} MiB")


def accuracy() -> None:
    for way in (
        "inherited",
        "shared_mapping",
        "shared_in_quarters",
        "copied_on_write",
        "private_too",
    ):
        errors = []
        for _ in range(5):
            truth = int(output_of(*WATCH, *KNOWN_JOBS, way))
            errors.append(latest_report()["peak_bytes"] / truth - 1)
        print(f"{way}: worst error in peak_bytes {max(errors, key=abs):+.2%} in {len(errors)} runs")
    for way, epoch in (("brief_spike", None), ("spike_below_an_earlier_one", 1)):
        seen = []
        for _ in range(20):
            output_of(*WATCH, *KNOWN_JOBS, way)
            report = latest_report()
            seen.append((report["epochs"][epoch] if epoch else report)["peak_bytes"] >= 300 * MiB)
        print(f"{way}: seen in {sum(seen)} of {len(seen)} runs")


def ultralytics() -> None:
    output_of(
        *WATCH, sys.executable, str(ROOT / "examples" / "ultralytics_segmentation.py"), "yolo"
    )
    truth, report = json.loads(Path("yolo/truth.json").read_text()), latest_report()
    pairs = zip(report["epochs"], truth.pop("totals"), strict=True)
    errors = [row["total_bytes"] / total - 1 for row, total in pairs]
    print(output_of(LOWTIDE, "report"))
    print(f"its own counts: {truth}; worst error in an epoch's total {max(errors, key=abs):+.2%}")


def week() -> None:
    parse = "import json\nfor line in open('recording.jsonl'): json.loads(line)"
    for seconds_per_epoch in ("60", "2"):
        recording = Path("recording.jsonl")
        with recording.open("w") as file:
            generator = ROOT / "build" / "generate_week"
            subprocess.run([generator, seconds_per_epoch], stdout=file, check=True)
        results = interleaved(
            5,
            {
                "report": lambda: seconds_of(LOWTIDE, "report", ".", "--format", "json"),
                "json.loads": lambda: seconds_of(sys.executable, "-c", parse),
            },
        )
        measure = (
            "import resource, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        peak = int(
            output_of(sys.executable, "-c", measure, LOWTIDE, "report", ".", "--format=json")
        )
        report, peer = (statistics.median(times) for times in results.values())
        print(
            f"epochs of {seconds_per_epoch} s: {recording.stat().st_size / 1e6:.0f} MB, read in "
            f"{report:.2f} s ({report / peer:.2f} of json.loads alone) and {peak / 1024:.0f} MiB"
        )


if __name__ == "__main__":
    run_parts(__doc__, [probe, wall_time, watcher, accuracy, ultralytics, week])
