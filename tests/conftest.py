"""Fixtures for every Python test, and the handling of the gpu, toy and flaky markers."""

import contextlib
import os
import signal
import subprocess

import pytest

pytest.register_assert_rewrite("support")

from support import fork_server as server  # noqa: E402
from support.harness import HAS_GPU, Run  # noqa: E402

# A shell that starts the tests in the background has them ignore Ctrl-C, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))


@pytest.fixture
def start():
    """Starts a process in a group of its own, which is killed when the test ends."""
    started = []

    def start(*command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, start_new_session=True, **{**pipes, **options})
        started.append(process)
        return process

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with process:
            pass


@pytest.fixture
def watch(tmp_path):
    """Runs a command to its end under `lowtide run`."""
    folders = (tmp_path / f"run{number}" for number in range(100))
    return lambda *command, **options: Run(next(folders), command, **options)


@pytest.fixture(scope="session")
def fork_server():
    """Starts before a test sets its own TMPDIR, which is too long for the server's socket."""
    with server.running():
        yield server


@pytest.fixture(
    params=[pytest.param("toy", marks=pytest.mark.toy), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def device(request):
    import torch
    from support import toy_device  # noqa: F401

    return torch.device(request.param, 0)


def pytest_runtest_setup(item):
    if retry := item.get_closest_marker("flaky"):
        assert retry.kwargs.get("reason"), "a test that is retried must give the reason"
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("toy"):
        from torch.utils import backend_registration

        if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
            pytest.skip("this torch cannot define a device in Python")
