"""Jobs of many processes, and what a killed watcher leaves behind."""

import os
import resource
import signal
import subprocess
from pathlib import Path

from support.harness import LOWTIDE, MiB, python, state_of, wait_until

RANKS = """
    import os, time, lowtide
    read, write = os.pipe()
    for rank in range(40):
        if os.fork() == 0:
            os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
            for _ in range(30):
                with lowtide.phase("epoch"):
                    time.sleep(0.02)
            if rank == 39:
                with lowtide.phase("save"):
                    data = b"x" * (200 << 20)
            os._exit(0)
    for _ in range(40):
        os.wait()
"""


def test_many_ranks_that_all_send_marks_keep_their_counts_and_one_rank_s_spike(watch):
    run = watch(*python(RANKS))
    assert run.counts() == (30, 0, 1, 0)
    assert run.report["peak_bytes"] > 200 * MiB


def test_processes_past_the_limit_on_descriptors_are_not_missed_in_silence(watch):
    script = "for _ in $(seq 80); do sleep 3 & done; wait"
    run = watch(
        *("sh", "-c", script),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert "for want of descriptors" in run.stderr
    assert "sampling failed" not in run.stderr
    assert run.report["outcome"] == "exited"


def test_a_killed_watcher_s_probe_is_removed_once_its_job_has_ended(start, watch):
    process = start(LOWTIDE, "run", "--", "sh", "-c", "echo $$; exec cat", stdin=subprocess.PIPE)
    job = int(process.stdout.readline())
    folders = list(Path("tmp").iterdir())
    assert len(folders) == 1

    def left_after_a_run():
        watch("true")
        return list(Path("tmp").iterdir())

    assert left_after_a_run() == folders
    process.kill()
    process.wait()
    assert left_after_a_run() == folders
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: state_of(job) is None)
    wait_until(lambda: not left_after_a_run())
