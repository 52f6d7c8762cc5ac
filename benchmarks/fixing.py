"""Measures what `--fix` gives back and what it costs, beside plain `lowtide run`."""

import functools
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measuring import ROOT, MiB, compare, interleaved, output_of, run_parts, timed, with_interval
from watching import JOBS, LOWTIDE, latest_report

ROUNDS = int(os.environ.get("ROUNDS", "8"))
EXAMPLES = ROOT / "examples"
GROWING = {
    name: [sys.executable, str(EXAMPLES / "causes" / f"{name}.py")]
    for name in ("heap_fragmentation", "uncollected_cycles")
}
HEALTHY = {"healthy": [*JOBS, "training"], "averaging": [*JOBS, "averaging"]}


def run(command: list[str], *, fix: bool) -> tuple[str, Any]:
    """What the job printed, and the report."""
    return output_of(LOWTIDE, "run", *["--fix"] * fix, "--", *command), latest_report()


def print_removal(name: str, plain: float, fixed: float) -> None:
    print(f"{name}: {plain / MiB:.0f} MiB, then {fixed / MiB:.0f}; {1 - fixed / plain:.0%} removed")


def growth() -> None:
    """From the end of the first epoch to the end of the last, and to the peak."""
    for name, program in GROWING.items():
        for pace in ([], ["--slow"]):
            to_the_end, to_the_peak = [], []
            for fix in (False, True):
                _, report = run([*program, *pace], fix=fix)
                first, *_, last = (epoch["total_bytes"] for epoch in report["epochs"])
                to_the_end.append(last - first)
                to_the_peak.append(max(epoch["peak_bytes"] for epoch in report["epochs"]) - first)
            print_removal(" ".join([name, *pace]), *to_the_end)
            print_removal("  to the peak", *to_the_peak)


def ultralytics() -> None:
    """The jump at `close_mosaic`: the mean total of later epochs, minus that of the two before."""
    import torch

    epochs, closing = 8, 3
    options = [f"--epochs={epochs}", f"--close-mosaic={closing}"]
    steps, weights = [], []
    for folder, fix in (("plain", False), ("fixed", True)):
        program = [sys.executable, str(EXAMPLES / "ultralytics_segmentation.py"), folder, *options]
        _, report = run(program, fix=fix)
        totals = json.loads(Path(folder, "truth.json").read_text())["totals"]
        before, after = totals[-closing - 2 : -closing], totals[-closing:]
        steps.append(statistics.mean(after) - statistics.mean(before))
        print(folder, [total // MiB for total in totals], report["fixes"])
        print(f"  the remedies took {share_of_remedies(report):.2%} of the run")
        [last] = Path(folder).glob("**/last.pt")
        weights.append(torch.load(last, weights_only=False)["model"].state_dict().values())
    print_removal("close_mosaic", *steps)
    print("identical weights:", all(map(torch.equal, *weights)))


def share_of_remedies(report: Any) -> float:
    seconds = sum(fix["seconds"] for fix in report["fixes"] if "save" not in fix["action"])
    return float(seconds / report["attempts"][-1]["seconds"])


def cost() -> None:
    """In CPU time, which includes the page faults after a trim and tolerates a busy machine."""

    def processor_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def measure(command: list[str], shares: list[float], *, fix: bool) -> float:
        before = processor_seconds()
        _, report = run(command, fix=fix)
        shares += [share_of_remedies(report)] * fix
        return processor_seconds() - before

    # Threads that spin while they wait would count the machine's load as the job's time.
    os.environ["OMP_NUM_THREADS"] = "1"
    leaking = [sys.executable, str(EXAMPLES / "causes" / "retained_objects.py")]
    for name, command in {**GROWING, "leaking": leaking, **HEALTHY}.items():
        shares: list[float] = []
        once = functools.partial(measure, command, shares)
        ways = {fix: functools.partial(once, fix=fix == "fixed") for fix in ("plain", "fixed")}
        plain, fixed = interleaved(ROUNDS, ways).values()
        ratios = [own / base for own, base in zip(fixed, plain, strict=True)]
        print(
            f"{name}: {statistics.mean(plain):.1f} s, ratio {with_interval(ratios, 3)}; "
            f"the remedies took {statistics.mean(shares):.2%} of the run",
            flush=True,
        )


def hooks() -> None:
    """The share of a job's processor time that is in `--fix`'s own code, its start included.

    Whole runs differ by more than 2% on a busy machine. Times within one run do not.
    """
    sampler = Path(__file__).with_name("share_in_fixes.py")
    os.environ["OMP_NUM_THREADS"] = "1"
    for name, (python, *job) in HEALTHY.items():
        print(name, run([python, str(sampler), *job], fix=True)[0], end="")


def saving() -> None:
    """Seconds until the call returns. The stock savers return before the disk write."""
    import torch
    from lowtide._io import save_patches
    from safetensors.torch import save_file

    def measure(save: Callable[[], object]) -> Callable[[], float]:
        return lambda: timed(os.sync, lambda: time.sleep(0.1), save)

    for mib in (32, 512):
        state = {str(number): torch.rand(mib * MiB // 4 // 64) for number in range(64)}
        for saver, original in (("torch.save", torch.save), ("safetensors.save_file", save_file)):
            name, arguments = f"{saver}, {mib} MiB", (state, f"{saver}.{mib}")
            patched = functools.partial(save_patches.save, saver, original, arguments, {})
            savers = {name: functools.partial(original, *arguments), "  under --fix": patched}
            compare(ROUNDS, {label: measure(save) for label, save in savers.items()}, name)


if __name__ == "__main__":
    run_parts(__doc__, [growth, ultralytics, cost, hooks, saving])
