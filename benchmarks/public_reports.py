"""Scores the cause, holder, line and size that lowtide gives for public bug reports.

Each job in benchmarks/reports rebuilds one report. `# culprit` marks the lines that count as right,
and `--mended` applies the report's fix. Only the first finding is scored, and it must be a problem.
"""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from causes import described, is_healthy, report_on, with_misses
from measuring import count_of, scaled, side_by_side, table
from support.causes.cases import first_finding

JOBS = Path(__file__).resolve().parent / "reports"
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


def marks(case: Case, report: dict, output: str) -> dict[str, bool | None]:
    """None stands for a question that this job does not ask."""
    finding = first_finding(report)
    holder, size = finding.get("holder") or "", finding.get("bytes") or 0
    wasted = re.search(r"^wasted bytes: (\d+)$", output, re.MULTILINE)
    result = {
        "Cause": finding.get("severity") == "problem" and finding["cause"] in case.causes.split(),
        "Holder": bool(re.search(case.holder, holder)) if case.holder else None,
        "Line": Path(finding.get("location") or "").name in case.culprits(),
    }
    result["All three"] = False not in result.values()
    is_near = abs(size / int(wasted[1]) - 1) <= SIZE_TOLERANCE if wasted else None
    return result | {f"Size within {SIZE_TOLERANCE:.0%}": is_near}


def score(case: Case) -> dict[str, bool | None]:
    command, flags = [sys.executable, case.path], ["--limit", case.limit] if case.limit else []
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    report, output = report_on(command, flags, OVER_LIMIT if case.limit else 0, env)
    mended, _ = report_on([*command, "--mended"], flags, 0, env)
    result = marks(case, report, output) | {"No problem once mended": is_healthy(mended)}
    if False in result.values():
        print(f"{case.name}: {described(report)}; mended: {described(mended)}", file=sys.stderr)
    return result


def public_reports() -> str:
    cases = scaled(CASES, [case for case in CASES if case.limit])
    scores = side_by_side(score, cases)
    headings = list(scores[0])
    totals = [count_of(s[name] for s in scores if s[name] is not None) for name in headings]
    misses = [
        f"`{case.name}` ({', '.join(name.lower() for name in wrong)})"
        for case, result in zip(cases, scores, strict=True)
        if (wrong := [name for name in headings if result[name] is False and name != "All three"])
    ]
    return with_misses(table(headings, [totals]), misses)
