"""Runs jobs and lowtide: the installed program, or the one in $LOWTIDE_PROGRAM."""

import gzip
import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "native"
DATA = ROOT / "tests" / "support" / "data"
JOBS = ROOT / "tests" / "support" / "jobs"
HAS_GPU = os.path.exists("/dev/nvidiactl")
WINDOWS = sys.platform == "win32"
_INSTALLED = Path(sys.executable).parent / ("Scripts/lowtide.exe" if WINDOWS else "lowtide")
LOWTIDE = os.environ.get("LOWTIDE_PROGRAM", str(_INSTALLED))
MiB = 2**20
GiB = 2**30

# Jobs import `support` and the examples.
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "examples")])
# No test needs the Hub, but bitsandbytes asks it for a kernel when it is imported.
os.environ["HF_HUB_OFFLINE"] = "1"


def python(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def job(name, *arguments):
    return [sys.executable, str(JOBS / f"{name}.py"), *map(str, arguments)]


def unprivileged():
    """Options for `subprocess.run` that drop root's privileges. Empty for any other user."""
    return {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(command, *options):
    options = options or ("--standalone", "--nproc-per-node=2")
    return [sys.executable, "-m", "torch.distributed.run", *options, *command[1:]]


def two_launchers(command):
    """Each starts one rank, as it would on a node of its own."""
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [torchrun(command, "--nnodes=2", f"--node-rank={node}", *meeting) for node in (0, 1)]


def marked_line(path, comment):
    """The number of the one line in a job's source that ends with `# comment`."""
    lines = Path(path).read_text().splitlines()
    [number] = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return number


def lowtide(*arguments, **options):
    return subprocess.run([LOWTIDE, *arguments], capture_output=True, encoding="utf-8", **options)


def report_of(*folder):
    result = lowtide("report", *folder, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def records_in(recording, kind):
    *whole_lines, _ = recording.read_text("utf-8").split("\n")
    return [record for record in map(json.loads, whole_lines) if record["type"] == kind]


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] == "problem"]


def saved_recording(name):
    """The bytes of a recording that `make recordings` keeps."""
    return gzip.decompress((DATA / "causes" / f"{name}.jsonl.gz").read_bytes())


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


class Run:
    def __init__(self, folder, command, flags=(), expect=0, **options):
        self.folder = folder
        self.recording = folder / "recording.jsonl"
        result = lowtide("run", "-o", folder, *flags, "--", *command, **options)
        self.stdout, self.stderr = result.stdout, result.stderr
        assert result.returncode == expect, result.stderr

    @cached_property
    def report(self):
        return report_of(self.folder)

    @property
    def fixes(self):
        return {fix["action"]: fix for fix in self.report["fixes"]}

    def records(self, kind):
        return records_in(self.recording, kind)

    def counts(self):
        return tuple(map(self.report["phase_counts"].get, ("epoch", "validation", "save", "load")))
