"""How the probe gets into a job, and that it does no harm there."""

import os
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.harness import LOWTIDE, MiB, job, python

MARK = "import lowtide\nwith lowtide.phase('epoch'): pass"


@pytest.fixture
def bare_python(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    venv.create(tmp_path / "bare")
    return tmp_path / "bare" / "bin" / "python"


def test_the_probe_works_where_lowtide_is_not_installed(watch, bare_python):
    borrowed = Path("borrowed")
    borrowed.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith("lowtide"):
            (borrowed / package.name).symlink_to(package)
    environment = os.environ | {"PYTHONPATH": str(borrowed.resolve())}
    assert subprocess.run([bare_python, "-c", "import lowtide"], env=environment).returncode == 1

    run = watch(bare_python, *job("monitor/loops", "plain")[1:], env=environment)
    assert run.counts() == (3, 3, 3, 1)


@pytest.mark.parametrize("place", ["site-packages", "PYTHONPATH"])
def test_an_existing_sitecustomize_still_runs_once(watch, bare_python, place):
    [site_packages] = bare_python.parent.parent.glob("lib/python*/site-packages")
    folder = site_packages if place == "site-packages" else Path.cwd()
    (folder / "sitecustomize.py").write_text("print('theirs')")
    environment = os.environ | {"PYTHONPATH": str(folder)} if place == "PYTHONPATH" else None
    command = [bare_python, "-c", "import sitecustomize, sys; print(sitecustomize, sys.path)"]

    run = watch(*command, env=environment)
    assert run.stdout == subprocess.check_output(command, text=True, env=environment)
    assert "python" in run.report["versions"]


def test_the_probe_loads_no_module_that_a_script_could_shadow(watch, bare_python):
    command = [bare_python, "-c", "import sys; print(*sys.modules)"]
    added = set(watch(*command).stdout.split()) - set(
        subprocess.check_output(command, text=True).split()
    )
    assert {name.partition(".")[0] for name in added} <= {
        "_lowtide_probe",
        "__future__",
        "_socket",
        "atexit",
        "time",
    }


def test_the_probe_keeps_no_descriptor(watch):
    command = python(MARK + "\nimport os; print(os.listdir('/proc/self/fd'))")
    assert watch(*command).stdout == subprocess.check_output(command, text=True)


@pytest.mark.parametrize("prefix", ['PYTHONPATH=. "$0"', '"$0" -I'])
def test_an_installed_lowtide_survives_a_replaced_pythonpath(watch, prefix):
    assert watch("sh", "-c", f'{prefix} -c "$1"', sys.executable, MARK).counts()[0] == 1


def test_a_python_that_the_probe_cannot_reach_is_named(watch):
    code = "import time; data = b'x' * (100 << 20); time.sleep(3.5)"
    run = watch(sys.executable, "-S", "-c", code)
    assert run.stderr.count("did not load the probe") == 1
    assert run.report["phase_counts"] is None


def test_no_probe_leaves_the_environment_alone(watch):
    assert watch("env", flags=["--no-probe"]).stdout == subprocess.check_output(["env"], text=True)


def test_the_probe_leaves_nothing_behind(watch):
    watch(*python(MARK))
    assert list(Path("tmp").iterdir()) == []


def test_the_probe_reads_what_malloc_holds_and_what_is_free(watch):
    code = """
        import lowtide
        blocks = [bytearray(50_000) for _ in range(4000)]
        with lowtide.phase("full"):
            del blocks[::2]
    """
    full, half = [m for m in watch(*python(code)).records("probe") if m["event"] == "mark"]
    assert full["heap_used"] == pytest.approx(200e6, abs=5 * MiB)
    assert half["heap_used"] == pytest.approx(100e6, abs=5 * MiB)
    assert half["heap_free"] == pytest.approx(100e6, abs=5 * MiB)


def test_the_probe_reads_the_device_allocator_only_once_the_job_has_started_it(watch):
    code = """
        import lowtide, torch
        asked = []
        def stats(device):
            asked.append(device)
            return {name: {"all": {"current": size, "peak": 2 * size}}
                    for name, size in [("allocated_bytes", 100), ("reserved_bytes", 300)]}
        torch.cuda.device_count = lambda: 2
        torch._C._cuda_memoryStats = stats
        with lowtide.phase("epoch"):
            assert not asked
            torch.cuda._initialized = True
    """
    run = watch(*python(code))
    assert [m["gpu_allocated"] for m in run.records("probe") if "gpu_allocated" in m] == [200]
    assert (run.report["epochs"][0]["gpu_bytes"], run.report["gpu_peak_bytes"]) == (600, 1200)


def test_a_bug_in_the_probe_is_reported_and_the_job_goes_on(watch):
    code = """
        import lowtide, sys
        sys.modules["_lowtide_probe.tracker"].read_versions = None
        for _ in range(3):
            with lowtide.phase("epoch"):
                print("trained")
    """
    run = watch(*python(code))
    assert run.stdout == "trained\n" * 3
    assert run.stderr.count("the probe switched itself off: TypeError") == 1


def test_an_exception_from_a_signal_handler_is_not_swallowed(watch):
    code = """
        import lowtide, os, signal
        def alarm(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, alarm)
        os.kill(os.getppid(), signal.SIGSTOP)  # so that the alarm finds the probe waiting
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            with lowtide.phase("epoch"):
                pass
        except TimeoutError:
            print("timed out")
        os.kill(os.getppid(), signal.SIGCONT)
    """
    assert watch(*python(code)).stdout == "timed out\n"


@pytest.mark.parametrize("watcher_signal", [signal.SIGSTOP, signal.SIGKILL])
def test_the_job_outlives_its_watcher(start, watcher_signal):
    code = """
        import lowtide, os, sys
        os.kill(os.getppid(), int(sys.argv[1]))
        for _ in range(1000):
            with lowtide.phase("epoch"):
                pass
        print("finished", flush=True)
    """
    process = start(LOWTIDE, "run", "--", *python(code, int(watcher_signal)))
    assert process.stdout.readline() == "finished\n"


def test_nonsense_on_the_socket_is_ignored(watch):
    code = """
        import os, socket, sys
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            for message in sys.argv[1:]:
                link.sendto(message.encode(), "\\0" + os.environ["LOWTIDE_PROBE"].partition(":")[0])
    """
    run = watch(*python(code, "", "{", '{"type": "end"}'))
    assert (run.report["outcome"], run.report["steps"]) == ("exited", 0)
