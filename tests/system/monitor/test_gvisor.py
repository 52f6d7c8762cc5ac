"""lowtide inside gVisor, whose /proc counts a page once for each process that could reach it."""

import json
import shlex
import shutil
import subprocess

import pytest
from support.harness import LOWTIDE, MiB, job


@pytest.fixture
def in_gvisor(tmp_path):
    """Runs a job, and gives its report. What the sandbox writes stays in the sandbox."""
    assert shutil.which("runsc"), "install runsc: apt-get install runsc"

    def report_on(command, *flags, beside=("true",)):
        run = shlex.join([LOWTIDE, "run", "-o", "run", *flags, "--", *command])
        script = f"{shlex.join(beside)} >&2 & {run} >&2; {LOWTIDE} report run --format json"
        runsc = ["runsc", "--rootless", "--network=none", "--ignore-cgroups", f"--root={tmp_path}"]
        result = subprocess.run([*runsc, "do", "sh", "-c", script], capture_output=True, text=True)
        print(result.stderr)
        assert result.returncode == 0
        return json.loads(result.stdout)

    return report_on


def forking(*arguments):
    return job("monitor/forking", *arguments)


def assert_healthy(report, mib):
    assert (report["outcome"], report["exit_code"], report["findings"]) == ("exited", 0, [])
    # The interpreter, and the 12 MiB of it that each worker really copies, come to about 90 MiB.
    assert mib * MiB < report["peak_bytes"] < (mib + 115) * MiB


def test_forked_workers_count_once_and_the_probe_reports(in_gvisor):
    report = in_gvisor(forking("idle_workers"), "--limit=320M")
    assert_healthy(report, 200)
    assert report["phase_counts"]["epoch"] == 1
    assert [process["pss"] for process in report["processes"] if process["pss"]] == []


def test_the_probe_s_own_thread_is_answered_so_a_leak_is_named(in_gvisor):
    [finding] = in_gvisor(forking("leak"))["findings"]
    assert (finding["cause"], finding["holder"]) == ("retained-objects", "__main__.history")


def test_a_neighbour_in_the_sandbox_is_not_the_job(in_gvisor):
    report = in_gvisor(forking("idle_workers"), "--limit=320M", beside=forking("grow_later"))
    assert_healthy(report, 200)


def test_mapped_files_and_untouched_pages_do_not_count(in_gvisor, tmp_path):
    with (tmp_path / "dataset").open("wb") as file:
        file.truncate(128 * MiB)
    assert_healthy(in_gvisor(forking("maps_much", tmp_path / "dataset"), "--limit=220M"), 100)


def test_the_parent_s_writes_count_but_are_not_blamed_on_workers(in_gvisor):
    assert_healthy(in_gvisor(forking("parent_writes"), "--no-probe"), 400)


def test_what_workers_copy_is_found(in_gvisor):
    report = in_gvisor(forking("workers_write"), "--no-probe")
    assert 600 * MiB < report["peak_bytes"] < 790 * MiB
    assert [finding["cause"] for finding in report["findings"]] == ["worker-copy-on-write"]


def test_copies_that_no_rss_shows_still_reach_the_limit(in_gvisor):
    assert in_gvisor(forking("workers_write", 60), "--limit=400M")["outcome"] == "over-limit"


def test_a_kill_is_not_taken_for_the_oom_killer_s(in_gvisor):
    report = in_gvisor(["sh", "-c", "sleep 0.2; kill -9 $$"])
    assert (report["outcome"], report["ending"]["cause"]) == ("killed", "sigkill")
