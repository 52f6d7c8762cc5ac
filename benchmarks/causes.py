"""Whether lowtide names the cause in each program of examples/causes, and none once mended."""

import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from measuring import count_of, scaled, side_by_side, table
from support import gpu
from support.causes.cases import CASES, Case, first_finding
from support.causes.gpu_scenarios import CARD_MIB
from support.harness import lowtide, problems, report_of


def report_on(command: list, flags: list, code: int, env: Mapping[str, str]) -> tuple[dict, str]:
    """The report and the output of a job in a folder of its own.

    A job that ends with another code than expected is noted, and scored like any other.
    """
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "job").mkdir()
        done = lowtide("run", "-o", "../run", *flags, "--", *command, cwd=f"{folder}/job", env=env)
        report = report_of(f"{folder}/run")
    if done.returncode != code:
        print(f"{command} ended with {done.returncode}:\n{done.stderr[-2000:]}", file=sys.stderr)
    return report | {"ended_as_expected": done.returncode == code}, done.stdout


def is_healthy(report: dict) -> bool:
    return report["ended_as_expected"] and not problems(report)


def described(report: dict) -> str:
    finding = first_finding(report)
    text = "{severity} {cause}, held by {holder} at {location}: {summary}"
    return text.format_map(finding) if finding else "no finding"


def with_misses(markdown: str, misses: list[str]) -> str:
    return f"{markdown}\n\nMisses: {'; '.join(misses)}." if misses else markdown


def is_right(trial: tuple[Case, bool]) -> bool:
    case, mended = trial
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ
        if case.needs_gpu:
            env = gpu.Card(CARD_MIB, ledger=Path(folder, "ledger"), real=gpu.USE_REAL).env
        report, _ = report_on(case.command(mended=mended), [], 0 if mended else case.exit_code, env)
    has_right_finding = case.has_right_cause(report) and case.has_right_holder(report)
    if not (right := is_healthy(report) if mended else has_right_finding):
        print(f"{case}{', mended' * mended}: {described(report)}", file=sys.stderr)
    return right


def score(label: str, cases: list[Case]) -> str:
    """A program with several ways to make its mistake is mended in one of them."""
    cases = scaled(cases, cases[:1])
    twins = {case.cause: case for case in reversed(cases)}.values()
    trials = [(case, False) for case in cases] + [(case, True) for case in twins]
    answers = side_by_side(is_right, trials)
    misses = [
        f"`{case}`{', mended' * mended}"
        for (case, mended), right in zip(trials, answers, strict=True)
        if not right
    ]
    row = [label, count_of(answers[: len(cases)]), count_of(answers[len(cases) :])]
    headings = ["Programs", "Right cause and holder", "No problem once mended"]
    return with_misses(table(headings, [row]), misses)


def causes() -> str:
    return score("About RAM", [case for case in CASES if not case.needs_gpu])


def gpu_causes() -> str:
    label = f"On a {'real' if gpu.USE_REAL else 'simulated'} GPU"
    return score(label, [case for case in CASES if case.needs_gpu])
