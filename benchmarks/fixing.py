"""What `--fix` gives back, beside plain `lowtide run`. overhead.py measures its cost."""

import json
import os
import sys

from causes import report_on
from measuring import scaled, side_by_side, table
from support.harness import ROOT, MiB, job

GROWING = ["heap_fragmentation.py", "uncollected_cycles.py"]
BACKUPS = {
    "deep_copy": "A backup deep-copies, edits and casts the model",
    "converted_keys": "A backup fuses, casts and transposes the weights",
    "through_a_buffer": "A backup goes through a `BytesIO`",
}


def both_ways(command: list[str]) -> list[tuple[dict, str]]:
    """The report and the output without `--fix`, and with it."""
    runs = side_by_side(lambda flags: report_on(command, flags, 0, os.environ), [[], ["--fix"]])
    assert all(report["ended_as_expected"] for report, _ in runs)
    return runs


def growth(report: dict) -> int:
    first, *_, last = (epoch["total_bytes"] for epoch in report["epochs"])
    return round((last - first) / MiB)


def fix() -> str:
    rows = []
    backups = both_ways(job("fixes/backups", *BACKUPS))
    plain, fixed = (json.loads(output) for _, output in backups)
    for name, label in BACKUPS.items():
        assert plain[name]["digest"] == fixed[name]["digest"], f"{name} saved other tensors"
        rows.append([label, f"{plain[name]['added']:.0f}", f"{fixed[name]['added']:.0f}"])
    for name in scaled(GROWING, GROWING[:1]):
        runs = both_ways([sys.executable, str(ROOT / "examples" / "causes" / name)])
        rows.append([f"`{name}` grows", *(growth(report) for report, _ in runs)])
    return table(["MiB added when", "Plain", "`--fix`"], rows)
