"""The figures for RAM, against jobs whose memory is known."""

import ctypes
import subprocess
from pathlib import Path

import pytest
from support.harness import (
    LOWTIDE,
    GiB,
    MiB,
    job,
    problems,
    python,
    records_in,
    wait_until,
)

# Shared and copied pages are estimated with the help of machine-wide counters.
pytestmark = pytest.mark.serial
may_fall_between_ticks = pytest.mark.flaky(
    reruns=1, reason="if the machine stalls the watcher for 100 ms, no tick sees the memory"
)


@pytest.mark.parametrize(
    "way", ["inherited", "shared_mapping", "shared_in_quarters", "copied_on_write", "private_too"]
)
def test_peak_is_within_five_percent_when_four_workers_share_a_gibibyte(watch, way):
    run = watch(*job("monitor/memory", way))
    assert int(run.stdout) > GiB
    assert run.report["peak_bytes"] == pytest.approx(int(run.stdout), rel=0.05)


@pytest.mark.parametrize(
    "way",
    [
        "brief_spike",
        pytest.param("short_lived_child", marks=may_fall_between_ticks),
        "orphan",
        "held_but_not_mapped",
        "filled_by_exited_children",
    ],
)
def test_300_mib_are_seen_from_outside(watch, way):
    run = watch(*job("monitor/memory", way), flags=["--no-probe"])
    assert 285 * MiB < run.report["peak_bytes"] < 330 * MiB


@may_fall_between_ticks
def test_a_spike_is_seen_below_an_earlier_high_water_mark(watch):
    peaks = [
        row["peak_bytes"]
        for row in watch(*job("monitor/memory", "spike_below_an_earlier_one")).report["epochs"]
    ]
    assert [peak > 295 * MiB for peak in peaks] == [False, True, False]
    assert peaks[1] < 330 * MiB


def test_the_peak_has_its_phase(watch):
    report = watch(*job("monitor/memory", "spike_in_a_save")).report
    assert report["peak_bytes"] > 295 * MiB
    assert (report["peak_phase"], report["peak_epoch"]) == ("save", 2)


def test_file_pages_are_reported_apart_from_the_peak(watch):
    report = watch(*job("monitor/memory", "mapped_file")).report
    assert report["peak_bytes"] < 50 * MiB
    assert report["file_peak_bytes"] > 295 * MiB


@pytest.mark.parametrize("way", ["cached_file_between_ticks", "temporary_file_between_ticks"])
def test_a_file_that_is_mapped_for_a_moment_is_no_spike(watch, way):
    assert watch(*job("monitor/memory", way)).report["peak_bytes"] < 50 * MiB


def test_ram_that_is_used_for_a_moment_is_a_spike(watch):
    report = watch(*job("monitor/memory", "huge_pages_between_ticks")).report
    assert 150 * MiB < report["peak_bytes"] < 200 * MiB


def test_epoch_rows_agree_with_the_kernel_for_real_loader_workers(watch):
    run = watch(*job("monitor/memory", "loader_workers"))
    rows = run.report["epochs"]
    totals = [int(line) for line in run.stdout.split()]
    measured = [pair for pair in zip(rows, totals, strict=True) if not pair[0]["estimated"]]
    assert measured
    for row, total in measured:
        assert row["total_bytes"] == pytest.approx(total, rel=0.05)
        assert row["workers_bytes"] > 200 * MiB
        assert row["rss_bytes"] > row["pss_bytes"] > row["total_bytes"]


def test_each_process_has_its_figures(start):
    def measured_workers():
        return [
            record
            for record in records_in(Path("run/recording.jsonl"), "process")
            if 100 * MiB <= record.get("uss", {}).get("anonymous", 0) < 105 * MiB
            and record["rss"]["anonymous"] > GiB
            and "descriptors" in record
        ]

    command = job("monitor/memory", "private_too", "until_stdin_closes")
    process = start(LOWTIDE, "run", "-o", "run", "--", *command, stdin=subprocess.PIPE)
    process.stdout.readline()
    # A page scan runs when the CPU budget allows, which depends on the machine's speed.
    wait_until(lambda: len({record["pid"] for record in measured_workers()}) == 4, seconds=240)
    worker = measured_workers()[-1]
    process.communicate()
    rss, pss, uss = (worker[kind]["anonymous"] for kind in ("rss", "pss", "uss"))
    assert (rss - uss, pss - uss) == pytest.approx((GiB, GiB / 5), rel=0.05)
    assert (worker["descriptors"], worker["swap"]) == (7, 0)
    first = records_in(Path("run/recording.jsonl"), "sample")[0]
    assert {"available", "cache", "dev_shm"} <= first.keys()


def test_a_leak_is_found_with_no_epochs_and_no_probe(watch):
    run = watch(*job("monitor/memory", "leak"), flags=["--no-probe"])
    [finding] = problems(run.report)
    assert finding["bytes_per_second"] == pytest.approx(50 * MiB, rel=0.1)
    assert finding["bytes_per_epoch"] is None
    assert run.report["phase_counts"] is None


def test_a_plateau_is_not_extrapolated(watch):
    assert watch(*job("monitor/memory", "warm_up")).report["findings"] == []


def test_a_refused_reading_is_reported_once_and_the_rest_goes_on(watch):
    def give_up_ptrace():
        capbset_drop, sys_ptrace = 24, 19
        for capability in (sys_ptrace, 21, 38):  # SYS_ADMIN and PERFMON may read smaps too
            ctypes.CDLL(None).prctl(capbset_drop, capability, 0, 0, 0)

    undumpable = """
        import ctypes, time
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
        data = b"x" * (200 << 20)
        time.sleep(3)
    """
    run = watch(*python(undumpable), preexec_fn=give_up_ptrace)
    assert run.stderr.count("cannot read smaps: Permission denied") == 1
    assert run.report["peak_bytes"] > 200 * MiB


def test_the_watcher_stays_under_ten_mebibytes(watch):
    code = """
        import os, time, lowtide
        for _ in range(9):
            if os.fork() == 0:
                time.sleep(2)
                os._exit(0)
        for _ in range(3000):
            with lowtide.phase("epoch"):
                pass
        time.sleep(2)
        print(open(f"/proc/{os.getppid()}/status").read().split("VmHWM:")[1].split()[0])
    """
    assert int(watch(*python(code)).stdout) * 1024 < 10 * MiB
