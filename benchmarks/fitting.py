"""`lowtide fit` beside peaks that others measured on real GPUs, and the time and RAM it takes."""

import contextlib
import json
import tempfile
import time
from pathlib import Path

import psutil
from fit_jobs import SOURCES, Job, Peaks, Source, comparison, fit_command, peaks_in, simulate
from measuring import scaled, side_by_side, table
from support.harness import GiB, MiB

# Width, inner width, layers, heads, and heads for keys.
LLAMAS = {"7B": [4096, 11008, 32, 32, 32], "34B": [8192, 22016, 48, 64, 8]}


def fit_accuracy() -> str:
    def compare(case: tuple[Source, Job, Peaks]) -> tuple[list[str], Peaks, Peaks]:
        source, job, published = case
        peaks, remark = simulate(job, source.card)
        return [source.name, job.name + f" ({remark})" * bool(remark)], published, peaks

    cases = [(source, *measured) for source in SOURCES for measured in source.measured]
    return comparison(["Source", "Job"], side_by_side(compare, scaled(cases, cases[:1]), 2))


def resident_bytes(root: psutil.Process) -> int:
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def speed_of(size: str) -> list[str]:
    job = Job(f"Llama {size}", "language.llama_with_lora", {"shape": LLAMAS[size]})
    started, resident = time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as folder, Path("answer.json").open("w") as answer:
        process = psutil.Popen(fit_command(job, "H200", folder), stdout=answer, env=job.env)
        while process.poll() is None:
            resident = max(resident, resident_bytes(process))
            time.sleep(0.1)
    seconds, report = time.perf_counter() - started, json.loads(Path("answer.json").read_text())
    assert report["fits"], report["fit"]
    peak = peaks_in(report).allocated
    return [job.name, f"{seconds:.0f}", f"{resident / MiB:,.0f}", f"{peak / GiB:.1f}"]


def fit_speed() -> str:
    headings = ["Job", "Seconds", "RSS of all processes, MiB", "Simulated peak, GiB"]
    return table(headings, map(speed_of, scaled(list(LLAMAS), ["7B"])))
