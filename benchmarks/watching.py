"""Measures what watching costs and how accurate it is. Needs an idle machine with 12 GiB free."""

import json
import os
import resource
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
    with_interval,
)
from support.harness import BUILD
from support.harness import job as test_job

LOWTIDE = os.environ.get("LOWTIDE_PROGRAM", str(Path(sys.executable).with_name("lowtide")))
JOBS = [sys.executable, str(ROOT / "benchmarks" / "jobs.py")]
KNOWN_JOBS = test_job("monitor/memory")
WATCH = [LOWTIDE, "run", "--"]
PSUTIL = [*JOBS, "psutil_loop"]
PIPES: dict[str, Any] = {
    "stdin": subprocess.PIPE,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.DEVNULL,
}


def seconds_of(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def latest_report() -> Any:
    return json.loads(output_of(LOWTIDE, "report", "--format", "json"))


def cost_of(*command: str) -> tuple[float, float, int]:
    """Processor seconds, peak MiB and bytes of output. A child's peak starts at its parent's."""
    measure = (
        "import os, sys; *_, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-S", "-c", measure, *command], capture_output=True)
    seconds, peak = map(float, done.stderr.split())
    return seconds, peak, len(done.stdout)


def print_reports(recording: Path) -> None:
    parse = f"import json\nfor line in open('{recording}'): json.loads(line)"
    peer = statistics.median(cost_of(sys.executable, "-c", parse)[0] for _ in range(3))
    print(f"  recording: {recording.stat().st_size / 1e6:.2f} MB; json.loads takes {peer:.2f} s")
    for name in ("text", "json", "markdown", "html"):
        costs = [cost_of(LOWTIDE, "report", str(recording), "--format", name) for _ in range(3)]
        seconds, peak, size = map(statistics.median, zip(*costs, strict=True))
        print(f"  {name}: {seconds:.2f} s, {peak:.0f} MiB, {size / 1e3:.0f} kB")


def latest_recording() -> Path:
    return max(Path("lowtide-runs").iterdir()) / "recording.jsonl"


def cost_in_windows(pid: int, length: int, count: int) -> str:
    before, shares, peaks = cost_so_far(pid)[0], [], []
    for _ in range(count):
        time.sleep(length)
        seconds, peak = cost_so_far(pid)
        shares.append(f"{(seconds - before) / length:.2%}")
        peaks.append(f"{peak:.1f}")
        before = seconds
    return f"each {length} s: {', '.join(shares)}; {', '.join(peaks)} MiB"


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
                print(f"{layout}, {name}, {cost_in_windows(monitor.pid, part, parts)}")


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
            kernel_total = int(output_of(*WATCH, *KNOWN_JOBS, way))
            errors.append(latest_report()["peak_bytes"] / kernel_total - 1)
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
    own_counts, report = json.loads(Path("yolo/truth.json").read_text()), latest_report()
    pairs = zip(report["epochs"], own_counts.pop("totals"), strict=True)
    errors = [row["total_bytes"] / total - 1 for row, total in pairs]
    print(output_of(LOWTIDE, "report"))
    worst = max(errors, key=abs)
    print(f"its own counts: {own_counts}; worst error in an epoch's total {worst:+.2%}")


def week() -> None:
    for seconds_per_epoch in ("60", "2"):
        recording = Path("recording.jsonl")
        with recording.open("w") as file:
            generator = BUILD / "generate_week"
            subprocess.run([generator, seconds_per_epoch], stdout=file, check=True)
        print(f"epochs of {seconds_per_epoch} s")
        print_reports(recording)


def crowd() -> None:
    """200 processes, under the usual limit on descriptors."""
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    for job in ("forked_crowd", "probed_crowd"):
        for name, prefix, windows in (("psutil loop", PSUTIL, 1), ("lowtide", WATCH, 4)):
            with subprocess.Popen([*prefix, *JOBS, job], **PIPES) as monitor:
                kernel_total = int(monitor.stdout.readline())
                print(f"{job}, {name}: {cost_so_far(monitor.pid)[0]:.2f} s during start-up")
                print(f"  then {cost_in_windows(monitor.pid, 30, windows)}")
                print(f"  {len(os.listdir(f'/proc/{monitor.pid}/fd'))} descriptors")
                monitor.communicate()
        error = latest_report()["peak_bytes"] / kernel_total - 1
        print(f"  peak_bytes is off by {error:+.2%} of {kernel_total / MiB:.0f} MiB")
        print_reports(latest_recording())


def crowd_spikes() -> None:
    output_of(*WATCH, *JOBS, "spiking_crowd", "20")
    rises = [row["peak_bytes"] - row["total_bytes"] for row in latest_report()["epochs"]]
    print(f"seen in {sum(rise > 285 * MiB for rise in rises)} of {len(rises)} epochs")


def many_epochs() -> None:
    count, leak = 10_000, 30_000
    for name, prefix in (("psutil loop", PSUTIL), ("lowtide", WATCH)):
        started = time.perf_counter()
        command = [*prefix, *JOBS, "many_epochs", str(count), str(leak)]
        with subprocess.Popen(command, **PIPES) as monitor:
            monitor.stdout.readline()
            (seconds, peak), wall = cost_so_far(monitor.pid), time.perf_counter() - started
            monitor.communicate()
        print(f"{name}: {seconds / wall:.2%} of {wall:.0f} s, {peak:.1f} MiB")
    report = latest_report()
    rates = [(finding["cause"], finding["bytes_per_epoch"]) for finding in report["findings"]]
    print(f"  {report['phase_counts']['epoch']} of {count} epochs, {len(report['epochs'])} rows")
    print(f"  a leak of {leak} bytes an epoch is found as {rates}")
    print_reports(latest_recording())


if __name__ == "__main__":
    run_parts(
        __doc__,
        [probe, wall_time, watcher, accuracy, ultralytics, week, crowd, crowd_spikes, many_epochs],
    )
