"""The probe's thread takes its censuses, and the job does not notice."""

import subprocess
import sys
from pathlib import Path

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
