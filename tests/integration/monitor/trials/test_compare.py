"""`lowtide compare`, on recordings of real processes."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.harness import DATA, MiB, Run, job, lowtide
from support.markdown_report import Markdown

ACTIONS = {
    "leaking": ["leak", "save"],
    "spiking": ["spike", "save"],
    "mended": ["save"],
    "other": ["drip", "save"],
    "unsaved": [],
    "short": ["short"],
    "crashed": ["crash"],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, actions in ACTIONS.items():
        Run(
            folder / name,
            job("monitor/scripted", *actions),
            expect=3 * ("crash" in actions),
            cwd=folder,
        )
    return folder


def compare(runs, before, after, form="json"):
    done = lowtide("compare", before, after, "--format", form, cwd=runs)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if form == "json" else done.stdout


def problems_by_status(result):
    names = ("gone", "unproven", "remaining", "new")
    found = {
        name: [f["cause"] for f in result[name] if f["severity"] == "problem"] for name in names
    }
    return {name: causes for name, causes in found.items() if causes}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("leaking", "mended", {"gone": ["retained-objects"]}),
        ("mended", "leaking", {"new": ["retained-objects"]}),
        ("leaking", "leaking", {"remaining": ["retained-objects"]}),
        ("leaking", "other", {"gone": ["retained-objects"], "new": ["retained-objects"]}),
        ("leaking", "spiking", {"gone": ["retained-objects"], "new": ["save-spike"]}),
        ("leaking", "short", {"unproven": ["retained-objects"]}),
        ("leaking", "crashed", {"unproven": ["retained-objects"]}),
        ("spiking", "mended", {"gone": ["save-spike"]}),
        ("spiking", "unsaved", {"unproven": ["save-spike"]}),
        ("mended", "unsaved", {}),
    ],
)
def test_what_became_of_the_findings(runs, before, after, expected):
    assert problems_by_status(compare(runs, before, after)) == expected


def test_the_figures(runs):
    result = compare(runs, "leaking", "spiking")
    before, after = result["before"], result["after"]
    assert before["growth"]["bytes_per_epoch"] == pytest.approx(40 * MiB, rel=0.1)
    assert abs(after["growth"]["bytes_per_epoch"]) < 2 * MiB
    assert before["phases"]["save"]["spike_bytes"] < 16 * MiB
    assert after["phases"]["save"]["spike_bytes"] == pytest.approx(200 * MiB, rel=0.1)
    assert result["peak_change_bytes"] == after["peak_bytes"] - before["peak_bytes"]
    assert before["gpu_peak_bytes"] is None


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_side_by_side(runs, form):
    shown = compare(runs, "spiking", "mended", form)
    assert re.search(r"spike in save[ |]+\d{3} MiB[ |]+[\d.]+ \w+[ |]+-\d{3} MiB", shown)
    assert "1 problem is gone; the peak went from" in shown
    assert "Findings that are gone" in shown


def test_a_problem_is_not_gone_because_another_node_came_nearer_its_limit():
    before = DATA / "format-1-nodes"
    leaking_node = Path(shutil.copytree(before, "after"), "node-b", "recording.jsonl")
    limit, higher_limit = "1153433600", "9153433600"
    leaking_node.write_text(leaking_node.read_text().replace(limit, higher_limit))
    result = compare(".", before, "after")
    assert result["before"]["recording"] == str(before / "node-b" / "recording.jsonl")
    assert result["after"]["recording"] == "after/recording.jsonl"
    assert problems_by_status(result) == {"remaining": ["retained-objects"]}


def test_a_later_run_that_the_kernel_killed_is_reported_as_oom_killed():
    result = compare(DATA, "format-1", "format-1-oom")
    assert result["conclusion"].endswith("the later run did not finish (OOM-killed).")


def test_markdown_keeps_the_row_of_a_phase_with_a_very_long_name():
    shutil.copytree(DATA / "format-1", "run")
    recording = Path("run/recording.jsonl")
    name = json.dumps("*" * 5000)
    recording.write_text(recording.read_text().replace('"phase":"epoch"', f'"phase":{name}'))
    rows = Markdown(compare(".", "run", "run", "markdown")).table("Figures")
    assert f"peak in {'*' * 57}..." in [row[""] for row in rows]
