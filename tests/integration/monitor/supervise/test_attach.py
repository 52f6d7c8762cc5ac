"""`lowtide attach`."""

import json
import signal
import subprocess

import pytest
from support.harness import LOWTIDE, MiB, job, lowtide, python, report_of, state_of, wait_until


@pytest.mark.serial
def test_attach_measures_a_running_tree_and_says_what_it_cannot_see(start):
    target = start(*job("monitor/memory", "copied_on_write"))
    result = lowtide("attach", str(target.pid))
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.count("cannot see epochs") == 1
    report = report_of()
    assert report["peak_bytes"] == pytest.approx(int(target.stdout.read()), rel=0.05)
    assert (report["outcome"], report["exit_code"], report["phase_counts"]) == (
        "exited",
        None,
        None,
    )
    assert report["command"] == job("monitor/memory", "copied_on_write")


@pytest.mark.parametrize(("method", "helpers"), [("fork", 0), ("forkserver", 2)])
def test_detaching_does_not_touch_the_job_and_workers_are_known_by_name(start, method, helpers):
    code = """
        import sys, time, torch
        torch.multiprocessing.set_start_method(sys.argv[1])
        batches = iter(torch.utils.data.DataLoader(range(9), num_workers=2))
        print(next(batches), next(batches), flush=True)
        time.sleep(600)
    """
    target = start(*python(code, method), env={"MALLOC_ARENA_MAX": "2", "HF_TOKEN": "hidden"})
    target.stdout.readline()
    watcher = start(LOWTIDE, "attach", str(target.pid), stdout=subprocess.DEVNULL)
    watcher.stderr.readline()
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 0
    wait_until(lambda: state_of(target.pid) == "S")  # neither stopped nor ended

    report = report_of()
    assert report["outcome"] == "running"
    roles = {process["pid"]: process["role"] for process in report["processes"]}
    assert roles.pop(target.pid) == "trainer"
    assert sorted(roles.values()) == ["other"] * helpers + ["worker"] * 2
    assert report["peak_bytes"] > 100 * MiB
    assert report["settings"] == {"MALLOC_ARENA_MAX": "2"}
    assert "hidden" not in json.dumps(report)
