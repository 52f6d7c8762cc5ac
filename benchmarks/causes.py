"""Measures how often lowtide names the right cause and holder, and how often it blames wrongly.

Set RUNS (10 at each pace), TWIN_RUNS (3 at each pace), PARALLEL (3) and CASES, a regular expression
for names such as retained-graph:sum. The recordings of misses are kept in build/cause-misses.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import ROOT, cost_so_far, run_parts
from support.causes.cases import CASES, HEALTHY, Case, first_finding
from support.harness import HAS_GPU, LOWTIDE, Run, job, problems, report_of

RUNS = int(os.environ.get("RUNS", "10"))
TWIN_RUNS = int(os.environ.get("TWIN_RUNS", "3"))
PARALLEL = int(os.environ.get("PARALLEL", "3"))
CHOSEN = re.compile(os.environ.get("CASES", ""))
MISSES = ROOT / "build" / "cause-misses"


@dataclass(frozen=True)
class Score:
    cause: bool
    holder: bool
    problem: bool


def described(finding: dict[str, Any]) -> str:
    if not finding:
        return "no finding"
    return "{severity} {cause}, held by {holder}: {summary}".format_map(finding)


def score(case: Case, *, slow: bool, mended: bool) -> Score:
    name = f"{case}{'-slow' * slow}{'-mended' * mended}-"
    folder = Path(tempfile.mkdtemp(prefix=name, dir="."))
    command = case.command(slow=slow, mended=mended)
    report = Run(folder, command, expect=0 if mended else case.exit_code).report
    result = Score(
        case.has_right_cause(report), case.has_right_holder(report), bool(problems(report))
    )
    if result.problem if mended else not (result.cause and result.holder):
        kept = shutil.copytree(folder, MISSES / folder.name)
        print(f"{kept}: {described(first_finding(report))}", file=sys.stderr)
    return result


def count_of(runs: list[Future[Score]], field: str) -> str:
    return f"{sum(getattr(run.result(), field) for run in runs)} of {len(runs)}"


def print_row(*cells: object) -> None:
    print("", *(f" {cell} " for cell in cells), "", sep="|", flush=True)


def accuracy() -> None:
    cases = [c for c in CASES if HAS_GPU or not c.needs_gpu]
    cases = [c for c in cases if CHOSEN.search(f"{c} gpu" if c.needs_gpu else str(c))]
    pool = ThreadPoolExecutor(PARALLEL)

    def start(case: Case, count: int, *, slow: bool, mended: bool = False) -> list[Future[Score]]:
        return [pool.submit(score, case, slow=slow, mended=mended) for _ in range(count)]

    try:
        rows = []
        for case in cases:
            fast, slow = (start(case, RUNS, slow=slow) for slow in (False, True))
            twins = start(case, TWIN_RUNS, slow=False, mended=True)
            twins += start(case, TWIN_RUNS, slow=True, mended=True)
            rows.append((case, fast, slow, twins))

        heads = ["Case", "Right cause, fast", "Right cause, slow", "Right holder", "Twins blamed"]
        print_row(*heads)
        print_row(*["---"] * len(heads))
        for case, fast, slow, twins in rows:
            holders = count_of(fast + slow, "holder") if case.holder else "-"
            causes = count_of(fast, "cause"), count_of(slow, "cause")
            print_row(f"`{case}`", *causes, holders, count_of(twins, "problem"))
    finally:
        pool.shutdown(cancel_futures=True)


def healthy() -> None:
    yolo = [sys.executable, ROOT / "examples" / "ultralytics_segmentation.py", "yolo"]
    commands = {"ultralytics": yolo} | {name: job("monitor/healthy", name) for name in HEALTHY}
    for name, command in commands.items():
        report = Run(Path(f"{name}-run"), command, expect=HEALTHY.get(name, 0)).report
        print(f"{name}: {len(problems(report))} problems", flush=True)
        for finding in report["findings"]:
            print(f"  {described(finding)}")


def cost() -> None:
    """The jobs mostly sleep, so they run side by side."""
    seconds = 300
    training = [sys.executable, str(ROOT / "benchmarks" / "jobs.py"), "long_training"]
    watchers = {
        leak: subprocess.Popen(
            [LOWTIDE, "run", "-o", leak, "--", *training, leak, str(seconds)],
            stderr=subprocess.DEVNULL,
        )
        for leak in ("none", "named", "native")
    }
    time.sleep(seconds)
    spent = {leak: cost_so_far(watcher.pid) for leak, watcher in watchers.items()}
    for leak, watcher in watchers.items():
        watcher.wait()
        records = map(json.loads, Path(leak, "recording.jsonl").read_text().splitlines())
        censuses = [record["seconds"] for record in records if record["type"] == "census"]
        print(
            f"{leak}: watcher {spent[leak][0] / seconds:.2%} and {spent[leak][1]:.1f} MiB, "
            f"{len(censuses)} censuses {sum(censuses) / seconds:.2%}, longest {max(censuses)} s; "
            + described(first_finding(report_of(leak)))
        )


if __name__ == "__main__":
    run_parts(__doc__, [accuracy, healthy, cost])
