"""The files that a run leaves, the Markdown report in a stock parser, and findings as text."""

import contextlib
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import LOWTIDE, MiB, lowtide, python, report_of, wait_until
from support.markdown_report import Markdown
from support.reports import HOSTILE, as_shown, hostile_run, page_of, rendered, staged, training_run


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return training_run(tmp_path_factory.mktemp("training"))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return hostile_run(tmp_path_factory.mktemp("hostile"))


def test_a_run_leaves_the_page_that_report_would_write(training):
    assert sorted(os.listdir(training.folder)) == [".gitignore", "recording.jsonl", "report.html"]
    assert f"{training.folder}/report.html\n" in training.stderr
    verdicts = [
        re.search('<section id="verdict">.*?<section><h2>', page, re.DOTALL)[0]
        for page in (page_of(training), rendered(training.folder, "html"))
    ]
    assert len({re.sub(r"[\d.]+", "", verdict) for verdict in verdicts}) == 1  # times are rounded


def test_with_no_room_for_the_page_there_is_one_line_and_no_torn_file():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = lowtide("run", "--no-probe", "-o", "run", "--", "false", preexec_fn=limit_files)
    assert result.returncode == 1
    [line] = [
        line for line in result.stderr.splitlines() if "report" in line and "NVML" not in line
    ]
    assert re.fullmatch("lowtide: there is no HTML report: .*: File too large", line)
    assert "Exited with code 1" in result.stderr
    assert sorted(os.listdir("run")) == [".gitignore", "recording.jsonl"]


def test_the_job_s_own_report_is_not_overwritten():
    result = lowtide("run", "-o", ".", "--", "sh", "-c", "echo mine > report.html")
    assert (result.returncode, Path("report.html").read_text()) == (0, "mine\n")
    assert "report.html exists already" in result.stderr


def test_an_earlier_run_that_ends_later_does_not_become_the_latest(start):
    earlier = start(LOWTIDE, "run", "--", "cat", stdin=subprocess.PIPE)
    wait_until(lambda: list(Path().glob("lowtide-runs/*/recording.jsonl")))
    lowtide("run", "--", "sh", "-c", "sleep 0.1; exit 7")
    earlier.communicate()
    assert len(list(Path().glob("lowtide-runs/*/report.html"))) == 2
    assert report_of()["exit_code"] == 7


def test_the_watcher_stays_small_while_it_writes_a_full_page(start):
    code = """
        import lowtide, sys
        for _ in range(5000):
            with lowtide.phase("epoch"):
                pass
        print(flush=True)
        sys.stdin.read()
    """
    watcher = start(LOWTIDE, "run", "-o", "run", "--", *python(code), stdin=subprocess.PIPE)
    watcher.stdout.readline()
    # A full stderr keeps the watcher from exiting, so it can be measured after writing the page.
    stderr = os.open(f"/proc/{watcher.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(stderr, b" ")
    os.close(stderr)
    watcher.stdin.close()
    page = Path("run/report.html")
    wait_until(lambda: page.exists() and "Exited with code 0" in page.read_text())
    status = Path(f"/proc/{watcher.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < 10 * MiB


def test_markdown_has_what_maintainers_ask_for(training):
    report, markdown = training.report, Markdown(rendered(training.folder, "markdown"))
    markdown.assert_inert()
    for row, epoch in zip(markdown.table("Epochs"), report["epochs"], strict=True):
        assert int(row["sum RSS"]) == pytest.approx(epoch["rss_bytes"] / MiB, abs=0.5)
        pss = epoch["pss_bytes"]
        assert row["PSS"] == ("-" if pss is None else str((pss + MiB // 2) // MiB))
    validations = markdown.table("Validations")
    spikes = [int(row["peak"]) - int(row["before"]) > 250 for row in validations]
    assert spikes == [epoch == 3 for epoch in range(1, 9)]
    times = [row[end] for row in validations for end in ("began", "ended")]
    assert times == sorted(set(times))
    assert int(markdown.table("Processes")[0]["pid"]) == report["processes"][0]["pid"]
    assert markdown.all("fence")[0].startswith(f"{sys.executable} -c '")
    for text in ("was not OOM-killed", "MALLOC_ARENA_MAX: 2", report["versions"]["python"]):
        assert text in markdown.text
    assert report["findings"][0]["summary"].replace("`", "") in markdown.text


def test_the_job_s_text_stays_text_in_markdown(hostile):
    markdown = Markdown(rendered(hostile.folder, "markdown"))
    markdown.assert_inert()
    [command] = markdown.all("fence")
    assert all(as_shown(text) in command for text in HOSTILE)
    assert markdown.table("Processes")[0]["name"] == "<b>|`@a"
    assert HOSTILE[0] in markdown.all("code_inline")


def test_markdown_fits_an_issue_however_much_there_is_to_say(training):
    source = staged(training, "markdown", holder="<_>" * 20_000, copies=100)
    assert len(source) < 40_000
    assert re.search(r"\d+ more in `lowtide report --format json`", source)
    assert len(Markdown(source).table("Epochs")) == 8


def test_text_gives_every_problem_s_remedy_and_the_first_finding_s_evidence(training):
    text = " ".join(staged(training, "text").split())
    assert all(
        part in text for part in ("between a census", "`.item()`", "lowtide.save(state, path)")
    )
    assert not any(part in text for part in ("It peaks at", "drop every reference", "No problem"))
    notes = " ".join(staged(training, "text", "notes").split())
    assert re.match(r"No problem found\. RAM peaked at [^$]*\. RAM use rose", notes)
    assert "`del` removes only one. Saves: 300 MiB" in notes
    drift = staged(training, "text", "drift")
    assert re.match(r"No problem found\. RAM peaked at .*B\.\n\n", drift)
    assert "Note (idle-weights)" in drift


def test_text_gives_findings_for_a_run_too_short_for_a_trend(watch):
    assert "PROBLEM (save-spike)" in staged(watch("sleep", "0.3"), "text")
