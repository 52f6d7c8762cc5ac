"""`--fix` gives back freed memory and garbage, and changes nothing else."""

import json
import subprocess

import pytest
from support.harness import MiB, job, python


@pytest.fixture
def with_fix(watch):
    def run(name):
        """The job's own result, and what each remedy did."""
        fixed = watch(*job("monitor/reclaimable", name), flags=["--fix"])
        return json.loads(fixed.stdout), fixed.fixes

    return run


def without_fix(name):
    return json.loads(subprocess.check_output(job("monitor/reclaimable", name)))


@pytest.mark.parametrize(
    ("name", "action"), [("holes", "trim-heap"), ("holes_at_a_fork", "trim-before-fork")]
)
def test_freed_memory_is_given_back_and_measured(with_fix, name, action):
    kept, fixes = with_fix(name)
    kept_without = without_fix(name)
    assert kept < 30 < 190 < kept_without
    assert fixes[action]["bytes"] / MiB == pytest.approx(kept_without - kept, rel=0.1)


def test_a_worker_trims_its_own_heap(with_fix):
    assert with_fix("holes_in_a_worker")[0] < 50


def test_cycles_are_collected_and_measured(with_fix):
    alive, fixes = with_fix("cycles")
    assert alive <= 3
    assert without_fix("cycles") == 12
    assert fixes["collect-garbage"]["bytes"] / MiB == pytest.approx((12 - alive) * 16, rel=0.1)


def test_cycles_that_lived_a_few_steps_are_collected(with_fix):
    assert with_fix("cycles_that_live_a_few_steps")[0] <= 9
    assert without_fix("cycles_that_live_a_few_steps") == 40


def test_a_collector_that_the_job_turned_off_stays_off(with_fix):
    alive, fixes = with_fix("cycles_with_the_collector_off")
    assert (alive, fixes["collect-garbage"]["count"]) == (12, 0)
    assert "collector off" in fixes["collect-garbage"]["detail"]


def test_what_the_job_froze_stays_frozen(with_fix):
    alive, is_frozen = with_fix("cycles_beside_frozen_objects")[0]
    assert alive <= 4
    assert is_frozen


def test_a_forked_child_never_collects(with_fix):
    assert with_fix("cycles_in_a_child")[0] == 12


def test_the_job_s_own_use_of_the_collector_sees_every_object(with_fix, watch):
    assert with_fix("old_garbage")[0] == [True, True, True]
    assert with_fix("old_garbage_by_another_name")[0]
    run = watch(*job("monitor/reclaimable", "finalizer_at_exit"), flags=["--fix"])
    assert "finalized" in run.stderr


def test_training_is_bit_identical(with_fix):
    result, fixes = with_fix("training")
    assert result == without_fix("training")
    assert fixes["stream-save"]["count"] == 4
    assert fixes["collect-garbage"]["count"] > 0
    assert fixes["trim-before-fork"]["count"] > 0


def test_a_failing_remedy_stops_itself_and_not_the_job_or_the_probe(watch):
    code = """
        import sys, time, lowtide
        del sys.modules["_lowtide_probe.fixes.reclaimer"].ProcessMemory
        for _ in range(3):
            with lowtide.phase("epoch"):
                time.sleep(0.03)
    """
    run = watch(*python(code), flags=["--fix"])
    assert "--fix trims and collects no more" in run.stderr
    assert run.counts()[0] == 3


def test_the_fix_flag_imports_nothing_at_start_up(watch):
    command = python("import sys; print(*(m for m in sys.modules if '_lowtide_probe' not in m))")
    assert watch(*command, flags=["--fix"]).stdout == watch(*command).stdout


def test_a_finalizer_that_waits_for_a_saving_thread_is_no_deadlock(watch):
    code = """
        import threading, time, lowtide
        def save():
            time.sleep(1)
            with lowtide.phase("save"):
                print("saved")
        class Saver:
            def __init__(self):
                self.cycle, self.thread = self, threading.Thread(target=save)
                self.thread.start()
            def __del__(self):
                self.thread.join()
        kept = []
        for epoch in range(6):
            with lowtide.phase("epoch"):
                epoch or Saver()
                kept.append(b"x" * (20 << 20))
                time.sleep(0.05)
    """
    assert watch(*python(code), flags=["--fix"]).stdout == "saved\n"


def test_a_failed_small_save_and_a_one_shot_handler(watch):
    code = """
        import resource, signal, torch
        for _ in range(25):  # so many small saves that the last are not streamed
            torch.save(torch.ones(2**18), "last.pt")
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, -1))
        try:
            torch.save(torch.zeros(2**18), "last.pt")
        except RuntimeError:
            print(torch.load("last.pt").sum().item() == 2**18)

        from lowtide._io.save_patches.declining import CatchFailure
        class Preempt:
            def __call__(self, *_):
                signal.signal(signal.SIGUSR1, signal.SIG_DFL)
                raise TimeoutError
        signal.signal(signal.SIGUSR1, Preempt())
        try:
            with CatchFailure():
                signal.raise_signal(signal.SIGUSR1)
        except TimeoutError:
            print("raised")
    """
    assert watch(*python(code), flags=["--fix"]).stdout == "True\nraised\n"
