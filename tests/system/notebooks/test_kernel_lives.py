"""A watcher lives as long as its kernel, and the next kernel learns how that one ended."""

import json
import os
import signal
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import kernel as kernel_module
from support.harness import MiB, lowtide, python, report_of, state_of, wait_until
from support.vm import Machine, installed

WATCH = "import lowtide, os\nfolder = lowtide.watch()"


def children_of(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


def crash(kernel, with_signal=signal.SIGKILL):
    """As under Jupyter, the dead kernel is reaped only after a while."""
    pid = kernel.value("os.getpid()")
    [watcher] = children_of(pid)
    os.kill(pid, with_signal)
    wait_until(lambda: state_of(watcher) in (None, "Z"))
    kernel.restart(now=True)


def test_one_watcher_outlives_interrupts_and_ends_with_the_kernel(kernel):
    kernel.run(WATCH)
    assert kernel.value("lowtide.watch() == lowtide.watch('elsewhere') == folder")
    [watcher] = children_of(kernel.value("os.getpid()"))
    kernel.manager.interrupt_kernel()
    assert kernel.report()["outcome"] == "running"
    kernel.run("1 / 0", raises="ZeroDivisionError")

    kernel.close(now=False)
    wait_until(lambda: state_of(watcher) in (None, "Z"))
    [run] = Path("lowtide-runs").iterdir()
    assert (report_of(run)["outcome"], report_of(run)["ending"]) == ("exited", None)
    assert (run / "report.html").exists()
    assert [*Path("tmp").glob("lowtide-*"), *Path("ipython").glob("*/lowtide/*")] == []


def test_a_death_is_explained_in_its_own_notebook_only(start_kernel):
    dying, other = (start_kernel(os.environ | {"JPY_SESSION_NAME": name}) for name in "ab")
    dying.run("import os; os.mkdir('work'); os.chdir('work')")
    dying.run(WATCH)
    other.run(WATCH)  # so the directory's latest run is not the one that died
    crash(dying)
    report = dying.report()
    assert (report["outcome"], report["signal"]) == ("killed", signal.SIGKILL)
    assert "The notebook's kernel" in dying.text()
    assert other.report()["outcome"] == "running"


def test_a_death_stays_news_after_the_first_cell_is_run_again(kernel):
    kernel.run(WATCH)
    crash(kernel, signal.SIGSEGV)
    kernel.run(WATCH)
    # Asked twice, since showing the death must not clear it.
    assert kernel.report()["signal"] == kernel.report()["signal"] == signal.SIGSEGV
    assert kernel.value("lowtide.report(folder).json")["outcome"] == "running"
    kernel.run("rows = [1, 2, 3]")
    assert kernel.report()["outcome"] == "running"


def test_a_normal_restart_is_no_news(kernel):
    kernel.run("import lowtide; lowtide.watch('run')")
    kernel.restart(now=False)
    assert kernel.value("__import__('lowtide').watch('run').name") == "run-2"
    assert kernel.report()["outcome"] == "running"


def test_mistakes_get_clear_errors(kernel):
    kernel.run("import lowtide; lowtide.report()", raises="Error")
    assert "call lowtide.watch() first" in kernel.outputs[-2]["evalue"]
    Path("file").touch()
    kernel.run("lowtide.watch('file/run')", raises="Error")
    assert "choose another folder with output=" in kernel.outputs[-2]["evalue"]
    assert kernel.value("lowtide.watch('run').name") == "run"


def test_a_script_may_watch_itself_and_its_children():
    code = """
        import lowtide, subprocess, sys
        lowtide.watch("run")
        child = "import lowtide\\nwith lowtide.phase('child'): print(lowtide.watch())"
        subprocess.run([sys.executable, "-c", child])
        bytearray(1 << 46)
    """
    result = subprocess.run(python(code), capture_output=True, text=True)
    assert result.stdout.strip() == os.path.abspath("run")
    report = report_of("run")
    assert (report["exit_code"], report["findings"][0]["cause"]) == (1, "fatal-spike")


def test_under_lowtide_run_there_is_no_second_watcher():
    code = "import lowtide; print(lowtide.watch(), lowtide.report().json['outcome'])"
    result = lowtide("run", "-o", "run", "--", *python(code))
    assert result.stdout.split() == [os.path.abspath("run"), "running"]
    assert not Path("lowtide-runs").exists()


GUEST = """
import json, time
from kernel import Kernel

kernel = Kernel()
kernel.run("import lowtide, time; lowtide.watch()")
kernel.start('''
    frames = []
    while True:
        frames.append(b"x" * (4 << 20))
        time.sleep(0.1)
''')
while kernel.manager.is_alive():
    time.sleep(3)
kernel.restart(now=True)
kernel.run("import lowtide; lowtide.watch()")
json.dump({"text": kernel.text(), **kernel.report()}, open("seen.json", "w"))
kernel.close()
"""
# Libraries must lie where they usually do, or the probe takes them for the notebook's own code.
SCRIPT = f"""
    mount --bind /packages/library {sysconfig.get_path("stdlib")}
    mkdir /site-packages; mount --bind /packages/site /site-packages
    ifconfig lo up; limit notebook 400M
    HOME=/tmp PYTHONPATH=/site-packages within notebook python /guest.py
"""
PACKAGES = (
    *("IPython", "ipykernel", "ipykernel_launcher", "jupyter_client", "jupyter_core", "lowtide"),
    *("asttokens", "comm", "dateutil", "decorator", "executing", "matplotlib_inline"),
    *("nest_asyncio", "nest_asyncio2", "packaging", "pexpect", "platformdirs", "prompt_toolkit"),
    *("psutil", "ptyprocess", "pure_eval", "pygments", "six", "stack_data", "tornado"),
    *("traitlets", "typing_extensions", "wcwidth", "zmq"),
)


@pytest.mark.timeout(1200)
def test_a_real_oom_kill_is_explained_with_its_cell(tmp_path):
    packages = installed(*PACKAGES)
    site, own = installed("zmq")[0].parent, installed("lowtide")[0].parent
    packages += [
        site / "pyzmq.libs",
        *site.glob("jupyter_client-*.dist-info"),
        *own.glob("lowtide-*.dist-info"),
    ]
    files = {"/guest.py": GUEST, "/kernel.py": Path(kernel_module.__file__)}
    machine = Machine(tmp_path, memory=768 * MiB, files=files, python=True, packages=packages)
    try:
        console = machine.boot(SCRIPT, seconds=1000)
    finally:
        machine.remove_disks()
    assert (machine.disk / "seen.json").exists(), console
    report = json.loads((machine.disk / "seen.json").read_text())
    assert (report["outcome"], report["limit_bytes"]) == ("oom-killed", 400 * MiB)
    finding = report["findings"][0]
    assert (finding["holder"], finding["location"]) == ("__main__.frames", "Cell In[2]:3")
    assert "The notebook's kernel" in report["text"]
