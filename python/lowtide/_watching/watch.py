"""`watch`: starts a watcher for this process, and loads the probe into it."""

import os
import subprocess
import sys
import threading
from importlib import util
from itertools import chain, count
from pathlib import Path
from types import ModuleType

from lowtide._errors import Error, UsageError
from lowtide._runtime import PROBE_NAME, find_probe
from lowtide._watching import kernels
from lowtide._watching.program import find_program

_ANSWER = "LOWTIDE_PROBE="
_watchers: list[subprocess.Popen[bytes]] = []  # a Popen warns if it is dropped while it runs


def watch(output: str | os.PathLike[str] | None = None) -> Path:
    """Watches this process from now on, as `lowtide run` would, and returns the run's folder.

    It is meant for notebooks, and may be called after torch is imported and a model is built.
    `output` is the folder to record into; the default is a new one in `lowtide-runs`. In a process
    that is watched already, it starts nothing. The watcher ends when the process does.
    """
    probe = find_probe()
    if probe is None:
        if threading.current_thread() is not threading.main_thread():
            raise UsageError("call lowtide.watch() from the main thread")
        _start_watcher(output)
        probe = _load_probe()
    folder = probe.run_folder()
    if folder is None:
        raise Error("this process's watcher has ended or cannot record; start the process again")
    probe.follow_cells()
    kernels.remember(Path(folder))
    return Path(folder)


def _start_watcher(output: str | os.PathLike[str] | None) -> None:
    """Also sets the variables by which the processes that this one starts load the probe."""
    caller = "script" if kernels.running_shell() is None else "notebook"
    command = [find_program(), "attach", f"--called-by={caller}", str(os.getpid())]
    command += [] if output is None else [f"--output={_unused(output)}"]
    # Jupyter interrupts and kills the kernel's whole process group, which the watcher must outlive.
    watcher = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    assert watcher.stdout is not None
    with watcher.stdout:
        answer = os.fsdecode(watcher.stdout.read())
    if not answer.startswith(_ANSWER):
        code = watcher.wait()
        raise Error(answer.replace("with -o", "with output=") or f"the watcher exited with {code}")
    _watchers.append(watcher)
    os.environ["LOWTIDE_PROBE"] = address = answer.removeprefix(_ANSWER)
    paths = [address.partition(":")[2], os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _unused(output: str | os.PathLike[str]) -> str:
    """A notebook's first cell runs again after each restart, and then gets "output-2"."""
    folder = os.path.abspath(os.path.expanduser(output))
    names = chain([folder], (f"{folder}-{number}" for number in count(2)))
    return next(name for name in names if not os.path.exists(f"{name}/recording.jsonl"))


def _load_probe() -> ModuleType:
    spec = util.spec_from_file_location(PROBE_NAME, Path(__file__).parents[1] / "probe/__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules[PROBE_NAME] = probe = util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    probe.start()
    return probe
