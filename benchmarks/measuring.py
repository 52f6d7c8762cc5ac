"""What the benchmarks share."""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MiB = 2**20


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def cost_so_far(pid: int) -> tuple[float, float]:
    """Processor seconds and peak MiB of a monitor, with lowtide's signal sentinel."""
    import psutil

    # The sentinel's process name is "signal-witness".
    sentinels = [child for child in psutil.Process(pid).children() if "witness" in child.name()]
    tasks = Path(f"/proc/{pid}/task").iterdir()
    seconds = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    peak = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return seconds, (peak + sum(child.memory_full_info().uss for child in sentinels)) / MiB


def with_interval(values: list[float], digits: int) -> str:
    """The mean, and its 95% bootstrap interval."""
    generator = random.Random(0)
    means = [statistics.mean(generator.choices(values, k=len(values))) for _ in range(4000)]
    low, *_, high = statistics.quantiles(means, n=40)
    return f"{statistics.mean(values):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def interleaved(rounds: int, measures: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    results: dict[str, list[float]] = {name: [] for name in measures}
    generator = random.Random(0)
    for _ in range(rounds):
        for name in generator.sample(list(measures), len(measures)):
            results[name].append(measures[name]())
    return results


def timed(*steps: Callable[[], object]) -> float:
    """Runs all the steps, and returns the seconds that the last took."""
    for step in steps:
        started = time.perf_counter()
        step()
    return time.perf_counter() - started


def compare(rounds: int, measures: dict[str, Callable[[], float]], baseline: str) -> None:
    results = interleaved(rounds, measures)
    for name, seconds in results.items():
        ratios = [own / base for own, base in zip(seconds, results[baseline], strict=True)]
        print(f"{name:38} {with_interval(seconds, 3)} s, {with_interval(ratios, 2)}x")


def run_parts(description: str, parts: list[Callable[[], None]]) -> None:
    """Each part runs in a folder of its own, on the checkout's disk: /tmp may be in memory."""
    parser = argparse.ArgumentParser(description=description)
    names = [part.__name__ for part in parts]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().only
    for part in (part for part in parts if part.__name__ in chosen):
        print(f"\n== {part.__name__}", flush=True)
        with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
            os.chdir(folder)
            part()
            os.chdir(ROOT)
