"""How accurate watching is, what the watcher costs, and how long a week's report takes."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
from measuring import (
    JOBS,
    count_of,
    interleaved,
    mean_seconds,
    output_of,
    ratio,
    scaled,
    side_by_side,
    table,
)
from support.harness import BUILD, LOWTIDE, MiB, Run, job

SHARINGS = ["inherited", "shared_mapping", "shared_in_quarters", "copied_on_write", "private_too"]
MEASURE = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)
print("", used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(status != 0)
"""


def error_of_peak(sharing: str) -> float:
    run = Run(Path(sharing), job("monitor/memory", sharing))
    return run.report["peak_bytes"] / int(run.stdout) - 1


def sees_spike(number: int) -> bool:
    """The spike is in the second epoch, where the kernel's high-water mark cannot show it."""
    run = Run(Path(f"spike-{number}"), job("monitor/memory", "spike_below_an_earlier_one"))
    return run.report["epochs"][1]["peak_bytes"] >= 300 * MiB


def accuracy() -> str:
    errors = side_by_side(error_of_peak, scaled(SHARINGS, SHARINGS[:1]), 2)
    seen = side_by_side(sees_spike, range(scaled(10, 1)), 2)
    rows = [
        [
            f"Four workers share 1 GiB with their parent, in {len(errors)} ways",
            f"The peak is off by {max(map(abs, errors)):.2%} at worst",
        ],
        ["300 MiB for 100 ms, below an earlier peak", f"Seen in {count_of(seen)} runs"],
    ]
    return table(["Job", "Result"], rows)


def processor_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def peak_mib(process: psutil.Process) -> float:
    """With the private pages of lowtide's signal sentinel."""
    sentinels = [child for child in process.children() if child.name() == "signal-witness"]
    status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
    return (peak + sum(child.memory_full_info().uss for child in sentinels)) / MiB


def watcher() -> str:
    """The psutil loop runs lowtide, which runs the job, so that both watch the same processes."""
    window, mib, forks = scaled(30, 2), scaled(8192, 1024), scaled(200, 20)
    jobs = {
        f"10 processes hold {mib // 1024} GiB": ["private_workers", "10", str(mib)],
        f"{forks} forks share 640 MiB": ["sharing_forks", str(forks), "640"],
    }
    monitors = {}
    with contextlib.ExitStack() as stack:
        for label, arguments in jobs.items():
            command = [*JOBS, "psutil_loop", LOWTIDE, "run", "--", *JOBS, *arguments]
            loop = psutil.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            stack.enter_context(loop)
            assert loop.stdout.readline(), f"{label}: the job did not start"
            monitors[label, "lowtide"] = loop.children()[0]
            monitors[label, "a psutil loop"] = loop
        rows = {key: list(key) for key in monitors}
        for _ in range(2):
            before = {key: processor_seconds(monitor) for key, monitor in monitors.items()}
            time.sleep(window)
            for key, monitor in monitors.items():
                rows[key].append(f"{(processor_seconds(monitor) - before[key]) / window:.1%}")
        for key, monitor in monitors.items():
            rows[key].append(f"{peak_mib(monitor):.1f}")
    headings = ["Job", "Watcher", f"Share of a core, first {window} s", f"Next {window} s", "MiB"]
    return table(headings, rows.values())


def cost_of(*command: str) -> tuple[float, float]:
    """Processor seconds and peak MiB. A small Python starts it, since a peak is inherited."""
    seconds, peak = output_of([sys.executable, "-S", "-c", MEASURE, *command]).split()[-2:]
    return float(seconds), float(peak)


def week() -> str:
    recording, peaks = Path("recording.jsonl"), []
    with recording.open("w") as file:
        subprocess.run([BUILD / "generate_week"], stdout=file, check=True)

    def report() -> float:
        seconds, peak = cost_of(LOWTIDE, "report", str(recording), "--format", "json")
        peaks.append(peak)
        return seconds

    parse = f"import json\nfor line in open('{recording}'): json.loads(line)"
    times = interleaved(
        4, {"ours": report, "peer": lambda: cost_of(sys.executable, "-c", parse)[0]}
    )
    size = f"{recording.stat().st_size / 1e6:.0f} MB"
    row = [
        size,
        mean_seconds(times["ours"]),
        ratio(times["ours"], times["peer"]),
        f"{max(peaks):.0f}",
    ]
    return table(["A week's recording", "Seconds to report", "Ratio to `json.loads`", "MiB"], [row])
