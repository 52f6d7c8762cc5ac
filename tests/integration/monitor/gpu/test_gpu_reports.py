"""A full GPU in each format, and in `compare`, from saved recordings of the simulated card."""

import json
import re
from pathlib import Path

import pytest
from support.causes.gpu_scenarios import GPU_CASES, assert_figures_agree
from support.harness import DATA, GiB, MiB, lowtide, report_of, saved_recording
from support.markdown_report import Markdown
from support.reports import HOSTILE, rendered


def saved(name, change_account=lambda _: None):
    """A folder with that recording, after `change_account` has edited each account in it."""
    text = saved_recording(name)
    records = [json.loads(line) for line in text.splitlines()]
    for record in records:
        if record["type"] == "gpu_account":
            change_account(record)
    Path(name).mkdir()
    Path(name, "recording.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    return name


@pytest.mark.parametrize("case", GPU_CASES, ids=lambda case: case.job)
def test_text_draws_the_card_and_fits_a_screen(case):
    lines = rendered(saved(case.name), "text").splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    [bar] = [line for line in lines if line.startswith("[")]
    assert re.fullmatch(r"\[W*G*O*A*K*T*\?*~*-*C+\.*\]", bar)
    assert len(bar) == 80


def test_each_format_has_the_same_card():
    run = saved("gpu-large-batch")
    memory = report_of(run)["gpu_memory"]
    parts = ("reserved", "context", "other_processes", "free")
    assert sum(memory[f"{part}_bytes"] for part in parts) == memory["capacity_bytes"] == 2 * GiB
    assert (memory["context_bytes"], memory["other_processes_bytes"]) == (256 * MiB, 0)
    share = sum(o["bytes"] for o in memory["owners"] if o["kind"] == "activations") / (2 * GiB)

    markdown = Markdown(rendered(run, "markdown"))
    markdown.assert_inert()
    bar = markdown.all("fence")[1].splitlines()[0]
    assert bar in rendered(run, "text")
    assert bar.count("A") == pytest.approx(78 * share, abs=1)
    width = re.search(r'<rect class="part-activations" \S+ width="(.*?)%"', rendered(run, "html"))
    assert float(width[1]) == pytest.approx(100 * share, abs=0.01)
    changes = [row["change"] for row in markdown.table("What would fit")]
    assert changes == [option["change"] for option in memory["options"]]
    assert markdown.table("Owners on the GPU")[0]["holder"] == memory["owners"][0]["holder"]


def test_a_step_that_failed_halfway_promises_no_fit():
    report = report_of(saved("gpu-large-batch"))
    assert True not in [option["fits"] for option in report["gpu_memory"]["options"]]
    assert "may need more" in report["findings"][0]["evidence"][0]
    assert not report["ending"]["summary"].endswith(" ")


def test_without_nvml_the_context_is_unknown_and_another_process_only_likely():
    def forget_nvml(account):
        account.pop("context", None)
        account.pop("neighbours", None)

    report = report_of(saved("other-process", forget_nvml))
    memory, finding = report["gpu_memory"], report["findings"][0]
    assert (memory["context_bytes"], memory["other_processes_bytes"]) == (None, None)
    assert (finding["cause"], finding["confidence"]) == ("other-process", "likely")
    assert "context and other processes" in rendered("other-process", "text")


@pytest.mark.parametrize(
    ("phase", "expected"), [("validation", ["validate in"]), (None, ["park the"]), ("save", [])]
)
def test_the_optimizer_is_parked_in_words_that_fit_the_work(phase, expected):
    def fail_in_a_copy(account):
        if account["moment"] == "oom":
            account.update(phase=phase, stage="loading")

    options = report_of(saved("gpu-kept-outputs", fail_in_a_copy))["gpu_memory"]["options"]
    hows = [option["how"] for option in options if option["change"] == "park"]
    assert [" ".join(how.split()[:2]) for how in hows] == expected


def test_owners_add_up_whatever_the_recording_says():
    report = report_of(saved("gpu-large-batch", lambda account: account["owners"].pop(0)))
    assert_figures_agree(report)
    assert report["gpu_memory"]["owners"][0]["kind"] == "unattributed"


@pytest.mark.parametrize("text", HOSTILE)
def test_the_job_s_names_stay_text(text):
    def rename(account):
        account["device"] = account["line"] = text
        for named in (*account["owners"], *account["models"], *account["step"].get("blocks", [])):
            named["holder"] = named["line"] = text

    run = saved("gpu-large-batch", rename)
    Markdown(rendered(run, "markdown")).assert_inert()
    assert rendered(run, "html").count("<script") == 2
    assert "\x1b" not in rendered(run, "text")


def test_a_run_with_no_gpu_has_none():
    report = report_of(DATA / "format-1-census")
    assert (report["gpu_memory"], report["gpu_peaks"]) == (None, [])
    assert {finding["device"] for finding in report["findings"]} == {"cpu"}


def test_compare_gives_the_difference_by_owner():
    runs = saved("gpu-nearly-full"), saved("gpu-kept-outputs")
    result = json.loads(lowtide("compare", *runs, "--format", "json").stdout)
    change = result["gpu_change"]
    before, after = (result[run]["gpu_memory"]["allocated_bytes"] for run in ("before", "after"))
    assert change["change_bytes"] == after - before
    for rows in (change["kinds"], change["owners"]):
        assert sum(row["change_bytes"] for row in rows) == after - before
    grown = max(change["owners"], key=lambda row: row["change_bytes"])
    assert (grown["kind"], grown["before_bytes"]) == ("kept", 0)
    assert grown["holder"].endswith("outputs")
    for form in ("text", "markdown"):
        shown = lowtide("compare", *runs, "--format", form).stdout
        assert re.search(r"kept[ |`]+[\w.]*outputs[ |`]+0 B[ |]+[\d.]+ \w+[ |]+\+", shown)


@pytest.mark.parametrize("cause", ["activations", "training-state", "step-spike", "other-process"])
def test_compare_sees_that_the_mended_job_fits(cause):
    result = lowtide("compare", saved(cause), saved(f"{cause}-mended"), "--format", "json")
    assert [finding["cause"] for finding in json.loads(result.stdout)["gone"]] == [cause]
