"""Scores the cause, holder, line and size that lowtide gives for public bug reports.

Each job in benchmarks/reports rebuilds one report. `# culprit` marks the lines that count as right,
and `--mended` applies the report's fix. Only the first finding is scored, and it must be a problem.

Set PARALLEL (3), CASES (a regular expression for the jobs' names), LOWTIDE_PROGRAM (the one beside
this Python) and KEEP (a folder for the recordings).
"""

import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from causes import CHOSEN, PARALLEL, described, print_row
from measuring import MiB, run_parts
from support.causes.cases import first_finding
from support.harness import Run, problems

JOBS = Path(__file__).resolve().parent / "reports"
KEEP = Path(os.environ["KEEP"]).resolve() if "KEEP" in os.environ else None
SIZE_TOLERANCE = 0.15
OVER_LIMIT = 124


@dataclass(frozen=True)
class Case:
    name: str
    causes: str  # those that are accepted, with spaces between
    holder: str | None = None  # a regular expression; None if no variable is to blame
    limit: str | None = None  # the job dies at this limit unless it is mended

    @property
    def path(self) -> Path:
        return JOBS / f"{self.name}.py"

    def culprits(self) -> list[str]:
        lines = enumerate(self.path.read_text().splitlines(), start=1)
        return [f"{self.path.name}:{number}" for number, line in lines if "# culprit" in line]


CASES = [
    Case("summed_loss", "retained-graph", r"train\.<locals>\.total$"),
    Case("output_on_ctx", "retained-graph uncollected-cycles", r"Squash|ctx\.result"),
    Case("hook_per_image", "retained-objects", r"_forward_hooks|\.activations$"),
    Case("class_token_view", "retained-objects", r"extract\.<locals>\.features$"),
    Case(
        "prepared_each_round",
        "retained-objects duplicate-weights idle-weights",
        r"accelerator\._(models|optimizers)",
    ),
    Case("trainer_logits", "validation-spike", r"all_preds"),
    Case("predictions_returned", "retained-objects validation-spike", r"\._predictions"),
    Case("metric_not_reset", "retained-objects", r"post\.pixel_metric"),
    Case("open_figures", "retained-objects", r"Gcf|pyplot"),
    Case("featurizer_cache", "retained-objects", r"\.FEATURIZED$"),
    Case("volumes_in_cycles", "uncollected-cycles", r"Volume|History"),
    Case("annotation_dicts", "worker-copy-on-write", r"\.infos$"),
    Case("decoder_per_video", "worker-growth", r"_shared_cache\._decoders$"),
    Case("tiles_await_writer", "backlog", r"\bpool\b"),
    Case("profiler_left_on", "native-growth", r"[Pp]rofile"),
    Case("save_through_buffer", "save-spike"),
    Case("resume_keeps_weights", "load-spike", r"train\.<locals>\.weights$"),
    Case("dies_while_loading", "load-spike duplicate-weights", r"\.weights$|\.model$", "900M"),
    Case("model_per_node", "duplicate-weights", r"\.nodes\b|\bnode\.model|self\.model"),
    Case("one_long_recording", "step-spike"),
]


def run(case: Case, *, mended: bool) -> Run:
    folder = Path(case.name + "-mended" * mended).resolve()
    command = [sys.executable, case.path] + ["--mended"] * mended
    flags = ["--limit", case.limit] if case.limit else []
    exit_code = OVER_LIMIT if case.limit and not mended else 0
    with tempfile.TemporaryDirectory(dir=".") as files:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        result = Run(folder, command, flags, exit_code, cwd=files, env=environment)
    if KEEP:
        shutil.copytree(folder, KEEP / folder.name, dirs_exist_ok=True)
    return result


def run_all(*, mended: bool) -> list[tuple[Case, Run]]:
    cases = [case for case in CASES if CHOSEN.search(case.name)]
    with ThreadPoolExecutor(PARALLEL) as pool:
        return list(pool.map(lambda case: (case, run(case, mended=mended)), cases))


def marks(case: Case, finding: dict[str, Any], true_bytes: int | None) -> dict[str, bool | None]:
    """None stands for a question that this job does not ask."""
    holder, size = finding.get("holder") or "", finding.get("bytes") or 0
    is_problem = finding.get("severity") == "problem"
    return {
        "Cause": is_problem and finding["cause"] in case.causes.split(),
        "Holder": bool(re.search(case.holder, holder)) if case.holder else None,
        "Line": Path(finding.get("location") or "").name in case.culprits(),
        "Size": abs(size / true_bytes - 1) <= SIZE_TOLERANCE if true_bytes else None,
    }


def what_was_said(finding: dict[str, Any], true_bytes: int | None) -> str:
    if not finding:
        return "no finding"
    line = Path(finding["location"] or "no line").name
    size = f"{(finding['bytes'] or 0) / MiB:.0f}" + (
        f" of {true_bytes / MiB:.0f}" if true_bytes else ""
    )
    return f"{finding['severity']} {finding['cause']}, `{finding['holder']}`, {line}, {size} MiB"


def broken() -> None:
    heads = ["Job", "Cause", "Holder", "Line", "Size", "First finding"]
    print_row(*heads)
    print_row(*["---"] * len(heads))
    rows = []
    for case, result in run_all(mended=False):
        finding = first_finding(result.report)
        told = re.search(r"^wasted bytes: (\d+)$", result.stdout, re.MULTILINE)
        true_bytes = int(told[1]) if told else None
        rows.append(marks(case, finding, true_bytes))
        words = [{True: "yes", False: "NO", None: "-"}[mark] for mark in rows[-1].values()]
        print_row(case.name, *words, what_was_said(finding, true_bytes))
    columns = [[row[head] for row in rows if row[head] is not None] for head in heads[1:-1]]
    whole = sum(False not in (row["Cause"], row["Holder"], row["Line"]) for row in rows)
    totals = [f"{sum(column)} of {len(column)}" for column in columns]
    print_row("All", *totals, f"cause, holder and line together: {whole} of {len(rows)}")


def mended() -> None:
    found = {case.name: problems(result.report) for case, result in run_all(mended=True)}
    for name, findings in found.items():
        for finding in findings:
            print(f"{name}: {described(finding)}")
    print(f"A problem was found in {sum(map(bool, found.values()))} of {len(found)} mended jobs.")


if __name__ == "__main__":
    run_parts(__doc__, [broken, mended])
