"""Jobs, and what the report on each must say.

`make test` checks the saved recording of each job, and `make test-system` runs the job itself.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from support.causes.cases import CASES, HEALTHY
from support.causes.gpu_scenarios import CARD_MIB, GPU_CASES
from support.harness import DATA, ROOT, Run, job, problems


@dataclass(frozen=True)
class Scenario:
    name: str
    command: list
    check: Callable[[dict], None]  # asserts on the JSON report
    exit_code: int = 0
    flags: tuple = ()
    env: dict = field(default_factory=dict)
    needs_gpu: bool = False

    def __str__(self):
        return self.name

    @property
    def saved_recording(self):
        return DATA / "causes" / f"{self.name}.jsonl.gz"

    def run(self, folder, make_card):
        """`make_card` is like the `card` fixture."""
        env = make_card(CARD_MIB).env if self.needs_gpu else os.environ
        return Run(folder, self.command, self.flags, self.exit_code, env=env | self.env)


def first_finding_is(case, report):
    assert case.has_right_cause(report), report["findings"]
    assert case.has_right_holder(report), report["findings"]


def problems_are(expected, report, scope=""):
    """`expected` maps each cause to its holder."""
    found = problems(report)
    holders = {f["cause"]: f["holder"] and f["holder"].removeprefix(scope) for f in found}
    assert (holders, len(found)) == (expected, len(expected)), found


def trained_without_problem(report):
    assert report["steps"] > 0
    assert problems(report) == []


def causes_are(expected, report):
    assert [finding["cause"] for finding in problems(report)] == expected


def examples():
    """Each program in examples/causes, and the first way of each with its remedy applied."""
    for cause, ways in groupby(CASES, lambda case: case.cause):
        cases = list(ways)
        for case in cases:
            name, check = str(case).replace(":", "-"), partial(first_finding_is, case)
            yield Scenario(name, case.command(), check, case.exit_code, needs_gpu=case.needs_gpu)
        mended, check = cases[0].command(mended=True), partial(problems_are, {})
        yield Scenario(f"{cause}-mended", mended, check, needs_gpu=cases[0].needs_gpu)


def healthy_jobs():
    for name, exit_code in HEALTHY.items():
        command = job("monitor/healthy", name)
        yield Scenario(f"healthy-{name}", command, trained_without_problem, exit_code)


def mixed_jobs():
    """Causes in other shapes than the examples', and two at a time."""
    for name, expected in {
        "trainer_and_workers": {"retained-objects": "outputs", "worker-growth": "dataset.seen"},
        "graph_and_objects": {"retained-graph": "total", "retained-objects": "frames"},
        "objects_and_native": {"retained-objects": "frames", "native-growth": None},
        "graph_within_each_epoch": {"retained-graph": "total"},
        "workers_anew_each_epoch": {"worker-growth": "dataset.seen"},
        "endless_batches": {"retained-batches": "kept"},
        "cycle_with_no_name": {"retained-batches": None},
        "figures": {"retained-objects": "matplotlib._pylab_helpers.Gcf.figs"},
        "graphs_after_backward": {"retained-graph": "losses"},
        "copy_for_validation": {"duplicate-weights": "half"},
        "late_average_and_cache": {},
    }.items():
        check = partial(problems_are, expected, scope=f"__main__.{name}.<locals>.")
        yield Scenario(f"mixed-{name.replace('_', '-')}", job("monitor/mixed", name), check)


def jobs_without_the_probe():
    """Without epochs, growth is judged against the clock, so a sleep in each step sets the pace.

    Copy-on-write is measured by page scans, which only a short run can afford often enough.
    """
    for program, cause, step_seconds in [
        ("worker_copy_on_write", "worker-copy-on-write", 0.013),
        ("worker_growth", "worker-growth", 0.03),
        ("worker_pileup", "worker-pileup", 0.03),
        ("retained_batches", "retained-batches", 0.03),
        ("retained_objects", "unexplained-growth", 0.03),
    ]:
        yield Scenario(
            f"no-probe-{program.replace('_', '-')}",
            [sys.executable, ROOT / "examples" / "causes" / f"{program}.py", "--slow"],
            partial(problems_are, {cause: None}),
            flags=("--no-probe",),
            env={"DEVICE_SECONDS": str(step_seconds)},
        )


def gpu_errors():
    """torch's message gives the request, and how much is allocated and merely reserved."""
    for name, figures, causes in [
        ("fragmented", ["2.00 GiB", "21.50 GiB", "57.10 GiB"], ["gpu-fragmentation"]),
        ("full", ["20.00 MiB", "1.80 GiB", "76.80 GiB"], []),
    ]:
        command = job("monitor/mixed", "out_of_gpu_memory", *figures)
        yield Scenario(f"gpu-error-{name}", command, partial(causes_are, causes), exit_code=1)


def gpu_jobs():
    for case in GPU_CASES:
        command = job("gpu/causes", case.job)
        yield Scenario(case.name, command, case.check, case.exit_code, needs_gpu=True)


SCENARIOS = [*examples(), *healthy_jobs(), *mixed_jobs(), *jobs_without_the_probe()]
SCENARIOS += [*gpu_errors(), *gpu_jobs()]
