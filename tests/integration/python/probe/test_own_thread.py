"""The probe's thread takes its censuses, and the job does not notice."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import job, python

GROW = """
import time
kept = []
for _ in range(12):
    kept.append(b"x" * (8 << 20))
    time.sleep(0.1)
"""


def test_a_job_observes_the_same_beside_the_thread(watch):
    command = job("monitor/beside_the_thread")
    run = watch(*command)
    assert run.stdout == subprocess.check_output(command, text=True)
    assert "census" not in " ".join(run.report["notices"])
    functions = {height["stack"][1].get("function") for height in run.records("height")}
    assert {"tracing", "forking", "process_state"} <= functions
    assert len(run.records("census")) >= 4


def test_a_small_job_is_left_alone(watch):
    run = watch(*python("import sys, time; time.sleep(1); print('ctypes' in sys.modules)"))
    assert (run.stdout, run.records("height")) == ("False\n", [])


def test_a_script_s_own_module_is_not_imported_in_place_of_python_s(watch):
    Path("dis.py").write_text("print('imported')")
    Path("script.py").write_text(GROW)
    assert watch(sys.executable, "script.py").stdout == ""


def test_a_job_that_patches_threads_as_gevent_does_is_still_seen(watch):
    code = "import _thread\n_thread.get_ident = lambda real=_thread.get_ident: -real()\n"
    run = watch(*python(code + GROW))
    assert run.records("census")[-1]["holders"][0]["path"] == "__main__.kept"


def test_a_list_that_had_no_name_at_its_census_is_found_once_it_has(watch, tmp_path):
    code = """
        import pathlib, sys
        from support.harness import wait_until

        def await_record(text):
            wait_until(lambda: text in pathlib.Path(sys.argv[1]).read_bytes(), seconds=8)

        def read(number):
            return b"x" * (96 << 20) if number == 0 else await_record(b'"type":"census"')

        parts = [read(number) for number in range(2)]
        await_record(b'"path":"__main__.parts"')
    """
    censuses = watch(*python(code, tmp_path / "run0/recording.jsonl")).records("census")
    assert "holders" not in censuses[0]
    assert censuses[-1]["holders"][0]["path"] == "__main__.parts"


def test_a_collector_that_the_job_switches_off_during_a_look_stays_off(watch):
    code = """
        import gc, sys, time
        threshold, kept = gc.get_threshold(), b"x" * (48 << 20)
        while "json" not in sys.modules:  # the thread imports it as it first looks
            pass
        gc.disable()
        time.sleep(1)
        print(gc.isenabled(), gc.get_threshold() == threshold)
    """
    assert watch(*python(code)).stdout == "False True\n"


def test_no_collection_starts_in_the_thread_even_if_any_allocation_would_start_one(watch):
    code = """
        import gc, threading, time
        time.sleep(0.3)  # the thread has started by now
        threads, kept = set(), []
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        gc.set_threshold(1, 10**6)
        for _ in range(12):
            kept.append([b"x" * (8 << 20)])
            time.sleep(0.1)
        print(threads == {threading.get_ident()})
    """
    run = watch(*python(code))
    assert run.stdout == "True\n"
    assert run.records("census")


def test_a_loop_over_the_modules_meets_no_import_of_the_probe_s(watch):
    code = """
        import sys, time
        kept = []
        def grow():
            kept.append(b"x" * (8 << 20))
            time.sleep(0.1)
        for _ in range(2):  # before the thread's first look, and after it
            for _ in zip(range(10), sys.modules.values()):
                grow()
            for _ in range(8):
                grow()
    """
    assert watch(*python(code)).records("census")


def test_a_subinterpreter_gets_no_probe_and_its_frames_are_not_read(watch):
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    pytest.importorskip(name)
    inner = GROW + "import sys; print(len(sys.meta_path), flush=True)"
    command = python(f"import {name} as m; m.run_string(i := m.create(), {inner!r}); m.destroy(i)")
    run = watch(*command)
    assert run.stdout == subprocess.check_output(command, text=True)
    assert run.records("height") == []


def test_a_census_in_a_forward_pass_makes_no_autograd_node(watch):
    code = """
        import time, torch
        whole = torch.ones(4, requires_grad=True) * 2
        part = whole[:2]
        whole.add_(1)
        kept = []
        for _ in range(12):
            kept.append(b"x" * (8 << 20))
            time.sleep(0.2)
        latest = (whole * 2).grad_fn._sequence_nr()
        print(part.grad_fn._sequence_nr() - latest)
    """
    run = watch(*python(code))
    assert (run.stdout, bool(run.records("census"))) == ("1\n", True)


SLOW_FORKS = {
    "in the system call": """
import ctypes
libc = ctypes.CDLL(None)
libc.__register_atfork(libc.pause, None, None, None)
""",
    "as it waits for the thread": """
sys.modules["_lowtide_probe.quiet_thread"].QuietThread(lambda: time.sleep(1), 0).start()
time.sleep(0.1)
""",
}


@pytest.mark.parametrize("moment", SLOW_FORKS)
def test_a_ctrl_c_during_a_fork_reaches_the_job_and_the_thread_goes_on(watch, moment):
    code = f"""
import os, signal, sys, time
{SLOW_FORKS[moment]}
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.4)
    if os.fork() == 0:
        os._exit(0)
    time.sleep(2)
except KeyboardInterrupt:
    print("interrupted")
"""
    run = watch(*python(code + GROW))
    assert run.stdout == "interrupted\n"
    assert run.records("census")[-1]["holders"][0]["path"] == "__main__.kept"
