"""What the benchmarks share: scale, order, statistics and tables."""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from support.harness import ROOT

T = TypeVar("T")
JOBS = [sys.executable, str(Path(__file__).resolve().with_name("jobs.py"))]
SCRATCH = ROOT / "build"  # on the checkout's disk, since /tmp may be in memory

is_smoke_test = False


def scaled(full: T, smoke: T) -> T:
    return smoke if is_smoke_test else full


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def json_lines_of(command: list[str]) -> list[Any]:
    return [json.loads(line) for line in output_of(command).splitlines()]


def side_by_side(work: Callable[[Any], T], items: Iterable[Any], at_once: int = 3) -> list[T]:
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(work, items))


def interleaved(rounds: int, measures: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    """Each round takes every measure once, in a random order."""
    results: dict[str, list[float]] = {name: [] for name in measures}
    generator = random.Random(0)
    for _ in range(scaled(rounds, 1)):
        for name in generator.sample(list(measures), len(measures)):
            results[name].append(measures[name]())
    return results


def timed(*steps: Callable[[], object]) -> float:
    """Runs all the steps, and returns the seconds that the last took."""
    for step in steps:
        started = time.perf_counter()
        step()
    return time.perf_counter() - started


def with_interval(values: list[float], digits: int) -> str:
    """The mean, and its 95% bootstrap interval."""
    generator = random.Random(0)
    means = [statistics.fmean(generator.choices(values, k=len(values))) for _ in range(4000)]
    low, *_, high = statistics.quantiles(means, n=40)
    return f"{statistics.mean(values):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def mean_seconds(seconds: list[float]) -> str:
    mean = statistics.mean(seconds)
    return f"{mean:.{3 if mean < 0.1 else 2}f}"


def ratio(own: list[float], baseline: list[float]) -> str:
    """Taken within each round. The baseline's own cell is empty."""
    ratios = [a / b for a, b in zip(own, baseline, strict=True)]
    return "" if own is baseline else with_interval(ratios, 2)


def added_microseconds(own: list[float], baseline: list[float]) -> str:
    return with_interval([(a - b) * 1e6 for a, b in zip(own, baseline, strict=True)], 0)


def count_of(answers: Iterable[bool]) -> str:
    answers = list(answers)
    return f"{sum(answers)} of {len(answers)}"


def table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)
